package handlers

// A stop, a revocation, a pause and a seek all drain a partition. Nothing starts
// above its highest started record. The gaps below that get gapTime to close,
// for the sake of clients that ignore finished ranges, and then only the running
// handlers are waited for. Where the ranges would not be kept, the drain is
// thorough: it closes the gaps for as long as DrainTimeout allows.

import (
	"context"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
)

const gapTime = time.Second

// drain is the state of a partition that is draining or drained.
type drain struct {
	began time.Time
	// last says that the partition will be removed, and not rewound. Only then are its handlers cancelled in the end.
	last bool
	// whole says that the records above the highest started one are to start too.
	whole bool
	// abandoned is the offsets that DrainTimeout has left to repeat, or to be passed over by a seek.
	abandoned records.Range
}

// Drain begins the end of a partition. News reports it when nothing more is to be waited for.
func (s *Scheduler) Drain(p *Partition) {
	if p.state != reading && p.drain.last {
		return
	}
	s.beginDrain(p)
	p.drain.last = true
	s.Touch(p)
}

func (s *Scheduler) beginDrain(p *Partition) {
	p.state, p.drain = draining, drain{began: s.now}
	s.seal(p)
	if p.inTransaction {
		s.cut()
	}
}

// Expire is Drain with no time to wait.
func (s *Scheduler) Expire(p *Partition) {
	s.Drain(p)
	p.drain.began = s.now.Add(-s.cfg.DrainTimeout)
	s.Touch(p)
}

// Drained reports whether a partition's drain has ended, and whether Drain began it.
func (p *Partition) Drained() (ended, last bool) { return p.state == drained, p.drain.last }

// StopKeepingRanges is for a broker that has refused them.
func (s *Scheduler) StopKeepingRanges() { s.cfg.KeepsRanges = false }

// CloseGaps has a drained partition drain on if its finished ranges turn out not to be kept, and reports whether it does.
func (s *Scheduler) CloseGaps(p *Partition) bool {
	if p.halted || s.overdue(p) || !s.thorough(p) || !p.hasGap() {
		return false
	}
	p.state = draining
	s.Touch(p)
	return true
}

// limit returns the offset from which nothing may start.
func (s *Scheduler) limit(p *Partition) int64 {
	switch {
	case p.state == reading:
		return p.barrier
	case s.overdue(p):
		return 0
	case p.halted, p.drain.whole:
		return p.barrier
	case s.now.Sub(p.drain.began) >= gapTime && !s.thorough(p):
		return 0
	}
	return min(p.barrier, p.started)
}

func (s *Scheduler) overdue(p *Partition) bool { return s.now.Sub(p.drain.began) >= s.cfg.DrainTimeout }

// thorough reports whether a gap that is left would cost something: the records above it would repeat, or a seek would pass over it.
func (s *Scheduler) thorough(p *Partition) bool {
	oldest := p.tasks.first
	if oldest == nil || s.cfg.Shared {
		return false
	}
	if p.Source.SoughtSince(p.version) {
		return true
	}
	// Ranges are checked by their leader epoch, and dropped without one.
	keeps := s.cfg.KeepsRanges && oldest.cursor.Epoch() >= 0
	return !keeps || !ledger.Fits(p.waiting(), p.read-oldest.offset)
}

// hasGap reports whether a record that could still finish lies below one that has.
func (p *Partition) hasGap() bool {
	return p.tasks.first != nil && p.tasks.first.offset < min(p.barrier, p.finished)
}

// mustFinish reports whether the drain is to wait for the oldest task, even through a backoff. It never waits for a record to become due.
func (s *Scheduler) mustFinish(p *Partition) bool {
	if p.halted && !s.cfg.Shared {
		return p.tasks.first != nil && p.tasks.first.offset < p.barrier
	}
	return p.hasGap() && s.thorough(p) && (p.tasks.first.tried || !p.Source.Delayed())
}

func (s *Scheduler) continueDrain(p *Partition) {
	s.due(p, p.drain.began.Add(gapTime))
	overdue := s.due(p, p.drain.began.Add(s.cfg.DrainTimeout))
	expired := overdue && p.drain.last
	handling := len(p.jobs) > 0 || p.inTransaction && s.tx.phase != closed
	if overdue && s.mustFinish(p) || expired && (handling || p.holds.busy()) {
		s.giveUp(p)
	}
	switch {
	case len(p.jobs) > 0, p.inTransaction, s.hasWork(p), !overdue && s.mustFinish(p):
		return
	case !expired && p.holds.busy():
		s.news.Flush = true
	default:
		p.state = drained
		s.news.Drained = append(s.news.Drained, p)
	}
	s.hasNews = true
}

// giveUp notes what a drain has no more time for. In a last drain it lets go of the
// handlers before it cancels them, as one that is cancelled may return nil without having done its work.
func (s *Scheduler) giveUp(p *Partition) {
	if p.drain.abandoned != (records.Range{}) && len(p.jobs) == 0 {
		return
	}
	left := records.Range{From: p.tracker.Oldest().Offset}
	for _, job := range p.jobs {
		left.To = max(left.To, job.tasks[len(job.tasks)-1].offset+1)
	}
	held, isHeld := p.holds.lowest(false)
	if isHeld {
		left.From = min(left.From, held.Offset)
	}
	if p.inTransaction {
		left.From = p.committed.Offset
	}
	if isHeld || p.inTransaction || s.thorough(p) {
		left.To = p.started
	}
	left.To = max(left.To, left.From+1)
	p.drain.abandoned = left
	if !p.drain.last {
		return
	}
	s.dropRecords(p)
	p.cancel()
	if p.inTransaction {
		s.Abort(context.Canceled)
		s.excuse()
	}
}

// DrainWhole is Drain for records that cannot come again, so that those which have not started still do.
func (s *Scheduler) DrainWhole(p *Partition) {
	s.beginDrain(p)
	p.drain.last, p.drain.whole = true, true
	s.Touch(p)
}
