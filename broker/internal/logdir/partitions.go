package logdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	deleteSuffix = "-delete"
	straySuffix  = "-stray"
	maxNameBytes = 255
)

// partitionState is where a partition stands.
//
//	failed  → loaded   Load or a later attempt has opened its log.
//	failed  → damaged  Its files do not allow that.
//	loaded  → failed   Its log or its log directory has met an error.
//	damaged → loaded   It had no topic id, and a topic has claimed it.
//	any     → deleted or stray
type partitionState int

const (
	failed partitionState = iota
	loaded
	damaged
	deleted // Its directory is to be removed.
	stray   // Its directory is an earlier topic's, and is to be set aside.
)

// partition is one partition's directory. The manager's mu guards its fields.
type partition struct {
	name    metadata.TopicPartition
	dir     *directory
	state   partitionState
	cause   error            // cause says why the partition is failed or damaged.
	log     *log.Log         // log is nil until the partition has been loaded, and works only while it is.
	foundID metadata.TopicID // foundID stands in for the id of a log that is nil.
	claimed bool             // The log has been given its topic's settings.
}

func (p *partition) setState(state partitionState, cause error) {
	p.state = state
	p.cause = nil
	if cause != nil {
		p.cause = log.StorageError(cause)
	}
}

func (p *partition) path() string { return p.dir.file(partitionDir(p.name)) }

func (p *partition) topicID() metadata.TopicID {
	if p.log == nil {
		return p.foundID
	}
	return p.log.TopicID()
}

func (p *partition) err() error {
	if err := p.dir.err(); err != nil {
		return log.StorageError(err)
	}
	return p.cause
}

// Partition is a partition found on disk or created since.
type Partition struct {
	metadata.TopicPartition
	TopicID metadata.TopicID // TopicID is zero if it is not known.
	Dir     string           // Dir is the log directory.
	Log     *log.Log         // Log is nil if Err is set.
	Err     error
}

// Partitions returns every partition, sorted by name.
func (m *Manager) Partitions() []Partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []Partition
	for _, p := range m.collect(func(*partition) bool { return true }) {
		info := Partition{TopicPartition: p.name, TopicID: p.topicID(), Dir: p.dir.path, Err: p.err()}
		if info.Err == nil {
			info.Log = p.log
		}
		all = append(all, info)
	}
	return all
}

// collect returns partitions sorted by name. The caller holds mu.
func (m *Manager) collect(wanted func(*partition) bool) (found []*partition) {
	for _, candidates := range m.partitions {
		for _, p := range candidates {
			if wanted(p) {
				found = append(found, p)
			}
		}
	}
	slices.SortFunc(found, compareNames)
	return found
}

func compareNames(a, b *partition) int {
	return cmp.Or(strings.Compare(a.name.Topic, b.name.Topic), cmp.Compare(a.name.Partition, b.name.Partition))
}

func (m *Manager) add(p *partition) {
	m.partitions[p.name] = append(m.partitions[p.name], p)
	p.dir.partitions[p] = struct{}{}
}

func (m *Manager) forget(p *partition) {
	m.partitions[p.name] = slices.DeleteFunc(m.partitions[p.name], func(other *partition) bool { return other == p })
	if len(m.partitions[p.name]) == 0 {
		delete(m.partitions, p.name)
	}
	delete(p.dir.partitions, p)
}

// drop forgets a partition, and leaves its directory to finishRemovals.
func (m *Manager) drop(p *partition, state partitionState) {
	m.forget(p)
	p.setState(state, nil)
	p.dir.removals[p.name] = p
	if p.log != nil && (state == stray || p.dir.err() != nil) {
		p.log.Abandon(cmp.Or(p.dir.err(), errors.New("the log belongs to an earlier topic")))
	}
}

func (m *Manager) checkRunning() error {
	if m.closed || !m.loaded {
		return &log.Error{Code: protocol.ErrNotLeaderOrFollower, Message: "the broker is starting or stopping"}
	}
	return nil
}

