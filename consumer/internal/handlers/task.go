package handlers

import (
	"hash/maphash"
	"time"
	"unsafe"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
)

const (
	// windowsAhead bounds how many finished records would repeat behind a slow one, where a commit cannot keep them.
	windowsAhead = 16
	// taskBytes is what a task costs beside its record, with its places in a map and a heap.
	taskBytes = int(unsafe.Sizeof(task{})) + 64
)

// task is one record from its admission until it has finished. It is in a job,
// ready, in backoff, or blocked by the task before it in its chain.
type task struct {
	cursor records.Cursor
	chunk  *chunk // that the cursor points into, or nil if the task has a copy
	offset int64
	number int // of its admission
	since  time.Time

	key      uint64
	keyed    bool
	blocked  bool  // an earlier task of its key is unfinished
	follower *task // the next of its key
	job      *Job

	tried bool      // a handler has been given it
	alone bool      // it must not share a job
	due   time.Time // of its first or next try

	previous, next *task
}

func (t *task) Before(other *task) bool { return t.offset < other.offset }

// backoff is a task that waits for its next try, in the order of the time that is due.
type backoff struct{ *task }

func (b backoff) Before(other backoff) bool { return b.due.Before(other.due) }

// taskList is a partition's tasks, in the order of their offsets.
type taskList struct {
	first, last *task
	len         int
}

func (l *taskList) add(t *task) {
	t.previous = l.last
	if l.last == nil {
		l.first = t
	} else {
		l.last.next = t
	}
	l.last = t
	l.len++
}

func (l *taskList) remove(t *task) {
	if t.previous == nil {
		l.first = t.next
	} else {
		t.previous.next = t.next
	}
	if t.next == nil {
		l.last = t.previous
	} else {
		t.next.previous = t.previous
	}
	t.previous, t.next = nil, nil
	l.len--
}

// mayAdmit reports whether the next record of the input may become a task.
func (s *Scheduler) mayAdmit(p *Partition, limit int64) bool {
	waiting := p.waiting()
	switch {
	case p.unread == 0 || p.read >= limit || p.tasks.len >= s.cfg.Window:
		return false
	case p.tasks.len == 0:
		return true
	case s.cfg.Transactional:
		return waiting == 0 // records start in order, so that a transaction never ends with a gap
	case !s.cfg.KeepsRanges && (p.admitted-p.tasks.first.number)/windowsAhead >= s.cfg.Window:
		return false
	case waiting == 0:
		return true
	}
	hasRoom := p.copyBytes < s.Share() || s.copyBytes < s.cfg.Bytes/4
	return hasRoom && (!s.cfg.KeepsRanges || ledger.Fits(waiting+1, p.read-p.tasks.first.offset))
}

// admit makes a task of the next record of the input. It also returns the task before it in its chain, or nil.
func (s *Scheduler) admit(p *Partition) (t, earlier *task) {
	c := p.input[0]
	t = &task{cursor: c.cursor.Single(), chunk: c, offset: p.read, number: p.admitted, since: c.since}
	c.users++
	p.admitted++
	p.tasks.add(t)
	t.alone = t.offset < p.splitUntil
	if p.Source.Delayed() {
		t.alone, t.due = true, p.Source.Due(&t.cursor)
	}
	t.key, t.keyed = s.keyOf(&t.cursor)
	if t.keyed {
		earlier = p.chain(t)
	}
	c.cursor.Advance()
	p.unread--
	p.read++
	s.advance(p)
	return t, earlier
}

// keyOf returns what records have in common if they must not overtake each other.
// Keys whose hashes collide are only kept in order needlessly.
func (s *Scheduler) keyOf(record *records.Cursor) (key uint64, keyed bool) {
	if s.cfg.Order != ByKey {
		return 0, s.cfg.Order == ByPartition
	}
	if key := record.Key(); key != nil {
		return maphash.Bytes(s.seed, key), true
	}
	return 0, s.cfg.Concurrency == 1
}

// chain puts a task behind the last of its key, and returns that one, or nil.
func (p *Partition) chain(t *task) *task {
	if p.lastOf == nil {
		p.lastOf = map[uint64]*task{}
	}
	last := p.lastOf[t.key]
	p.lastOf[t.key] = t
	if last != nil {
		last.follower = t
		t.blocked = true
	}
	return last
}

// enqueue lets a task that is first in its chain start, once its next try is due.
func (s *Scheduler) enqueue(p *Partition, t *task) {
	if failure := p.failures[t.offset]; failure != nil {
		t.tried, t.due = true, failure.due
		t.alone = t.alone || failure.Verdict != Retry
	}
	if s.due(p, t.due) {
		p.ready.push(t)
		return
	}
	s.detach(p, t)
	p.backoffs.push(backoff{t})
	s.retrying[p] = struct{}{}
}

