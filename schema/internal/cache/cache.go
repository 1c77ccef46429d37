// Package cache keeps what was fetched from a registry. It is read for every
// record and written a few times in a program's life, so readers take no lock
// and a writer replaces the whole map.
package cache

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// A cache holds at most this many items, whose sizes add up to at most this much.
const (
	MaxItems = 1000
	MaxSize  = 64 << 20
)

// Item is a value to keep.
type Item[V any] struct {
	Value V
	Size  int
	// Lifetime, unless zero, is how long the value is kept.
	Lifetime time.Duration
}

// Cache is a bounded map whose values are each loaded once. Its zero value is empty.
type Cache[K comparable, V any] struct {
	entries atomic.Pointer[map[K]*entry[V]]

	mu      sync.Mutex
	loading map[K]*flight[V]
}

type entry[V any] struct {
	Item[V]
	stored time.Time
	// used says that the entry was read since eviction last passed over it.
	used atomic.Bool
}

// flight is one call of a load function. Its results are set before done is closed.
type flight[V any] struct {
	done  chan struct{}
	value V
	err   error
}

// errAbandoned tells waiters that a load ended for a reason of its caller's own.
var errAbandoned = errors.New("abandoned")

// Get returns a value that is in the cache.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	entries := c.entries.Load()
	if entries == nil {
		return value, false
	}
	e := (*entries)[key]
	if e == nil || e.Lifetime != 0 && time.Since(e.stored) >= e.Lifetime {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.Value, true
}

// Load returns a key's value, and calls load if it has none. Callers that come
// meanwhile share that call's result, unless its context ended. An error is not kept.
func (c *Cache[K, V]) Load(ctx context.Context, key K, load func() (Item[V], error)) (V, error) {
	for {
		c.mu.Lock()
		value, ok := c.Get(key)
		f := c.loading[key]
		switch {
		case ok:
			c.mu.Unlock()
			return value, nil
		case f == nil:
			f = &flight[V]{done: make(chan struct{}), err: errAbandoned}
			if c.loading == nil {
				c.loading = map[K]*flight[V]{}
			}
			c.loading[key] = f
			c.mu.Unlock()
			return c.lead(ctx, key, f, load)
		}
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return value, ctx.Err()
		case <-f.done:
		}
		if !errors.Is(f.err, errAbandoned) {
			return f.value, f.err
		}
	}
}

func (c *Cache[K, V]) lead(ctx context.Context, key K, f *flight[V], load func() (Item[V], error)) (V, error) {
	defer func() {
		c.mu.Lock()
		delete(c.loading, key)
		c.mu.Unlock()
		close(f.done)
	}()
	item, err := load()
	if err == nil {
		c.store(key, item)
	}
	if err == nil || ctx.Err() == nil {
		f.value, f.err = item.Value, err
	}
	return item.Value, err
}

func (c *Cache[K, V]) store(key K, item Item[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := map[K]*entry[V]{}
	if old := c.entries.Load(); old != nil {
		entries = maps.Clone(*old)
	}
	delete(entries, key)
	size := item.Size
	for _, e := range entries {
		size += e.Size
	}
	full := func() bool { return len(entries) >= MaxItems || size > MaxSize }
	// The first pass spares what is in use, so a flood of unknown ids displaces only itself.
	for pass := 0; pass < 2 && full(); pass++ {
		for k, e := range entries {
			if full() && (pass > 0 || !e.used.Swap(false)) {
				delete(entries, k)
				size -= e.Size
			}
		}
	}
	entries[key] = &entry[V]{Item: item, stored: time.Now()}
	c.entries.Store(&entries)
}
