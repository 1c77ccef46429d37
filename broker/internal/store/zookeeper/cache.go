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
	ephemeral string
}

// cache is a session's copy of the store. It does no I/O. Only the session's
// goroutine calls apply, and so may read last and ephemerals unlocked.
type cache struct {
	mu         sync.Mutex
	last       int32 // last is the number of the last write in the cache.
	dirs       map[string]map[string]entry
	ephemerals map[string]string // ephemerals has the znode of each ephemeral entry, by key.
	watchers   []*changes
}

// changes are the keys that a watch has yet to report.
type changes struct {
	dirs  []string
	ready chan struct{}
	keys  map[string]struct{} // The cache's mu guards keys.
}

// advance leads from a cache's state to a later state of the cluster.
type advance struct {
	last     int32
	restart  bool // The first of writes is a snapshot, which replaces everything.
	writes   [][]entry
	survived []string // survived has the ephemeral znodes that exist.
}

func newCache() *cache {
	return &cache{dirs: map[string]map[string]entry{}, ephemerals: map[string]string{}}
}

// apply is one step to readers.
func (c *cache) apply(a advance) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = a.last
	if a.restart {
		c.replace(a.writes[0])
		a.writes = a.writes[1:]
	}
	for _, write := range a.writes {
		for _, e := range write {
			c.set(e)
		}
	}
	for key, ephemeral := range c.ephemerals {
		if !slices.Contains(a.survived, ephemeral) {
			c.set(absent(key))
		}
	}
}

func (c *cache) replace(snapshot []entry) {
	kept := make(map[string]bool, len(snapshot))
	for _, e := range snapshot {
		kept[e.Key] = true
		if old := c.lookUp(e.Key); old.Version != e.Version || old.ephemeral != e.ephemeral || !bytes.Equal(old.Value, e.Value) {
			c.set(e)
		}
	}
	for _, dir := range c.dirs {
		for key := range dir {
			if !kept[key] {
				c.set(absent(key))
			}
		}
	}
}

func absent(key string) entry { return entry{Entry: store.Entry{Key: key}} }

func (c *cache) set(e entry) {
	dir, _ := store.Split(e.Key)
	if c.dirs[dir] == nil {
		c.dirs[dir] = map[string]entry{}
	}
	if e.Version == store.Absent {
		delete(c.dirs[dir], e.Key)
	} else {
		c.dirs[dir][e.Key] = e
	}
	if e.ephemeral == "" {
		delete(c.ephemerals, e.Key)
	} else {
		c.ephemerals[e.Key] = e.ephemeral
	}
	for _, w := range c.watchers {
		if slices.Contains(w.dirs, dir) {
			w.mark(e.Key)
		}
	}
}

func (c *cache) lookUp(key string) entry {
	dir, _ := store.Split(key)
	if e, ok := c.dirs[dir][key]; ok {
		return e
	}
	return absent(key)
}

func (c *cache) get(key string) entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookUp(key)
}

func (c *cache) list(dir string) (entries []store.Entry) {
	c.mu.Lock()
	for _, e := range c.dirs[dir] {
		entries = append(entries, e.Entry)
	}
	c.mu.Unlock()
	return sorted(entries)
}

// everything returns the entries in order of key, in which they compress well.
func (c *cache) everything() (last int32, entries []entry) {
	c.mu.Lock()
	last = c.last
	for _, dir := range c.dirs {
		entries = slices.AppendSeq(entries, maps.Values(dir))
	}
	c.mu.Unlock()
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Key, b.Key) })
	return last, entries
}

func (c *cache) follow(dirs []string) *changes {
	w := &changes{dirs: dirs, ready: make(chan struct{}, 1), keys: map[string]struct{}{}}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, w)
	for _, dir := range dirs {
		for key := range c.dirs[dir] {
			w.mark(key)
		}
	}
	return w
}

func (w *changes) mark(key string) {
	w.keys[key] = struct{}{}
	signal(w.ready)
}

func (c *cache) take(w *changes) (entries []store.Entry) {
	c.mu.Lock()
	for key := range w.keys {
		entries = append(entries, c.lookUp(key).Entry)
	}
	w.keys = map[string]struct{}{}
	c.mu.Unlock()
	return sorted(entries)
}

func sorted(entries []store.Entry) []store.Entry {
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}
