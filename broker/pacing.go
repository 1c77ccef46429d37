package broker

import (
	"context"
	"sync"
)

// turn is a mutex that a context can give up on, and that can be held across a wait.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

// take runs f once nobody else has the turn.
func (t turn) take(ctx context.Context, f func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// broadcast wakes everyone who waits for something to happen again.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that the next call to fire closes.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) fire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}
