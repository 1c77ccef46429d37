package zookeeper

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ottla/ottla/broker/internal/store"
)

// entry is a store.Entry, with the znode under live that it lasts as long as, if it is ephemeral.
type entry struct {
	store.Entry
	lease string
}

// mirror is a session's copy of the store. It does no I/O. Only the session's
// goroutine calls apply, and so may read last and leases unlocked.
type mirror struct {
	mu       sync.Mutex
	last     int32 // the last write in it
	dirs     map[string]map[string]entry
	leases   map[string]string // of the ephemeral entries, by key
	watchers []*changes
}

// changes are the keys that a watch has yet to report.
type changes struct {
	dirs  []string
	ready chan struct{}
	keys  map[string]struct{} // guarded by mirror.mu
}

// advance leads from a mirror's state to a later state of the cluster.
type advance struct {
	last     int32
	restart  bool // the first of writes is a snapshot, which replaces everything
	writes   [][]entry
	survived []string // the leases that exist
}

func newMirror() *mirror {
	return &mirror{dirs: map[string]map[string]entry{}, leases: map[string]string{}}
}

// apply is one step to readers.
func (m *mirror) apply(a advance) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last = a.last
	if a.restart {
		m.replace(a.writes[0])
		a.writes = a.writes[1:]
	}
	for _, write := range a.writes {
		for _, e := range write {
			m.set(e)
		}
	}
	for key, lease := range m.leases {
		if !slices.Contains(a.survived, lease) {
			m.set(absent(key))
		}
	}
}

func (m *mirror) replace(snapshot []entry) {
	kept := make(map[string]bool, len(snapshot))
	for _, e := range snapshot {
		kept[e.Key] = true
		if old := m.lookUp(e.Key); old.Version != e.Version || old.lease != e.lease || !bytes.Equal(old.Value, e.Value) {
			m.set(e)
		}
	}
	for _, dir := range m.dirs {
		for key := range dir {
			if !kept[key] {
				m.set(absent(key))
			}
		}
	}
}

func absent(key string) entry { return entry{Entry: store.Entry{Key: key}} }

func (m *mirror) set(e entry) {
	dir, _ := store.Split(e.Key)
	if m.dirs[dir] == nil {
		m.dirs[dir] = map[string]entry{}
	}
	if e.Version == store.Absent {
		delete(m.dirs[dir], e.Key)
	} else {
		m.dirs[dir][e.Key] = e
	}
	if e.lease == "" {
		delete(m.leases, e.Key)
	} else {
		m.leases[e.Key] = e.lease
	}
	for _, w := range m.watchers {
		if slices.Contains(w.dirs, dir) {
			w.mark(e.Key)
		}
	}
}

func (m *mirror) lookUp(key string) entry {
	dir, _ := store.Split(key)
	if e, ok := m.dirs[dir][key]; ok {
		return e
	}
	return absent(key)
}

func (m *mirror) get(key string) entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lookUp(key)
}

func (m *mirror) list(dir string) (entries []store.Entry) {
	m.mu.Lock()
	for _, e := range m.dirs[dir] {
		entries = append(entries, e.Entry)
	}
	m.mu.Unlock()
	return sorted(entries)
}

// everything returns the entries in order of key, in which they compress well.
func (m *mirror) everything() (last int32, entries []entry) {
	m.mu.Lock()
	last = m.last
	for _, dir := range m.dirs {
		entries = slices.AppendSeq(entries, maps.Values(dir))
	}
	m.mu.Unlock()
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Key, b.Key) })
	return last, entries
}

func (m *mirror) follow(dirs []string) *changes {
	w := &changes{dirs: dirs, ready: make(chan struct{}, 1), keys: map[string]struct{}{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers = append(m.watchers, w)
	for _, dir := range dirs {
		for key := range m.dirs[dir] {
			w.mark(key)
		}
	}
	return w
}

func (w *changes) mark(key string) {
	w.keys[key] = struct{}{}
	signal(w.ready)
}

func (m *mirror) take(w *changes) (entries []store.Entry) {
	m.mu.Lock()
	for key := range w.keys {
		entries = append(entries, m.lookUp(key).Entry)
	}
	w.keys = map[string]struct{}{}
	m.mu.Unlock()
	return sorted(entries)
}

func sorted(entries []store.Entry) []store.Entry {
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}
