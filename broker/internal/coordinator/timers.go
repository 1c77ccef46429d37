package coordinator

import (
	"container/heap"
	"time"
)

// timer is a deadline embedded in the thing that it watches. The zero value is stopped.
type timer struct {
	at    time.Time
	order uint64 // breaks ties, so that a run can be repeated
	index int
	fire  func() // nil while stopped
}

// timers holds the running timers of a machine, earliest first. It reads no clock.
type timers struct {
	queue timerQueue
	count uint64
}

func (ts *timers) set(t *timer, at time.Time, fire func()) {
	ts.stop(t)
	ts.count++
	t.at, t.order, t.fire = at, ts.count, fire
	heap.Push(&ts.queue, t)
}

func (ts *timers) stop(t *timer) {
	if t.running() {
		heap.Remove(&ts.queue, t.index)
		t.fire = nil
	}
}

func (t *timer) running() bool { return t.fire != nil }

func (ts *timers) next() (at time.Time, ok bool) {
	if len(ts.queue) == 0 {
		return time.Time{}, false
	}
	return ts.queue[0].at, true
}

// fireUntil runs the timers that are due at now. What they start anew must lie after now, or make progress.
func (ts *timers) fireUntil(now time.Time) {
	for len(ts.queue) > 0 && !ts.queue[0].at.After(now) {
		t := ts.queue[0]
		fire := t.fire
		ts.stop(t)
		fire()
	}
}

type timerQueue []*timer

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
	t := x.(*timer)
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
