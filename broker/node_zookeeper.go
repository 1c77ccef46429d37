package broker

// What differs when the cluster's state is in ZooKeeper, and so its other nodes are in other processes.

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// zooKeeperMark is the file that keeps a node's directories from being started as a cluster of its own.
const zooKeeperMark = "zookeeper"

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

// registrationWait is how long a starting node waits for its last life's session
// to end. ZooKeeper rounds an expiry up to its tick, at most half a timeout by default.
func (h *host) registrationWait() time.Duration {
	if h.zookeeper == nil {
		return 0
	}
	return 2*h.zookeeper.SessionTimeout() + time.Second
}
