package brokertest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// Fault is a fault that lies in wait for traffic. If nothing has hit it when the
// test ends, the test fails, since it did not test what it meant to.
type Fault struct {
	cluster *Cluster
	call    string // This is the call as the test wrote it.
	place   string // This is the file and line of that call.
	limit   int64  // The fault is used up after so many hits, unless that is 0.
	fills   int32  // The fault fills this node's disk, unless it is -1.

	hits     atomic.Int64
	optional atomic.Bool
	ended    chan struct{}
	end      sync.Once
	undo     func()
}

// End takes the fault away, and lets through what it has been holding. A fault
// that is not ended lasts as long as the test. It is safe to call twice.
func (f *Fault) End() {
	f.end.Do(func() {
		if f.undo != nil {
			f.undo()
		}
		close(f.ended)
	})
}

// Hits returns how many requests, replies or writes the fault has met so far.
func (f *Fault) Hits() int { return int(f.hits.Load()) }

// Optional lets the test pass even if nothing hits the fault, as in a random schedule. It returns f.
func (f *Fault) Optional() *Fault {
	f.optional.Store(true)
	return f
}

// Wait returns once the fault has been hit: as often as it was asked to be, or else once.
func (f *Fault) Wait() {
	f.cluster.t.Helper()
	f.cluster.must("waiting for "+f.call, func(context.Context) error {
		over := !f.lasts() || f.undo == nil
		if f.hits.Load() >= max(f.limit, 1) {
			return nil
		}
		err := fmt.Errorf("it has been hit %d times; %s", f.Hits(), f.cluster.hooks.traffic())
		if over {
			return hopeless{err}
		}
		return err
	})
}

func (f *Fault) lasts() bool {
	select {
	case <-f.ended:
		return false
	default:
		return f.limit == 0 || f.hits.Load() < f.limit
	}
}

// hit counts a hit, unless the fault is over.
func (f *Fault) hit() bool {
	for {
		hits := f.hits.Load()
		if !f.lasts() {
			return false
		}
		if f.hits.CompareAndSwap(hits, hits+1) {
			return true
		}
	}
}

// faultList is every fault that a test has injected, ended or not.
type faultList struct {
	mu     sync.Mutex
	faults []*Fault
}

func (l *faultList) add(f *Fault, undo func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.undo = undo
	l.faults = append(l.faults, f)
}

func (l *faultList) all() []*Fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.faults)
}

func (l *faultList) freeDisk(node int32) {
	for _, f := range l.all() {
		if f.fills == node {
			f.End()
		}
	}
}
