package broker

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// settleIdentity makes the settings, the log directories and the store agree on both ids.
func (n *node) settleIdentity() error {
	if n.host.zookeeper != nil {
		return n.settleZooKeeperIdentity()
	}
	known, err := controller.ReadIdentity(n.ctx, n.session, n.slot)
	if err != nil {
		return err
	}
	dirsCluster, dirsNode := n.logs.Identity()
	settled := controller.Identity{ClusterID: cmp.Or(known.ClusterID, dirsCluster, n.settings.clusterID, logdir.NewID()), NodeID: controller.NoNode}
	if wanted := n.settings.clusterID; wanted != "" && wanted != settled.ClusterID {
		return fmt.Errorf("the cluster id is %q in the settings but %q in the stored data; correct cluster.id or use another data directory", wanted, settled.ClusterID)
	}
	var source string
	for _, claim := range []struct {
		source string
		id     int32
	}{{"the settings", n.settings.nodeID}, {"meta.properties", dirsNode}, {"the cluster store in " + n.host.dataDir, known.NodeID}} {
		if settled.NodeID == controller.NoNode {
			settled.NodeID, source = claim.id, claim.source
		} else if claim.id != controller.NoNode && claim.id != settled.NodeID {
			return fmt.Errorf("the broker id is %d in %s but %d in %s; correct node.id or use another data directory",
				settled.NodeID, source, claim.id, claim.source)
		}
	}
	if settled.NodeID == controller.NoNode {
		settled.NodeID = int32(n.slot)
	}
	if err := n.logs.SetIdentity(settled.ClusterID, settled.NodeID); err != nil {
		return err
	}
	n.id, n.clusterID = settled.NodeID, settled.ClusterID
	n.logger = n.logger.With("node", n.id)
	return controller.SaveIdentity(n.ctx, n.session, n.slot, known, settled)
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
		id, err = controller.GenerateNodeID(n.ctx, n.session)
		if err != nil {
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
