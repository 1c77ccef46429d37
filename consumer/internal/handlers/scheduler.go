// Package handlers decides which records are handled when: their order, the
// failure policy, the memory that they hold and the stop. The Scheduler has no
// goroutines, I/O or clock. The Engine adds a lock, a timer and the workers.
//
// A record comes in a chunk, waits in its partition's input, and leaves in a job.
// There are two kinds of job:
//
//   - A job of tasks. A record is admitted as a task only when a worker is free
//     and no older task can start. Tasks of one key form a chain, of which only
//     the first can start. A task that has to wait is copied out of its chunk.
//   - A direct job, which takes records straight from the input, with no task and no
//     look at their keys. It is for a partition that has no task and runs one job
//     at a time: because the settings say so, or because the handler is so quick
//     that sharing its records out would cost more than handling them. A direct job
//     that fails, stalls or has to stop is sealed: the call that it is in becomes
//     a job of tasks, and other workers can take the records after it.
//
// A share group has no positions. A broker hands out runs of records, each under a lock of its
// own, in any order and perhaps again. So each run is a Partition here, which is fed once and
// removed when it has finished or its lock is lost. Its owner acknowledges what Look reports.
//
// Invariants:
//   - Records of one key start in the order of their offsets, and never while an
//     earlier one of that key is unfinished outside their job.
//   - A partition's tracker has finished exactly the offsets below read that are
//     not those of a task.
//   - A partition has no task while it has a direct job.
//   - Scheduler.bytes is the memory of every chunk and copy that is still needed.
package handlers

import (
	"context"
	"hash/maphash"
	"math"
	"slices"
	"time"
)

// DefaultWindow is how many tasks a partition may have, unless the user says otherwise.
const DefaultWindow = 2048

// Order says which records of a partition must not overtake each other.
type Order int8

// The orders mean what those of package consumer do.
const (
	ByKey Order = iota
	ByPartition
	Unordered
)

// Config is a Scheduler's settings, with every default already applied.
type Config struct {
	Concurrency int
	Processors  int // that goroutines run on
	Order       Order
	Window      int
	// Batch makes a job one call for up to Size records, which waits for Wait to
	// fill. Otherwise Size is 1, and a direct job is a call for each of its records.
	Batch bool
	Size  int
	Wait  time.Duration
	// Span lets a batch have jobs of several partitions. They then do not
	// wait to fill by themselves: the line of them waits as a whole.
	Span bool
	// Bytes bounds the memory of records, but for one chunk.
	Bytes int
	// DrainTimeout is when a drain gives up.
	DrainTimeout time.Duration
	// KeepsRanges says that records which finish above an unfinished one are remembered by a commit.
	KeepsRanges bool
	// Transactional lets jobs start only inside a Transaction.
	Transactional bool
	// Shared is for a share group, in which each partition is one run of acquired records.
	Shared bool
	// Stopping reports that a stop has been asked for, before the partitions are told to drain.
	Stopping func() bool
}

// News is what the owner of a Scheduler has to act on.
type News struct {
	// Wants are the partitions that need a chunk. Each must be fed, or found Dry.
	Wants []*Partition
	// Drained are those whose drain has ended.
	Drained []*Partition
	// Progressed are those, in a share group, that have become worth a look.
	Progressed []*Partition
	// Halts are the failures that must stop everything.
	Halts []Halt
	// Flush says that a drain waits only for records that handlers have enqueued.
	Flush bool
}

// Scheduler is the state of all partitions. It is not safe for concurrent use.
type Scheduler struct {
	cfg   Config
	seed  maphash.Seed
	began time.Time
	now   time.Time

	partitions int
	busy       []*Partition            // includes those that hold memory or rest
	runnable   []*Partition            // those that may have a job to start, in turn
	retrying   map[*Partition]struct{} // includes those that have a task in backoff
	alarms     minHeap[alarm]
	orphans    []*Job // jobs that are still running after their partition has let go of them
	pace       pace
	keepingUp  keepingUp
	handled    Handled // It is what has been measured since TakeHandled.
	halting    bool    // a Halt has been reported, so the owner is about to drain every partition

	bytes     int
	copyBytes int // the part of bytes that is in tasks' own copies
	wanting   int // how many partitions have a supply that is pending

	tx       *Transaction // the one under way, or nil
	deferred []*Partition // runnable ones that it has no place for

	news    News
	hasNews bool
}

// alarm is a time at which a partition needs a look.
type alarm struct {
	at        time.Time
	partition *Partition
}

func (a alarm) Before(b alarm) bool { return a.at.Before(b.at) }

