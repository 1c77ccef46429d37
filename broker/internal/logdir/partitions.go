package logdir

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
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

// partition is one partition's directory. After Load only claimed changes, and log when it is adopted.
type partition struct {
	name    metadata.TopicPartition
	dir     *directory
	log     *log.Log // nil if it could not be loaded
	loadErr error
	foundID metadata.TopicID // of a log that could not be loaded
	claimed bool             // it has been given its topic's settings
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
	return p.loadErr
}

// Partition is a partition found on disk or created since.
type Partition struct {
	metadata.TopicPartition
	TopicID metadata.TopicID // zero if unknown
	Dir     string           // the log directory
	Log     *log.Log         // nil if Err is set
	Err     error
}

// Partitions returns every partition, sorted by name.
func (m *Manager) Partitions() []Partition {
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

func (m *Manager) collect(wanted func(*partition) bool) []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.collectLocked(wanted)
}

func (m *Manager) collectLocked(wanted func(*partition) bool) (found []*partition) {
	for _, candidates := range m.partitions {
		for _, p := range candidates {
			if wanted(p) {
				found = append(found, p)
			}
		}
	}
	slices.SortFunc(found, func(a, b *partition) int {
		return cmp.Or(strings.Compare(a.name.Topic, b.name.Topic), cmp.Compare(a.name.Partition, b.name.Partition))
	})
	return found
}

func (m *Manager) add(p *partition) {
	m.partitions[p.name] = append(m.partitions[p.name], p)
	p.dir.partitions++
}

func (m *Manager) drop(p *partition) {
	m.partitions[p.name] = slices.DeleteFunc(m.partitions[p.name], func(other *partition) bool { return other == p })
	if len(m.partitions[p.name]) == 0 {
		delete(m.partitions, p.name)
	}
	p.dir.partitions--
}

func (m *Manager) checkRunning() error {
	if m.closed || !m.loaded {
		return &log.Error{Code: protocol.ErrNotLeaderOrFollower, Message: "the broker is starting or stopping", Record: -1}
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
			p.log, p.loadErr = log.Adopt(p.dir.env, p.path(), p.dir.checkpoints.offsets[name])
		}
		return p, p.err()
	default:
		return nil, fmt.Errorf("both %s and %s exist: stop the broker and remove the one that is not wanted", candidates[0].path(), candidates[1].path())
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

func (m *Manager) setAside(p *partition) error {
	if p.dir.err() == nil {
		aside := asideName(p, straySuffix)
		m.options.Logger.Warn("setting aside a partition of an earlier topic with the same name", "file", aside, "topic_id", p.topicID().String())
		if p.log != nil {
			p.log.Abandon(errors.New("the log belongs to an earlier topic"))
		}
		if err := m.check(p.dir, p.dir.env.MoveAway(p.path(), aside)); err != nil {
			return err
		}
	}
	m.drop(p)
	return nil
}

// create tries the next directory if one fails under it.
func (m *Manager) create(name metadata.TopicPartition, id metadata.TopicID) (*partition, error) {
	if _, ok := parsePartitionDir(partitionDir(name)); !ok || len(partitionDir(name)) > maxNameBytes {
		return nil, &log.Error{Code: protocol.ErrInvalidTopic, Message: fmt.Sprintf("%.300q cannot be the name of a partition's directory", partitionDir(name)), Record: -1}
	}
	dirs := slices.Clone(m.dirs)
	slices.SortStableFunc(dirs, func(a, b *directory) int { return cmp.Compare(a.partitions, b.partitions) })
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
	disk := m.options.FS
	if exists(disk, p.path()) {
		return fmt.Errorf("%s is in the way: move it, unless the file system ignores case and it is another topic's", p.path())
	}
	// An earlier topic's offsets must not be taken for this one's.
	if _, listed := p.dir.checkpoints.offsets[p.name]; listed || p.dir.checkpoints.stale {
		if err := m.writeCheckpoints(p.dir); err != nil {
			return err
		}
	}
	if p.log, err = log.Create(p.dir.env, p.path(), id); err != nil {
		_ = vfs.RemoveAll(disk, p.path()) // what stays is loaded as an empty log
	}
	return err
}

func exists(disk vfs.FS, path string) bool {
	_, err := disk.Stat(path)
	return err == nil
}

// Delete removes partitions, with one sync of each log directory for them all. Their files
// go when the last reader has finished. One in an offline directory is only forgotten.
func (m *Manager) Delete(names ...metadata.TopicPartition) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkRunning(); err != nil {
		return err
	}
	var result error
	renamed := map[*directory][]func(){}
	for _, name := range names {
		for _, p := range slices.Clone(m.partitions[name]) {
			discard, err := m.remove(p)
			if result = cmp.Or(result, err); discard != nil {
				renamed[p.dir] = append(renamed[p.dir], discard)
			}
			m.drop(p)
		}
	}
	for d, discards := range renamed {
		// Without the sync, a power cut could bring a partition back with only some of its files.
		err := m.check(d, m.options.FS.SyncDir(d.path))
		if result = cmp.Or(result, err); err == nil {
			inParallel(len(discards), syncWorkers, func(i int) { discards[i]() })
		}
	}
	return result
}

// remove returns what is left to do, if anything, once the log directory is synced.
func (m *Manager) remove(p *partition) (discard func(), err error) {
	disk, trash := m.options.FS, asideName(p, deleteSuffix)
	switch offline := p.dir.err(); {
	case offline != nil && p.log != nil:
		p.log.Abandon(offline)
	case offline != nil:
	case p.log != nil:
		discard, err = p.log.Remove(trash)
	default:
		if err = p.dir.env.MoveAway(p.path(), trash); err == nil {
			err = vfs.RemoveAll(disk, trash)
		}
	}
	return discard, m.check(p.dir, err)
}

// asideName is Kafka's TOPIC-N.HEX-suffix, with the topic cut to fit a file name.
func asideName(p *partition, suffix string) string {
	var unique [16]byte
	_, _ = rand.Read(unique[:]) // it cannot fail
	tail := fmt.Sprintf("-%d.%x%s", p.name.Partition, unique, suffix)
	return p.dir.file(p.name.Topic[:min(len(p.name.Topic), maxNameBytes-len(tail))] + tail)
}

func isSetAside(dir, suffix string) bool {
	rest, ok := strings.CutSuffix(dir, suffix)
	dot := strings.LastIndexByte(rest, '.')
	unique, err := hex.DecodeString(rest[dot+1:])
	_, isPartition := parsePartitionDir(rest[:max(dot, 0)])
	return ok && err == nil && len(unique) == 16 && isPartition
}