// Ensure returns a partition's log with config in force, and creates it in the
// directory with the fewest partitions if there is none. A directory of that
// name without the topic's id is set aside.
func (m *Manager) Ensure(name metadata.TopicPartition, id metadata.TopicID, config log.Config) (*log.Log, error) {
	return m.ensure(name, id, config, false)
}

// Reopen is Ensure for a partition that this node had before it started. It
// adopts a directory with no id, as a power cut can leave one. While a log
// directory is offline it creates nothing, since the records may be there.
func (m *Manager) Reopen(name metadata.TopicPartition, id metadata.TopicID, config log.Config) (*log.Log, error) {
	return m.ensure(name, id, config, true)
}

func (m *Manager) ensure(name metadata.TopicPartition, id metadata.TopicID, config log.Config, existed bool) (*log.Log, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkRunning(); err != nil {
		return nil, err
	}
	p, err := m.find(name, id, existed)
	if err == nil && p == nil && existed {
		err = m.checkMissing(name)
	}
	if err == nil && p == nil {
		p, err = m.create(name, id)
	}
	if err == nil && p.log.TopicID() != id {
		err = p.log.SetTopicID(id)
	}
	if err != nil {
		return nil, log.StorageError(err)
	}
	p.log.SetConfig(config)
	p.claimed = true
	return p.log, nil
}

// find returns the one usable directory of a partition, or nil if it has none.
func (m *Manager) find(name metadata.TopicPartition, id metadata.TopicID, adopt bool) (*partition, error) {
	for _, p := range slices.Clone(m.partitions[name]) {
		if found := p.topicID(); found == id || adopt && found == (metadata.TopicID{}) {
			continue
		}
		if err := m.setAside(p); err != nil {
			return nil, err
		}
	}
	switch candidates := m.partitions[name]; len(candidates) {
	case 0:
		return nil, nil
	case 1:
		p := candidates[0]
		if errors.Is(p.err(), log.ErrUnidentified) {
			m.adopt(p)
		}
		return p, p.err()
	default:
		return nil, fmt.Errorf("both %s and %s exist: stop the broker and remove the one that is not wanted", candidates[0].path(), candidates[1].path())
	}
}

// adopt loads a directory that has no topic id, now that it is known to be a partition's.
func (m *Manager) adopt(p *partition) {
	adopted, err := log.Adopt(p.dir.env, p.path(), p.dir.checkpoints.offsets[p.name])
	switch {
	case err == nil:
		p.log = adopted
		p.setState(loaded, nil)
	case !log.MayPass(err):
		p.setState(damaged, err)
	}
}

func (m *Manager) checkMissing(name metadata.TopicPartition) error {
	for _, d := range m.dirs {
		if err := d.err(); err != nil {
			return fmt.Errorf("the log of %s is in no directory that is online: %w", name, err)
		}
	}
	m.options.Logger.Warn("a partition's directory is missing, so it starts empty", "partition", name.String())
	return nil
}

// setAside succeeds while the partition's log directory is offline, since a new log then goes to another.
func (m *Manager) setAside(p *partition) error {
	m.drop(p, stray)
	if p.dir.err() != nil {
		return nil
	}
	return m.finishRemovals(p.dir)
}

// create tries the next directory if one fails under it.
func (m *Manager) create(name metadata.TopicPartition, id metadata.TopicID) (*partition, error) {
	if _, ok := parsePartitionDir(partitionDir(name)); !ok || len(partitionDir(name)) > maxNameBytes {
		return nil, &log.Error{Code: protocol.ErrInvalidTopic, Message: fmt.Sprintf("%.300q cannot be the name of a partition's directory", partitionDir(name))}
	}
	dirs := slices.Clone(m.dirs)
	slices.SortStableFunc(dirs, func(a, b *directory) int { return cmp.Compare(len(a.partitions), len(b.partitions)) })
	var causes error
	for _, d := range dirs {
		p := &partition{name: name, dir: d}
		err := d.err()
		if err == nil {
			err = m.createIn(p, id)
		}
		if err == nil {
			m.add(p)
			return p, nil
		}
		causes = errors.Join(causes, err)
	}
	return nil, causes
}