// NewScheduler returns a scheduler with no partitions.
func NewScheduler(cfg Config, now time.Time) *Scheduler {
	if cfg.Order == ByPartition {
		cfg.Window = cfg.Size // no record beyond that could start
	}
	return &Scheduler{
		cfg: cfg, seed: maphash.MakeSeed(), began: now, now: now,
		retrying: map[*Partition]struct{}{},
	}
}

// Add begins a partition, whose handlers get a context under ctx. It wants a chunk from the start.
func (s *Scheduler) Add(ctx context.Context, source Source) *Partition {
	p := &Partition{Source: source, barrier: math.MaxInt64}
	p.ctx, p.cancel = context.WithCancel(ctx)
	s.partitions++
	s.Touch(p)
	return p
}

// Remove ends a partition at once. Its handlers are cancelled, for the given
// cause if they are in a transaction, and keep their workers until they return.
func (s *Scheduler) Remove(p *Partition, cause error) {
	if p.inTransaction {
		s.Abort(cause)
	}
	s.dropRecords(p)
	s.setSupply(p, stocked)
	p.state = removed
	p.cancel()
	s.partitions--
}

// Tick tells the scheduler the time, and does what has become due.
func (s *Scheduler) Tick(now time.Time) {
	if now.After(s.now) {
		s.now = now
	}
	for len(s.alarms) > 0 && !s.alarms[0].at.After(s.now) {
		due := s.alarms.pop()
		if p := due.partition; due.at.Equal(p.alarmAt) {
			p.alarmAt = time.Time{}
			s.Touch(p)
		}
	}
}

// NextAlarm returns when Tick must be called at the latest, or zero.
func (s *Scheduler) NextAlarm() time.Time {
	if len(s.alarms) == 0 {
		return time.Time{}
	}
	return s.alarms[0].at
}

// due reports whether a time has come, and otherwise arranges a look at the partition then.
func (s *Scheduler) due(p *Partition, at time.Time) bool {
	if !at.After(s.now) {
		return true
	}
	if p.alarmAt.IsZero() || at.Before(p.alarmAt) {
		p.alarmAt = at
		s.alarms.push(alarm{at, p})
	}
	return false
}

// TakeNews returns what has happened since the last call.
func (s *Scheduler) TakeNews() News {
	news := s.news
	s.news, s.hasNews = News{}, false
	for _, p := range news.Wants {
		if p.supply == wanted {
			p.supply = asked
		}
	}
	return news
}

// Busy returns the partitions that hold records, or have had to give them back. No other changes by itself.
func (s *Scheduler) Busy() []*Partition {
	s.busy = slices.DeleteFunc(s.busy, func(p *Partition) bool {
		p.listedBusy = p.state != removed && (p.bytes > 0 || !p.restUntil.IsZero())
		return !p.listedBusy
	})
	return s.busy
}

// TouchAll is Touch for every partition that is busy.
func (s *Scheduler) TouchAll() {
	for _, p := range s.Busy() {
		s.Touch(p)
	}
}

// Touch does whatever a change to a partition, to its source or to the time calls for.
func (s *Scheduler) Touch(p *Partition) {
	if p.state == reading && p.outdated() {
		s.beginDrain(p)
	}
	if p.state >= drained {
		return
	}
	for len(p.backoffs) > 0 && s.due(p, p.backoffs[0].due) {
		p.ready.push(p.backoffs.pop().task)
	}
	if p.inTransaction && s.due(p, s.tx.cutAt) {
		s.cut()
	}
	s.watch(p)
	if p.state == draining {
		s.continueDrain(p)
	} else {
		s.want(p)
	}
	if !p.inLine && s.mayStart(p) {
		p.inLine = true
		s.runnable = append(s.runnable, p)
		s.hasNews = s.hasNews || s.cfg.Transactional && s.tx == nil // it is the owner that begins a transaction
	}
}

// Next returns a job for a free worker, or nil. The partitions take turns.
func (s *Scheduler) Next() *Job {
	for s.hasRunnable() {
		if job := s.startNext(s.cfg.Size); job != nil {
			s.extend(job)
			return job
		}
	}
	return nil
}

// startNext gives the first partition in line its turn, for up to size records.
func (s *Scheduler) startNext(size int) *Job {
	p := s.runnable[0]
	s.runnable[0] = nil
	s.runnable = s.runnable[1:]
	if s.tx != nil && !s.tx.admits(p) {
		s.deferred = append(s.deferred, p)
		return nil
	}
	p.inLine = false
	switch {
	case p.Source.Lost(), p.state == reading && (s.halting || s.cfg.Stopping()): // its owner is about to remove or drain it
	case p.state == reading && p.outdated():
		s.Touch(p)
	case s.mayStart(p):
		return s.start(p, size)
	}
	return nil
}

