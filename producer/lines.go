package producer

import (
	"container/list"

	"github.com/ottla/ottla/internal/core"
)

// waitingLines holds the calls that wait for room. The producer's lock guards it.
//
// Calls that wait for the same thing stand in one line. More room wakes only the first
// of each line, and a call that leaves wakes the next, so the cost of a record does not
// depend on how many wait. Trouble in one place holds up no line but its own.
type waitingLines struct {
	lines      map[lineKey]*list.List // A line is never empty. Its values are of type *place.
	lastTicket ticket
}

// lineKey says what a call waits for.
type lineKey struct {
	sender  *sender // This is set for a record that must go to one partition with a leader.
	topic   *topic  // This is set for any other.
	failing bool
	paced   bool // The node's pace holds the call back, and not the budget.
}

// ticket says when a call began to wait. A lower one has waited longer, and zero means none.
type ticket uint64

// place is one waiting call.
type place struct {
	ticket  ticket
	woken   chan struct{}
	key     lineKey
	element *list.Element // It is nil outside a line.
}

func (w *waitingLines) newPlace() *place {
	w.lastTicket++
	return &place{ticket: w.lastTicket, woken: make(chan struct{}, 1)}
}

func (w *waitingLines) isEmpty() bool { return len(w.lines) == 0 }

func (w *waitingLines) has(key lineKey) bool { return w.lines[key] != nil }

// join puts a call that has just been refused at the end of a line, unless it is in that line already.
func (w *waitingLines) join(p *place, key lineKey) {
	select {
	case <-p.woken: // The call has seen whatever this was for.
	default:
	}
	if p.element != nil && p.key == key {
		return
	}
	w.leave(p)
	if w.lines == nil {
		w.lines = map[lineKey]*list.List{}
	}
	if w.lines[key] == nil {
		w.lines[key] = list.New()
	}
	p.key, p.element = key, w.lines[key].PushBack(p)
}

func (w *waitingLines) leave(p *place) {
	if p.element == nil {
		return
	}
	line := w.lines[p.key]
	wasFirst := line.Front() == p.element
	line.Remove(p.element)
	p.element = nil
	if line.Len() == 0 {
		delete(w.lines, p.key)
	} else if wasFirst {
		wake(line.Front())
	}
}

// wakeFirst is for when there may be more room.
func (w *waitingLines) wakeFirst() {
	for _, line := range w.lines {
		wake(line.Front())
	}
}

// wakeAll is for a change that can refuse a call, or move it to another line.
func (w *waitingLines) wakeAll() {
	for _, line := range w.lines {
		for e := line.Front(); e != nil; e = e.Next() {
			wake(e)
		}
	}
}

func wake(e *list.Element) { core.Signal(e.Value.(*place).woken) }