func (m *Manager) createIn(p *partition, id metadata.TopicID) (err error) {
	disk, d := m.options.FS, p.dir
	if d.removals[p.name] != nil {
		if err := m.finishRemovals(d); err != nil {
			return err
		}
	}
	switch _, err := disk.Stat(p.path()); {
	case err == nil:
		return fmt.Errorf("%s is in the way: move it, unless the file system ignores case and it is another topic's", p.path())
	case !errors.Is(err, fs.ErrNotExist):
		return d.check(err)
	}
	// An earlier topic's offsets must not be taken for this one's.
	if _, listed := d.checkpoints.offsets[p.name]; listed || d.checkpoints.stale {
		if err := d.writeCheckpoints(); err != nil {
			return err
		}
	}
	p.log, err = log.Create(d.env, p.path(), id)
	if err == nil {
		p.setState(loaded, nil)
		return nil
	}
	if leftover := vfs.RemoveAll(disk, p.path()); leftover != nil {
		p.setState(deleted, nil)
		d.removals[p.name] = p
		m.scheduleRecovery(d)
	}
	return err
}

// Delete removes partitions, with one sync of each log directory for them all. Their files go
// when the last reader has finished. After an error it goes on trying in the background.
func (m *Manager) Delete(names ...metadata.TopicPartition) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkRunning(); err != nil {
		return err
	}
	affected := map[*directory]bool{}
	for _, name := range names {
		for _, p := range slices.Clone(m.partitions[name]) {
			m.drop(p, deleted)
			affected[p.dir] = true
		}
	}
	var result error
	for d := range affected {
		err := d.err()
		if err == nil {
			err = m.finishRemovals(d)
		}
		if err != nil && result == nil {
			result = log.StorageError(err)
		}
	}
	return result
}

// finishRemovals frees the names of the partitions that were dropped, and discards the files of the deleted ones.
func (m *Manager) finishRemovals(d *directory) (err error) {
	if len(d.removals)+len(d.discards) == 0 {
		return nil
	}
	for name, p := range d.removals {
		discard, renameErr := m.renameAside(p)
		if renameErr != nil && !errors.Is(renameErr, fs.ErrNotExist) {
			err = cmp.Or(err, renameErr)
			continue
		}
		delete(d.removals, name)
		if renameErr == nil {
			d.discards = append(d.discards, discard)
		}
	}
	// Without the sync, a power cut could bring a partition back with only some of its files.
	syncErr := m.options.FS.SyncDir(d.path)
	if syncErr == nil {
		inParallel(len(d.discards), syncWorkers, func(i int) { d.discards[i]() })
		d.discards = nil
	}
	err = d.check(cmp.Or(err, syncErr))
	if err != nil {
		m.scheduleRecovery(d)
	}
	return err
}

// renameAside returns what is left to do once the log directory is synced.
func (m *Manager) renameAside(p *partition) (discard func(), err error) {
	if p.state == stray {
		aside := asideName(p, straySuffix)
		m.options.Logger.Warn("setting aside a partition of an earlier topic with the same name", "file", aside, "topic_id", p.topicID().String())
		return func() {}, m.options.FS.Rename(p.path(), aside)
	}
	trash := asideName(p, deleteSuffix)
	if p.log != nil {
		return p.log.Remove(trash)
	}
	return func() { p.dir.env.Discard(trash) }, m.options.FS.Rename(p.path(), trash)
}

// online returns the partition with a name. The caller holds mu.
func (m *Manager) online(name metadata.TopicPartition) (*partition, error) {
	if err := m.checkRunning(); err != nil {
		return nil, err
	}
	candidates := m.partitions[name]
	if len(candidates) != 1 {
		return nil, &log.Error{Code: protocol.ErrUnknownTopicOrPartition, Message: fmt.Sprintf("this node has no log of %s", name)}
	}
	return candidates[0], candidates[0].err()
}
