package replica

import (
	"slices"
	"sync"
)

// Watcher is told that a partition has changed. Wake is called under locks, and must return at once.
type Watcher interface{ Wake() }

// Waiter receives after a partition that it watches has changed. One waiter can watch many partitions.
type Waiter chan struct{}

// NewWaiter returns a waiter that watches nothing yet.
func NewWaiter() Waiter { return make(Waiter, 1) }

// Wake never blocks.
func (w Waiter) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

type waiters struct {
	mu   sync.Mutex
	list []Watcher
}

func (ws *waiters) add(w Watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if !slices.Contains(ws.list, w) {
		ws.list = append(ws.list, w)
	}
}

func (ws *waiters) remove(w Watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if i := slices.Index(ws.list, w); i >= 0 {
		ws.list = slices.Delete(ws.list, i, i+1)
	}
}

func (ws *waiters) wake() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.list {
		w.Wake()
	}
}