func (s *Scheduler) hasRunnable() bool {
	switch {
	case len(s.runnable) == 0:
		return false
	case s.cfg.Transactional:
		return s.tx != nil && s.tx.phase == open
	}
	return !s.cfg.Span || s.spanIsDue()
}

// mayStart reports whether a job of the partition is worth trying to form.
func (s *Scheduler) mayStart(p *Partition) bool {
	if p.state >= drained || p.reserved || p.direct != nil || len(p.jobs) > 0 && s.serial() || !s.hasWork(p) {
		return false
	}
	switch {
	case !s.cfg.Batch || s.cfg.Span || p.waiting()+p.unread >= s.cfg.Size:
		return true
	case len(p.ready) > 0:
		return p.ready[0].alone || !s.waitsToFill(p, p.ready[0].since)
	}
	return !s.waitsToFill(p, p.input[0].since)
}

// hasWork reports whether the partition has a task that can start, or a record that can become one.
func (s *Scheduler) hasWork(p *Partition) bool {
	limit := s.limit(p)
	return len(p.ready) > 0 && p.ready[0].offset < limit || s.mayAdmit(p, limit)
}

// waitsToFill reports whether a batch that is not full, and whose oldest record came then, should wait for more.
func (s *Scheduler) waitsToFill(p *Partition, since time.Time) bool {
	switch {
	case p.state != reading:
		return false
	case p.supply.pending():
		return true // records that are already fetched always fill it first
	}
	return p.supply == dry && !s.Full() && !s.due(p, since.Add(s.cfg.Wait))
}

// Reserve keeps new jobs of a partition from starting until Release, and reports whether none
// is running. One whose handlers were cancelled never says so, as nobody knows what those did.
func (s *Scheduler) Reserve(p *Partition) (idle bool) {
	p.reserved = true
	s.seal(p)
	return len(p.jobs) == 0 && p.ctx.Err() == nil
}

// Release undoes Reserve.
func (s *Scheduler) Release(p *Partition) {
	if p.reserved {
		p.reserved = false
		s.Touch(p)
	}
}

// spanIsDue reports whether the partitions in line should have a call now, and otherwise arranges a look in time.
func (s *Scheduler) spanIsDue() bool {
	var first *Partition
	var oldest time.Time
	records := 0
	for _, p := range s.runnable {
		var since time.Time
		switch {
		case p.state != reading || !s.hasWork(p), len(p.ready) > 0 && p.ready[0].alone:
			return true
		case len(p.ready) > 0:
			since = p.ready[0].since
		default:
			since = p.input[0].since
		}
		records += p.waiting() + p.unread
		if records >= s.cfg.Size {
			return true
		}
		if first == nil || since.Before(oldest) {
			first, oldest = p, since
		}
	}
	// Records that are already fetched always fill it first.
	return s.wanting == 0 && (s.Full() || s.due(first, oldest.Add(s.cfg.Wait)))
}

// extend fills a job's call with jobs of the other partitions in line.
func (s *Scheduler) extend(job *Job) {
	if !s.cfg.Span || len(job.tasks) > 0 && job.tasks[0].alone {
		return
	}
	room := s.cfg.Size - job.Count
	for turns := len(s.runnable); turns > 0 && room > 0; turns-- {
		if other := s.startNext(room); other != nil {
			job.More = append(job.More, other)
			room -= other.Count
		}
	}
}

// concurrent reports whether the settings let a partition run several jobs.
func (s *Scheduler) concurrent() bool { return s.cfg.Concurrency > 1 && s.cfg.Order != ByPartition }

// serial reports whether a partition runs one job at a time for now.
func (s *Scheduler) serial() bool { return s.pace.quick || !s.concurrent() }

// Measure notes how long a job took for so many records.
func (s *Scheduler) Measure(records int, took time.Duration) {
	s.keepingUp.handled = true
	s.handled.Records += records
	s.handled.Took += took
	s.pace.add(records, took, s.fillsProcessors)
}

// TakeHandled returns what has been handled since the last call.
func (s *Scheduler) TakeHandled() Handled {
	handled := s.handled
	s.handled = Handled{}
	return handled
}

// noteProgress is not called for each record, but only when a partition has nothing left to start or has a failure.
func (s *Scheduler) noteProgress(p *Partition) {
	progressed := s.news.Progressed
	if s.cfg.Shared && (len(progressed) == 0 || progressed[len(progressed)-1] != p) {
		s.news.Progressed = append(progressed, p)
		s.hasNews = true
	}
}
