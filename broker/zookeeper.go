package broker

// What differs when the cluster's state is in ZooKeeper, and so its other nodes are in other processes.

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// zooKeeperMark is the file that keeps a node's directories from being started as a cluster of its own.
const zooKeeperMark = "zookeeper"

func zooKeeperAddress(field *string) parser {
	p := text(field)
	return parser{p.kind, func(value string) error { return cmp.Or(p.parse(value), zookeeper.CheckConnect(value)) }}
}

func (h *host) openZooKeeper() (err error) {
	config := h.settings.zookeeper
	config.Logger = h.logger
	h.zookeeper, err = zookeeper.New(config)
	h.store = h.zookeeper
	return err
}

func (h *host) refuseZooKeeperData() error {
	for _, dir := range append([]string{h.dataDir}, h.settings.logDirs...) {
		if dir == "" {
			continue
		}
		// Any trouble with a directory shows when it is opened.
		if address, err := vfs.ReadFile(h.disk, filepath.Join(dir, zooKeeperMark)); err == nil {
			return fmt.Errorf("the directory %s belongs to a cluster on ZooKeeper, first at %.300q; pass --zookeeper or set zookeeper.connect", dir, address)
		}
	}
	return nil
}

// markZooKeeperData marks the data directory or, if there is none, each log directory that works.
func (n *node) markZooKeeperData() error {
	h, dirs := n.host, n.logs.Dirs()
	if h.dataDir != "" {
		dirs = []logdir.Dir{{Path: h.dataDir}}
	}
	for _, dir := range dirs {
		if dir.Err != nil {
			continue
		}
		if err := cmp.Or(h.disk.MkdirAll(dir.Path), vfs.ReplaceFile(h.disk, filepath.Join(dir.Path, zooKeeperMark), []byte(h.zookeeper.String()))); err != nil {
			return err
		}
	}
	return nil
}

// registrationWait is how long a starting node waits for its last life's session
// to end. ZooKeeper rounds an expiry up to its tick, at most half a timeout by default.
func (h *host) registrationWait() time.Duration {
	if h.zookeeper == nil {
		return 0
	}
	return 2*h.zookeeper.SessionTimeout() + time.Second
}

// settleZooKeeperIdentity is settleIdentity for a store that knows nothing of data directories.
func (n *node) settleZooKeeperIdentity() error {
	h := n.host
	dirsCluster, dirsNode := n.logs.Identity()
	var proposal string
	if dirsCluster == "" {
		proposal = cmp.Or(n.settings.clusterID, logdir.NewID())
	}
	clusterID, err := controller.SettleClusterID(n.ctx, n.session, proposal)
	if err != nil {
		return err
	}
	if dirsCluster != "" && dirsCluster != clusterID {
		return fmt.Errorf("this node's files belong to the cluster %s, but the cluster in ZooKeeper at %s is %s; correct the address and chroot, or use another data directory",
			dirsCluster, h.zookeeper, cmp.Or(clusterID, "a new one"))
	}
	if wanted := n.settings.clusterID; wanted != "" && wanted != clusterID {
		return fmt.Errorf("the cluster id is %q in the settings but %q in ZooKeeper at %s; correct cluster.id or the chroot", wanted, clusterID, h.zookeeper)
	}
	id := n.settings.nodeID
	switch {
	case id == controller.NoNode && dirsNode == controller.NoNode:
		if id, err = controller.GenerateNodeID(n.ctx, n.session); err != nil {
			return err
		}
	case id == controller.NoNode:
		id = dirsNode
	case dirsNode != controller.NoNode && dirsNode != id:
		return fmt.Errorf("the broker id is %d in the settings but %d in meta.properties; correct node.id or use another data directory", id, dirsNode)
	}
	if dirsCluster == "" {
		if err := n.markZooKeeperData(); err != nil {
			return err
		}
	}
	if err := n.logs.SetIdentity(clusterID, id); err != nil {
		return err
	}
	n.id, n.clusterID, n.logger = id, clusterID, n.logger.With("node", id)
	return nil
}
