package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// Embedded is the store for nodes that share a process. It keeps every entry
// in memory, and the persistent ones in a journal too.
type Embedded struct {
	logger *slog.Logger

	mu       sync.Mutex
	journal  *journal // journal is nil once the store is closed.
	dirs     map[string]map[string]stored
	liveSize int64 // liveSize is roughly what the persistent entries would take in a new journal.
	sessions map[*session]struct{}
	eraser   *time.Timer // It is set while the journal may hold a write that was refused.
}

type stored struct {
	Entry
	owner *session // owner is nil unless the entry is ephemeral.
}

// OpenEmbedded loads the store kept in dir, or starts an empty one.
func OpenEmbedded(fs vfs.FS, dir string, logger *slog.Logger) (*Embedded, error) {
	s := &Embedded{logger: logger, dirs: map[string]map[string]stored{}, sessions: map[*session]struct{}{}}
	var err error
	s.journal, err = openJournal(fs, dir, logger, func(e Entry) { s.apply(stored{Entry: e}) })
	if err != nil {
		return nil, fmt.Errorf("open the cluster store in %s: %w", dir, err)
	}
	return s, nil
}

// Close ends every session and releases the directory.
func (s *Embedded) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journal == nil {
		return nil
	}
	for c := range s.sessions {
		s.end(c)
	}
	if s.eraser != nil {
		s.eraser.Stop()
	}
	err := s.journal.close()
	s.journal = nil
	return err
}

// eraseRefusedSoon tries every second until the disk works again. The next write may be days away,
// and a start before it would carry out a change, such as a deletion, that was refused. The caller holds mu.
func (s *Embedded) eraseRefusedSoon() {
	if s.eraser != nil {
		return
	}
	s.eraser = time.AfterFunc(time.Second, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.eraser = nil
		if s.journal != nil && s.journal.eraseRefused() != nil {
			s.eraseRefusedSoon()
		}
	})
}

// Connect starts a session, which lasts until it or the store is closed.
func (s *Embedded) Connect(context.Context) (Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journal == nil {
		return nil, errors.New("the cluster store is closed")
	}
	c := &session{store: s, done: make(chan struct{}), ephemeral: map[string]struct{}{}}
	s.sessions[c] = struct{}{}
	return c, nil
}

func (s *Embedded) get(key string) stored {
	dir, _ := Split(key)
	if e, ok := s.dirs[dir][key]; ok {
		return e
	}
	return stored{Entry: Entry{Key: key}}
}

// apply serves both live writes and the replay of the journal.
func (s *Embedded) apply(e stored) {
	dir, _ := Split(e.Key)
	if old := s.get(e.Key); old.owner != nil {
		delete(old.owner.ephemeral, e.Key)
	} else if old.Version != Absent {
		s.liveSize -= encodedSize(old.Entry)
	}
	if s.dirs[dir] == nil {
		s.dirs[dir] = map[string]stored{}
	}
	s.dirs[dir][e.Key] = e
	switch {
	case e.Version == Absent:
		delete(s.dirs[dir], e.Key)
	case e.owner != nil:
		e.owner.ephemeral[e.Key] = struct{}{}
	default:
		s.liveSize += encodedSize(e.Entry)
	}
	for c := range s.sessions {
		for _, w := range c.watches {
			if slices.Contains(w.dirs, dir) {
				w.mark(e.Key)
			}
		}
	}
}

func (s *Embedded) end(c *session) {
	if _, open := s.sessions[c]; !open {
		return
	}
	delete(s.sessions, c)
	close(c.done)
	for key := range c.ephemeral {
		s.apply(stored{Entry: Entry{Key: key}})
	}
}

func (s *Embedded) persistent() []Entry {
	var entries []Entry
	for _, dir := range s.dirs {
		for _, e := range dir {
			if e.owner == nil {
				entries = append(entries, e.Entry)
			}
		}
	}
	return sorted(entries)
}

