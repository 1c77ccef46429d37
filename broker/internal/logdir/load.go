package logdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

var errNotLoaded = log.StorageError(errors.New("the partition's log has not been loaded yet"))

// Progress says how many partitions Load has finished.
type Progress struct{ Done, Total int }

// Load opens every partition in the directories, and recovers those that need
// it. It calls progress, if not nil, after each; that must not use m. A damaged
// partition or a failing directory does not fail it: see Partitions.
func (m *Manager) Load(ctx context.Context, progress func(Progress)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.loaded {
		return errors.New("the log directories are closed, or loaded already")
	}
	var found []*partition
	for _, d := range m.dirs {
		if d.err() != nil {
			continue
		}
		partitions, err := m.prepare(d)
		if err != nil {
			m.markOffline(d, err)
		}
		d.listed = err == nil
		found = append(found, partitions...)
	}

	var progressMu sync.Mutex
	state := Progress{Total: len(found)}
	inParallel(len(found), 2*runtime.GOMAXPROCS(0), func(i int) {
		if ctx.Err() != nil {
			return
		}
		if found[i].dir.err() == nil {
			m.openLog(found[i])
		}
		progressMu.Lock()
		defer progressMu.Unlock()
		state.Done++
		if progress != nil {
			progress(state)
		}
	})
	for _, p := range found {
		if !errors.Is(p.cause, log.ErrNoLog) {
			m.add(p)
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("loading the logs: %w", context.Cause(ctx))
	}
	m.loaded = true
	m.checkpointAll() // recovery may have moved offsets back
	for _, d := range m.dirs {
		m.scheduleRecovery(d)
	}
	return m.requireOnline()
}

func (m *Manager) openLog(p *partition) {
	opened, err := log.Open(p.dir.env, p.path(), p.dir.checkpoints.offsets[p.name])
	if err == nil {
		p.log = opened
		p.setState(loaded, nil)
		m.checkStart(p)
		return
	}
	if log.MayPass(err) {
		p.setState(failed, err)
	} else {
		p.setState(damaged, err)
	}
	switch {
	case errors.Is(err, log.ErrNoLog):
		m.options.Logger.Warn("skipping a directory that holds no log", "file", p.path())
	case errors.Is(err, log.ErrUnidentified):
		m.options.Logger.Warn("leaving a directory as it is until a topic claims it", "file", p.path(), "reason", err)
	default:
		m.options.Logger.Error("a partition is offline, as its log cannot be loaded", "partition", p.name.String(), "error", err)
		p.foundID, _ = p.dir.env.ReadTopicID(p.path()) // Zero stands for an id that is not known.
	}
}

// checkStart warns if a log's first segments have gone. Only a clean stop leaves a checkpoint exact enough to tell.
func (m *Manager) checkStart(p *partition) {
	saved := p.dir.checkpoints.offsets[p.name]
	if start := p.log.StartOffset(); start > saved.Start && saved.RecoveryPoint > 0 && !p.dir.wasUnclean && !p.dir.checkpoints.stale {
		m.options.Logger.Warn("a log starts later than it did at the last stop: its oldest segments were removed",
			"file", p.path(), "from_offset", saved.Start, "to_offset", start-1)
	}
}

// prepare marks a directory as in use, clears away deleted partitions, and lists the others.
func (m *Manager) prepare(d *directory) (found []*partition, err error) {
	disk := m.options.FS
	err = disk.Remove(d.file(cleanFile))
	if err == nil || d.wasUnclean {
		err = disk.SyncDir(d.path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := m.readCheckpoints(d); err != nil {
		return nil, err
	}
	entries, err := disk.ReadDir(d.path)
	for _, entry := range entries {
		name, isPartition := parsePartitionDir(entry.Name)
		switch {
		case isPartition && m.isDir(d, entry):
			found = append(found, &partition{name: name, dir: d, cause: errNotLoaded})
		case entry.IsDir && isSetAside(entry.Name, deleteSuffix):
			d.env.Discard(d.file(entry.Name))
		case entry.IsDir && isSetAside(entry.Name, straySuffix):
			m.options.Logger.Warn("skipping a partition of an earlier topic; delete it if it is not needed", "file", d.file(entry.Name))
		case !isOwnFile(entry.Name):
			m.options.Logger.Warn("skipping an entry that is not a partition's directory", "file", d.file(entry.Name))
		}
	}
	return found, err
}

// isDir follows a link.
func (m *Manager) isDir(d *directory, entry vfs.Info) bool {
	if !entry.IsDir {
		entry, _ = m.options.FS.Stat(d.file(entry.Name))
	}
	return entry.IsDir
}

func isOwnFile(name string) bool {
	name = strings.TrimSuffix(name, vfs.TempSuffix)
	const store, zooKeeperMark = "store", "zookeeper" // what a broker without a data directory keeps here
	return name == lockFile || name == metaFile || name == store || name == zooKeeperMark ||
		slices.ContainsFunc(checkpointFiles(), func(f checkpointFile) bool { return f.name == name })
}

func partitionDir(name metadata.TopicPartition) string {
	return name.Topic + "-" + strconv.Itoa(int(name.Partition))
}

func parsePartitionDir(dir string) (name metadata.TopicPartition, ok bool) {
	dash := strings.LastIndexByte(dir, '-')
	number, err := strconv.ParseUint(dir[dash+1:], 10, 31)
	name = metadata.TopicPartition{Topic: dir[:max(dash, 0)], Partition: int32(number)}
	const kraftLog = "__cluster_metadata" // looks like a topic in Kafka's directories, but is none
	return name, err == nil && wire.CheckTopicName(name.Topic) == nil && name.Topic != kraftLog && partitionDir(name) == dir
}
