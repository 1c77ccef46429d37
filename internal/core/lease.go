package core

import (
	"sync"
	"time"

	"github.com/ottla/ottla/metadata"
)

// Lease keeps a changing set of topics in the snapshot. It never creates one.
type Lease struct {
	meta *metadata.Metadata

	mu     sync.Mutex // It guards the fields below.
	topics []string
	all    bool
	closed bool
}

// NewLease returns a lease on no topics.
func (c *Client) NewLease() *Lease { return &Lease{meta: c.meta} }

// Set replaces the topics. Those that are new to the client are fetched at once.
func (l *Lease) Set(topics []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(topics)
}

func (l *Lease) set(topics []string) {
	if l.closed {
		return
	}
	l.meta.Hold(topics...)
	l.meta.Release(time.Now(), l.topics...)
	l.topics = append(l.topics[:0], topics...)
}

// SetAllTopics says whether the snapshot must list every topic, as a pattern needs.
func (l *Lease) SetAllTopics(all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAll(all)
}

func (l *Lease) setAll(all bool) {
	switch {
	case l.closed || all == l.all:
		return
	case all:
		l.meta.HoldAll()
	default:
		l.meta.ReleaseAll()
	}
	l.all = all
}

// Close lets go of everything.
func (l *Lease) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(nil)
	l.setAll(false)
	l.closed = true
}
