package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// zooKeeperMark is the file that keeps a node's directories from being started as a cluster of its own.
const zooKeeperMark = "zookeeper"

// clusterStore is where the cluster's state is kept.
type clusterStore struct {
	store.Store
	// zookeeper is the same store, or nil if that is embedded. Then every node of the cluster is in this process.
	zookeeper *zookeeper.Store
	close     func() error
}

func (s clusterStore) isEmbedded() bool { return s.zookeeper == nil }

// registrationWait is how long a starting node waits for the session of its last run
// to end. ZooKeeper rounds an expiry up to its tick, at most half a timeout by default.
func (s clusterStore) registrationWait() time.Duration {
	if s.isEmbedded() {
		return 0
	}
	return 2*s.zookeeper.SessionTimeout() + time.Second
}

func openStore(ctx context.Context, dir dataDir, c Config) (clusterStore, error) {
	if settings := c.Settings.ZooKeeper; settings.Connect != "" {
		settings.Logger = c.Logger
		remote, err := zookeeper.New(settings)
		if err == nil && c.Settings.StoresSecrets() {
			err = remote.CheckSecrets()
		}
		return clusterStore{Store: remote, zookeeper: remote, close: func() error { return nil }}, err
	}
	if err := refuseZooKeeperData(dir, c.Settings.LogDirs); err != nil {
		return clusterStore{}, err
	}
	path, err := storeDir(dir, c.Settings.LogDirs)
	if err != nil {
		return clusterStore{}, err
	}
	embedded, err := store.OpenEmbedded(dir.disk, path, c.Logger)
	if errors.Is(err, vfs.ErrLocked) {
		return clusterStore{}, fmt.Errorf("another broker is using the data directory %s; stop it or choose another: %w", filepath.Dir(path), err)
	} else if err != nil {
		return clusterStore{}, err
	}
	if err := checkSlots(ctx, embedded, dir, c.Nodes); err != nil {
		return clusterStore{}, errors.Join(err, embedded.Close())
	}
	return clusterStore{Store: embedded, close: embedded.Close}, nil
}

// storeDir is in the first log directory if there is no data directory, as Kafka's metadata log is.
func storeDir(dir dataDir, logDirs []string) (string, error) {
	if logDirs == nil {
		return filepath.Join(dir.path, "store"), nil
	}
	amongLogs := filepath.Join(logDirs[0], "store")
	for _, logDir := range logDirs {
		path := filepath.Join(logDir, "store")
		if _, err := dir.disk.ReadDir(path); err != nil {
			continue
		}
		if dir.path != "" && filepath.Clean(dir.path) != filepath.Clean(logDir) {
			return "", fmt.Errorf("the cluster store is in %s, where a start without a data directory put it; leave out --data, or move it into %s", path, dir.path)
		}
		amongLogs = path
	}
	if dir.path != "" {
		return filepath.Join(dir.path, "store"), nil
	}
	return amongLogs, nil
}

// checkSlots refuses to leave out a node, whose partitions would have no leader or too few replicas.
func checkSlots(ctx context.Context, embedded store.Store, dir dataDir, nodes int) error {
	session, err := embedded.Connect(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	slots, err := controller.Slots(ctx, session)
	if err == nil && slots > nodes {
		return fmt.Errorf("the data directory %s holds a cluster of %d nodes, and cannot start with %d; pass --nodes %d or set Config.Nodes",
			dir.path, slots, nodes, slots)
	}
	return err
}

func refuseZooKeeperData(dir dataDir, logDirs []string) error {
	for _, path := range append([]string{dir.path}, logDirs...) {
		if path == "" {
			continue
		}
		// Any trouble with a directory shows when it is opened.
		if address, err := vfs.ReadFile(dir.disk, filepath.Join(path, zooKeeperMark)); err == nil {
			return fmt.Errorf("the directory %s belongs to a cluster on ZooKeeper, first at %.300q; pass --zookeeper or set zookeeper.connect", path, address)
		}
	}
	return nil
}

// markZooKeeperData marks the data directory or, if there is none, each log directory that works.
func markZooKeeperData(dir dataDir, logDirs []logdir.Dir, address string) error {
	if dir.path != "" {
		logDirs = []logdir.Dir{{Path: dir.path}}
	}
	for _, d := range logDirs {
		if d.Err != nil {
			continue
		}
		if err := cmp.Or(dir.disk.MkdirAll(d.Path), vfs.ReplaceFile(dir.disk, filepath.Join(d.Path, zooKeeperMark), []byte(address))); err != nil {
			return err
		}
	}
	return nil
}
