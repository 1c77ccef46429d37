package logdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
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
			partitions = nil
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
	m.checkpointAll() // Recovery may have moved offsets back.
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
	if err == nil || errors.Is(err, fs.ErrNotExist) && (d.wasUnclean || m.loaded) {
		err = disk.SyncDir(d.path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := d.readCheckpoints(); err != nil {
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

// isDir follows a symbolic link.
func (m *Manager) isDir(d *directory, entry vfs.Info) bool {
	if !entry.IsDir {
		entry, _ = m.options.FS.Stat(d.file(entry.Name))
	}
	return entry.IsDir
}

// adoptIdentity takes the first directory's ids, and holds the others to them.
func (m *Manager) adoptIdentity(d *directory) error {
	first := m.firstIdentified()
	m.clusterID, m.nodeID = first.identity.clusterID, first.identity.nodeID
	return d.checkIdentity(*first.identity, first.file(metaFile)+" has")
}

func (m *Manager) firstIdentified() *directory {
	for _, d := range m.dirs {
		if d.identity != nil {
			return d
		}
	}
	return nil
}

// Identity returns the ids in the directories, or "" and -1 if they are all new.
func (m *Manager) Identity() (clusterID string, nodeID int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clusterID, m.nodeID
}

// SetIdentity checks the ids against the directories, and writes them to those that are new.
func (m *Manager) SetIdentity(clusterID string, nodeID int32) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if clusterID == "" || strings.ContainsFunc(clusterID, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }) || nodeID < 0 {
		return fmt.Errorf("cluster id %q and node id %d cannot be used: the one must be printable ASCII without spaces, and the other not negative", clusterID, nodeID)
	}
	want := identity{clusterID: clusterID, nodeID: nodeID}
	if first := m.firstIdentified(); first != nil {
		if err := first.checkIdentity(want, "this broker is to have"); err != nil {
			return err
		}
	}
	for _, d := range m.dirs {
		if d.identity != nil || d.err() != nil {
			continue
		}
		m.syncAncestors(d.path)
		text := fmt.Appendf(nil, "version=%d\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n%s=%d\n", metaVersion, clusterID, nodeID, NewID(), formatKey, formatVersion)
		err := vfs.ReplaceFile(m.options.FS, d.file(metaFile), text)
		if err != nil {
			m.markOffline(d, err)
			continue
		}
		d.identity = &want
	}
	m.clusterID, m.nodeID = clusterID, nodeID
	return m.requireOnline()
}

// syncAncestors makes a new log directory itself survive a power cut. Those
// that we may not open are not ones that we made, so errors are of no interest.
func (m *Manager) syncAncestors(path string) {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		_ = m.options.FS.SyncDir(parent)
	}
}

// Open creates and locks the directories and reads their ids. One that cannot
// be read starts offline. Open fails if all do, if one is in use or of a newer
// format, or if their ids disagree.
func Open(options Options) (*Manager, error) {
	if len(options.Dirs) == 0 {
		return nil, errors.New("no log directory is given: set log.dirs")
	}
	options.setDefaults()
	m := &Manager{options: options, partitions: map[metadata.TopicPartition][]*partition{}, nodeID: -1}
	m.SetLimits(options.CleanerBufferBytes, options.ProducerExpiry)
	var err error
	for _, path := range options.Dirs {
		err = m.openDirectory(filepath.Clean(path))
		if err != nil {
			break
		}
	}
	if err == nil {
		err = m.requireOnline()
	}
	if err != nil {
		return nil, errors.Join(err, m.unlock())
	}
	return m, nil
}

func (m *Manager) openDirectory(path string) error {
	if slices.ContainsFunc(m.dirs, func(d *directory) bool { return d.path == path }) {
		return fmt.Errorf("log directory %s is listed twice", path)
	}
	d, disk := &directory{path: path, partitions: map[*partition]struct{}{}, removals: map[metadata.TopicPartition]*partition{}}, m.options.FS
	d.env = &log.Env{
		FS: disk, Logger: m.options.Logger, Schedule: m.options.Schedule,
		OnFailure:     func(cause error) { m.fail(d, cause) },
		Decompression: m.options.Decompression,
		MaxOpenFiles:  m.options.MaxOpenFiles / len(m.options.Dirs),
	}
	m.dirs = append(m.dirs, d)

	err := disk.MkdirAll(path)
	if err == nil {
		d.lock, err = disk.Lock(d.file(lockFile))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("log directory %s is in use by another broker: stop that one, or choose another directory: %w", path, vfs.ErrLocked)
	}
	if err == nil {
		d.identity, err = readIdentity(disk, d.file(metaFile))
	}
	switch {
	case errors.Is(err, errNewerFormat):
		return err
	case err != nil:
		m.markOffline(d, err)
	case d.identity != nil:
		d.wasUnclean = !exists(disk, d.file(cleanFile))
		return m.adoptIdentity(d)
	}
	return nil
}
