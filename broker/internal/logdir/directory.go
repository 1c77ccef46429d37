package logdir

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// directory is one log directory.
type directory struct {
	path          string
	env           *log.Env
	outage        atomic.Pointer[outage] // outage is nil while the directory is online.
	failureQueued atomic.Bool            // The scheduler has a task that stops its failed logs.

	lock        io.Closer
	identity    *identity // identity is nil until the directory has a meta.properties.
	wasUnclean  bool
	listed      bool // All its partitions have been found.
	partitions  map[*partition]struct{}
	checkpoints checkpoints
	recovery    recovery
	// removals are the partitions that are no longer held, and whose directories still have their names.
	removals map[metadata.TopicPartition]*partition
	// discards remove the files of deleted partitions. They wait until the new names are synced.
	discards []func()
}

func (d *directory) err() error {
	if current := d.outage.Load(); current != nil {
		return fmt.Errorf("log directory %s is offline: %w", d.path, current.cause)
	}
	return nil
}

func (d *directory) file(name string) string { return filepath.Join(d.path, name) }

func exists(disk vfs.FS, path string) bool {
	_, err := disk.Stat(path)
	return err == nil
}

// check returns err, which may be nil, as a storage error. It takes the directory offline unless err is a passing shortage.
func (d *directory) check(err error) error {
	if err == nil {
		return nil
	}
	if !vfs.IsExhausted(err) {
		d.env.OnFailure(err)
	}
	return log.StorageError(err)
}

// partitionsIn returns those that are in a state, sorted by name.
func (d *directory) partitionsIn(state partitionState) (found []*partition) {
	for p := range d.partitions {
		if p.state == state {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, compareNames)
	return found
}