func sorted(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

// session's mutable fields are guarded by store.mu.
type session struct {
	store     *Embedded
	done      chan struct{}
	ephemeral map[string]struct{}
	watches   []*watch
}

func (c *session) Done() <-chan struct{} { return c.done }

func (c *session) Close() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.store.end(c)
}

// locked runs f under the store's lock, if the session is still open.
func (c *session) locked(ctx context.Context, f func(*Embedded) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if _, open := c.store.sessions[c]; !open {
		return ErrExpired
	}
	return f(c.store)
}

func (c *session) Get(ctx context.Context, key string) (entry Entry, err error) {
	err = c.locked(ctx, func(s *Embedded) error {
		entry = s.get(key).Entry
		return nil
	})
	return entry, err
}

func (c *session) List(ctx context.Context, dir string) (entries []Entry, err error) {
	err = c.locked(ctx, func(s *Embedded) error {
		for _, e := range s.dirs[dir] {
			entries = append(entries, e.Entry)
		}
		return nil
	})
	return sorted(entries), err
}

func (c *session) Write(ctx context.Context, epoch Epoch, ops ...Op) error {
	return c.locked(ctx, func(s *Embedded) error {
		if epoch != AnyEpoch && Version(epoch) != s.get(EpochKey).Version {
			return ErrFenced
		}
		results, durable, err := c.plan(ops)
		if err != nil {
			return err
		}
		if len(durable) > 0 {
			if err := s.journal.append(durable); err != nil {
				s.eraseRefusedSoon()
				return fmt.Errorf("write to the cluster store: %w", err)
			}
		}
		for _, e := range results {
			s.apply(e)
		}
		if s.journal.mostlyGarbage(s.liveSize) {
			if err := s.journal.rewrite(s.persistent()); err != nil {
				s.logger.Warn("could not compact the cluster store; the next write tries again", "error", err)
			}
		}
		s.journal.reserve(s.liveSize)
		return nil
	})
}

// plan checks ops and returns the entries that they lead to, and those of them that go to disk.
func (c *session) plan(ops []Op) (results []stored, durable []Entry, err error) {
	seen := make(map[string]bool, len(ops))
	for _, op := range ops {
		if seen[op.Key] {
			return nil, nil, fmt.Errorf("key %s appears twice in one write", op.Key)
		}
		seen[op.Key] = true
		e := c.store.get(op.Key)
		if e.Version != op.Version || (op.Delete || op.Check) && e.Version == Absent {
			return nil, nil, fmt.Errorf("%s: %w", op.Key, ErrConflict)
		}
		if op.Check {
			continue
		}
		if e.Version == Absent && op.Ephemeral {
			e.owner = c
		}
		e.Value, e.Version = slices.Clone(op.Value), e.Version+1
		if op.Delete {
			e.Value, e.Version = nil, Absent
		}
		results = append(results, e)
		if e.owner == nil {
			durable = append(durable, e.Entry)
		}
	}
	return results, durable, nil
}

func (c *session) Watch(ctx context.Context, dirs ...string) (Watch, error) {
	w := &watch{session: c, dirs: dirs, ready: make(chan struct{}, 1), changed: map[string]struct{}{}}
	return w, c.locked(ctx, func(s *Embedded) error {
		c.watches = append(c.watches, w)
		for _, dir := range dirs {
			for key := range s.dirs[dir] {
				w.mark(key)
			}
		}
		return nil
	})
}

type watch struct {
	session *session
	dirs    []string
	ready   chan struct{}
	changed map[string]struct{} // The store's mu guards changed.
}

func (w *watch) mark(key string) {
	w.changed[key] = struct{}{}
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (w *watch) Ready() <-chan struct{} { return w.ready }

func (w *watch) Take(ctx context.Context) (entries []Entry, err error) {
	err = w.session.locked(ctx, func(s *Embedded) error {
		for key := range maps.Keys(w.changed) {
			entries = append(entries, s.get(key).Entry)
		}
		w.changed = map[string]struct{}{} // Clearing the map would keep the buckets of the first, full Take.
		return nil
	})
	return sorted(entries), err
}
