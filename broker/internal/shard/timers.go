package shard

import (
	"container/heap"
	"time"
)

// Timer is a deadline embedded in the thing that it watches. The zero value is stopped.
type Timer struct {
	at    time.Time
	order uint64 // It breaks ties, so that a run can be repeated.
	index int
	fire  func() // It is nil while the timer is stopped.
}

// Timers holds the running timers of a machine, earliest first. It reads no clock.
type Timers struct {
	queue timerQueue
	count uint64
}

// Set starts t anew, to run fire at a time.
func (ts *Timers) Set(t *Timer, at time.Time, fire func()) {
	ts.Stop(t)
	ts.count++
	t.at = at
	t.order = ts.count
	t.fire = fire
	heap.Push(&ts.queue, t)
}

// Stop does nothing to a timer that is not running.
func (ts *Timers) Stop(t *Timer) {
	if t.Running() {
		heap.Remove(&ts.queue, t.index)
		t.fire = nil
	}
}

// Running reports whether t is set, and has not fired.
func (t *Timer) Running() bool { return t.fire != nil }

// Next returns the earliest deadline.
func (ts *Timers) Next() (at time.Time, ok bool) {
	if len(ts.queue) == 0 {
		return time.Time{}, false
	}
	return ts.queue[0].at, true
}

// FireUntil runs the timers that are due at now. What they start anew must lie after now, or make progress.
func (ts *Timers) FireUntil(now time.Time) {
	for len(ts.queue) > 0 && !ts.queue[0].at.After(now) {
		t := ts.queue[0]
		fire := t.fire
		ts.Stop(t)
		fire()
	}
}

type timerQueue []*Timer

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	if q[i].at.Equal(q[j].at) {
		return q[i].order < q[j].order
	}
	return q[i].at.Before(q[j].at)
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *timerQueue) Push(x any) {
	t := x.(*Timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
