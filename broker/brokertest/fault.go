package brokertest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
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

// newFault must be called straight from the method that the test called. arm
// puts the fault in place, and returns how to take it away.
func (c *Cluster) newFault(call string, limit int, arm func(*Fault) (undo func(), err error)) *Fault {
	c.t.Helper()
	_, file, line, _ := runtime.Caller(2)
	f := &Fault{cluster: c, call: call, place: fmt.Sprintf("%s:%d", filepath.Base(file), line), limit: int64(limit), fills: -1, ended: make(chan struct{})}
	undo, err := arm(f)
	if err != nil {
		c.t.Errorf("brokertest: %s: %v", call, err)
		return f
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f.undo, c.faults = undo, append(c.faults, f)
	return f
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
		err := fmt.Errorf("it has been hit %d times; %s", f.Hits(), f.cluster.traffic())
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

func (c *Cluster) allFaults() []*Fault {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.faults)
}

func (c *Cluster) auditFaults() {
	for _, f := range c.allFaults() {
		if f.Hits() == 0 && !f.optional.Load() && !c.t.Skipped() {
			c.t.Errorf("brokertest: nothing ever hit %s at %s; %s. Wait for the fault, or mark it Optional", f.call, f.place, c.traffic())
		}
	}
}

// FillDisk makes every write to a node's disk fail for lack of space. Its
// producers get KAFKA_STORAGE_ERROR, and as a follower it falls behind. StopNode,
// StartNode and Stop end the fault too.
func (c *Cluster) FillDisk(node int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("FillDisk(%d)", node), 0, func(f *Fault) (func(), error) {
		if err := c.checkNodes(node); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(c.allFaults(), func(other *Fault) bool { return other.fills == node && other.lasts() }) {
			return nil, errors.New("it is full already")
		}
		f.fills = node
		c.disks[node].SetFull(func() { f.hit() })
		return func() { c.disks[node].SetFull(nil) }, nil
	})
}

func (c *Cluster) freeDisk(node int32) {
	for _, f := range c.allFaults() {
		if f.fills == node {
			f.End()
		}
	}
}
