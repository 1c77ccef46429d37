package handlers

// A record that a handler enqueues under its own context holds its message: until
// the producer has answered it, no commit covers that message or any later one of
// its partition. Later ones still run, so the scheduler knows little of holds.

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/core"
)

// mostCalls is how many contexts the calls of a direct job take turns with.
const mostCalls = 1024

// call is the context of a handler call. Neighbours have different ones, so that one which is
// used after its handler has returned is not taken for that of the message being handled. Only
// if the two are a multiple of mostCalls apart is it, which holds back a commit needlessly.
type call struct{ *Job }

// Call returns the context for the call that begins at an offset.
func (j *Job) Call(offset int64) context.Context { return j.callAt(offset) }

func (j *Job) callAt(offset int64) *call { return &j.calls[int(offset)&(len(j.calls)-1)] }

// makeCalls gives a job its contexts, a power of two of them.
func (j *Job) makeCalls(records int) {
	j.calls = j.oneCall[:]
	if records > 1 {
		j.calls = make([]call, min(1<<bits.Len(uint(records-1)), mostCalls))
	}
	for i := range j.calls {
		j.calls[i].Job = j
	}
}

func (c *call) Value(key any) any {
	if _, ok := key.(core.WorkKey); ok {
		return c
	}
	return c.Context.Value(key)
}

// Hold implements core.Work.
func (c *call) Hold() core.Hold {
	offset := c.Offset()
	if c.returned.Load() || c.callAt(offset) != c {
		return nil
	}
	first := c.Partition.holds.add(held{c.positionOf(offset), c.Started})
	if len(c.More) == 0 {
		return first
	}
	all := allHolds{first}
	for _, other := range c.More {
		all = append(all, other.Partition.holds.add(held{other.first, other.Started}))
	}
	return all
}

// JobOf returns the job whose call a context belongs to, or nil.
func JobOf(ctx context.Context) *Job {
	if c, ok := ctx.Value(core.WorkKey{}).(*call); ok {
		return c.Job
	}
	return nil
}

// allHolds is one record's hold on each partition of a call.
type allHolds []*hold

// Release implements core.Hold.
func (all allHolds) Release(err error) {
	for _, h := range all {
		h.Release(err)
	}
}

// held is a message that is waiting for a record of its handler's.
type held struct {
	records.Position
	since time.Time
}

type hold struct {
	held
	set    *holds
	index  int  // in set.open
	marked bool // a commit is waiting for it
}

var spareHolds = sync.Pool{New: func() any { return new(hold) }}

// holds is the unanswered records of one partition's handlers. It is safe for
// concurrent use, and has a lock of its own as producers call it for each record.
type holds struct {
	// changed is called, outside the lock, when a record fails, and when the last is answered after busy has said so.
	changed func(failed held, err error)

	mu       sync.Mutex
	open     []*hold
	failed   *held // the lowest whose record has failed, which stays unfinished for good
	marked   int
	answered chan struct{} // closed when marked falls to zero
	watched  bool
}

func (s *holds) add(message held) *hold {
	h := spareHolds.Get().(*hold)
	s.mu.Lock()
	defer s.mu.Unlock()
	*h = hold{held: message, set: s, index: len(s.open)}
	s.open = append(s.open, h)
	return h
}

// Release implements core.Hold.
func (h *hold) Release(err error) {
	set, message := h.set, h.held
	tell := set.remove(h, err)
	h.set = nil
	spareHolds.Put(h)
	if tell {
		set.changed(message, err)
	}
}

// remove reports whether the scheduler has to hear of it.
func (s *holds) remove(h *hold, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.open) - 1
	s.open[h.index] = s.open[last]
	s.open[h.index].index = h.index
	s.open[last] = nil
	s.open = s.open[:last]
	if err != nil && (s.failed == nil || h.Offset < s.failed.Offset) {
		s.failed = new(h.held)
	}
	if h.marked {
		s.marked--
		if s.marked == 0 {
			close(s.answered)
		}
	}
	emptied := s.watched && last == 0
	s.watched = s.watched && !emptied
	return emptied || err != nil
}

// busy reports whether any record is unanswered.
func (s *holds) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watched = len(s.open) > 0
	return s.watched
}

// lowest returns the oldest message whose record has failed or is unanswered.
func (s *holds) lowest(onlyMarked bool) (lowest held, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed != nil {
		lowest, ok = *s.failed, true
	}
	for _, h := range s.open {
		if (h.marked || !onlyMarked) && (!ok || h.Offset < lowest.Offset) {
			lowest, ok = h.held, true
		}
	}
	return lowest, ok
}

// Mark is to follow Progress. It notes the records that this depends on, and
// returns a channel that is closed when they have all been answered, or nil if they have.
func (p *Partition) Mark() <-chan struct{} {
	s := &p.holds
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) == 0 {
		return nil
	}
	for _, h := range s.open {
		h.marked = true
	}
	s.marked, s.answered = len(s.open), make(chan struct{})
	return s.answered
}

// Answered returns the part of progress that may be committed: all that lies
// before the first message whose record has failed, or was marked and is still unanswered.
func (p *Partition) Answered(progress ledger.Progress) ledger.Progress {
	if lowest, ok := p.holds.lowest(true); ok {
		return progress.Before(lowest.Position)
	}
	return progress
}