// detach copies a task that has to wait out of its chunk, which it would otherwise keep alive.
func (s *Scheduler) detach(p *Partition, t *task) {
	if t.chunk == nil || s.cfg.Transactional {
		return
	}
	t.cursor = t.cursor.Detach()
	s.release(p, t.chunk)
	t.chunk = nil
	s.chargeCopy(p, t.cursor.Bytes()+taskBytes)
}

func (s *Scheduler) chargeCopy(p *Partition, bytes int) {
	s.charge(p, bytes)
	p.copyBytes += bytes
	s.copyBytes += bytes
}

// finish ends a task of a job, and lets the next of its key start.
func (s *Scheduler) finish(p *Partition, t *task) {
	p.tracker.Finish(t.offset, records.Position{Offset: t.offset + 1, Epoch: t.cursor.Epoch()})
	p.finished = max(p.finished, t.offset+1)
	p.tasks.remove(t)
	p.inJobs--
	if s.cfg.Shared && t.job.Failure.Verdict == Skip {
		p.skipped = append(p.skipped, records.Range{From: t.offset, To: t.offset + 1})
	}
	if !s.cfg.Transactional { // there an abort can bring the record back
		delete(p.failures, t.offset)
	}
	if t.chunk != nil {
		s.release(p, t.chunk)
	} else {
		s.chargeCopy(p, -t.cursor.Bytes()-taskBytes)
	}
	switch next := t.follower; {
	case next != nil:
		next.blocked = false
		if next.job == nil {
			s.enqueue(p, next)
		}
	case t.keyed:
		delete(p.lastOf, t.key)
	}
}

// fail applies the policy to a job of tasks, whose call had so many records. It
// reports false if there is no new verdict, as the job was carrying one out.
func (s *Scheduler) fail(p *Partition, job *Job, err error, records int) (Failure, bool) {
	offset, policy := job.tasks[0].offset, p.Source.Policy(&job.tasks[0].cursor)
	if p.inTransaction {
		p.isolated = true
		s.Abort(err)
		s.excuse()
	}
	defer s.putBack(p, job)
	f := p.failures[offset]
	switch {
	case job.Failure.Verdict == Retry:
		f = s.noteFailure(p, offset, err)
		f.Span = job.Span
		f.Verdict = policy.judge(KindOf(err), f.Attempts, records)
	case KindOf(err) != TooLarge && policy.Keeps:
		f.due = s.now.Add(policy.Backoff(f.Tries))
		f.Tries++
		return Failure{}, false
	case KindOf(err) != TooLarge:
		s.halt(p, offset, err)
		return Failure{}, false
	case f.Verdict == Forward:
		f.Verdict = policy.Then
	default:
		f.Shrunk++
		return Failure{}, false
	}
	switch f.Verdict {
	case Retry:
		f.due = s.now.Add(policy.Backoff(f.Tries - 1))
	case Split:
		for _, t := range job.tasks {
			delete(p.failures, t.offset)
			p.splitUntil = max(p.splitUntil, t.offset+1)
		}
	case Stop:
		s.halt(p, offset, err)
	}
	for _, t := range job.tasks {
		t.alone = t.alone || f.Verdict == Split
		t.due = f.due
		if f.Verdict == Retry {
			s.detach(p, t)
		}
	}
	return *f, true
}

func (s *Scheduler) noteFailure(p *Partition, offset int64, err error) *Failure {
	f := p.failures[offset]
	if f == nil {
		f = &Failure{Offset: offset, Since: s.now}
		if p.failures == nil {
			p.failures = map[int64]*Failure{}
		}
		p.failures[offset] = f
	}
	f.Err, f.due = err, time.Time{}
	f.Tries++
	if KindOf(err) != Outage {
		f.Attempts++
	}
	return f
}

// halt stops a partition at a record. Older ones still finish, so that the commit is exactly up to it.
func (s *Scheduler) halt(p *Partition, offset int64, err error) {
	p.barrier, p.halted = min(p.barrier, offset), true
	s.seal(p)
	s.news.Halts = append(s.news.Halts, Halt{p, offset, err})
	s.hasNews = true
	s.halting = true
}

// holdsChanged takes a record's failure, or the answer to the last that a partition was waiting for.
func (s *Scheduler) holdsChanged(p *Partition, message held, err error) {
	if err != nil && p.state != removed {
		s.halt(p, message.Offset, err)
	}
	s.noteProgress(p)
	s.Touch(p)
}
