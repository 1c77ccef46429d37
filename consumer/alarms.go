package consumer

import (
	"container/heap"
	"slices"
	"time"
)

// alarm is something that Run's loop must do at a time.
type alarm struct {
	at   time.Time
	lane *lane // that it concerns, if any
	ring func()
}

// alarms is a heap, earliest first. It lets one timer serve any number of backoffs.
type alarms []alarm

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].at.Before(a[j].at) }
func (a alarms) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *alarms) Push(x any)        { *a = append(*a, x.(alarm)) }

func (a *alarms) Pop() any {
	last := len(*a) - 1
	popped := (*a)[last]
	(*a)[last], *a = alarm{}, (*a)[:last]
	return popped
}

func (a *alarms) set(at time.Time, l *lane, ring func()) { heap.Push(a, alarm{at, l, ring}) }

// ring runs the alarms that are due.
func (a *alarms) ring(now time.Time) {
	for len(*a) > 0 && !(*a)[0].at.After(now) {
		heap.Pop(a).(alarm).ring()
	}
}

// sweep drops the alarms of lanes that are over, and the records that those keep alive.
func (a *alarms) sweep() {
	*a = slices.DeleteFunc(*a, func(al alarm) bool { return al.lane != nil && al.lane.over })
	heap.Init(a)
}
