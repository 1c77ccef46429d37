package handlers

import (
	"container/heap"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/telemetry"
)

// Job is the use of one worker. Its worker owns Cursors, Earlier and Span until Done.
type Job struct {
	// Context ends if the partition is lost, its drain times out or its transaction is doomed.
	context.Context
	Partition   *Partition
	Transaction *Transaction // or nil
	Version     uint64       // of the partition's source
	Started     time.Time

	// Cursors hold the job's records, oldest first. A call takes Count of them. Only
	// a direct job of single calls goes on after that, for as long as Advance lets it.
	Cursors []records.Cursor
	Count   int
	// Fresh is how many records of a call no handler has been given before.
	Fresh int
	// Failure is the history of the first record, which has no Tries if it has not failed. Unless
	// its verdict is Retry, the job is to carry that out and not to call the handler. It never changes.
	Failure *Failure
	// Earlier is how many attempts the record has had before it came to this partition. The worker sets it.
	Earlier int
	// More is the jobs of other partitions that share the call, for a batch that spans them.
	More []*Job
	// Span is that of the last call.
	Span telemetry.Span

	// at is the offset of the first record of the call under way. Its bits are
	// inverted in a job of tasks, and by sealing, so that Advance cannot move it.
	at       atomic.Int64
	returned atomic.Bool
	first    records.Position
	chunk    *chunk // in which a direct job began
	calls    []call // the contexts of its calls

	tasks  []*task
	orphan bool

	// A job of one record needs no allocation beside its own.
	oneCursor [1]records.Cursor
	oneTask   [1]*task
	oneCall   [1]call
}

// Offset returns that of the record, or the first of the records, that the job is at.
func (j *Job) Offset() int64 {
	at := j.at.Load()
	return max(at, ^at)
}

func (j *Job) position() records.Position { return j.positionOf(j.Offset()) }

func (j *Job) positionOf(offset int64) records.Position {
	if offset == j.first.Offset {
		return j.first
	}
	return j.chunk.Records.PositionAt(offset)
}

// Advance says that a call for one record has succeeded, and reports whether the
// job goes on with the next of Cursors[0]. It does not unless proceed is set.
func (j *Job) Advance(proceed bool) bool {
	if j.Err() != nil {
		return false // a handler that was cancelled may return nil without having done its work
	}
	cursor := &j.Cursors[0]
	done := cursor.Offset()
	cursor.Advance()
	return proceed && cursor.Len() > 0 && j.at.CompareAndSwap(done, cursor.Offset())
}

func (j *Job) unread() (count int) {
	for i := range j.Cursors {
		count += j.Cursors[i].Len()
	}
	return count
}

// start forms a job of up to size records, of a partition that mayStart, or returns nil if none comes of it.
func (s *Scheduler) start(p *Partition, size int) *Job {
	job := &Job{Context: p.ctx, Partition: p, Version: p.version, Started: s.now, Failure: &noFailure}
	job.Cursors, job.tasks = job.oneCursor[:0], job.oneTask[:0]
	if p.state == reading && p.tasks.len == 0 && len(p.failures) == 0 && s.serial() && !p.Source.Delayed() {
		s.formDirect(p, job, size)
	} else {
		full := s.gather(p, job, size)
		if len(job.tasks) == 0 {
			s.Touch(p)
			return nil
		}
		if !full && s.putBackToFill(p, job) {
			return nil
		}
		s.formFromTasks(p, job)
	}
	if s.cfg.Batch {
		job.makeCalls(1)
	} else {
		job.makeCalls(job.Cursors[0].Len())
	}
	p.jobs = append(p.jobs, job)
	if s.tx != nil {
		s.join(p, job)
	}
	s.Touch(p)
	return job
}

// gather gives a job the oldest tasks that can start, admitting records as it needs
// them. It reports whether the job is full, so that more records would not help.
func (s *Scheduler) gather(p *Partition, job *Job, size int) (full bool) {
	limit, followers := s.limit(p), false
	for !full {
		if len(p.ready) == 0 || p.ready[0].offset >= limit {
			if !s.mayAdmit(p, limit) {
				full = p.unread > 0
				break
			}
			followers = s.admitFor(p, job) || followers
			continue
		}
		t := p.ready[0]
		if t.alone && (len(job.tasks) > 0 || size < s.cfg.Size) || p.inTransaction && p.failures[t.offset] != nil {
			full = true
			break
		}
		job.add(p.ready.pop())
		full = t.alone || len(job.tasks) == size
		// The next of its key may follow it in the same job, and is ready for that job alone.
		if !full && t.follower != nil {
			p.ready.push(t.follower)
			followers = true
		}
	}
	if followers {
		p.ready = slices.DeleteFunc(p.ready, func(t *task) bool { return t.blocked })
		heap.Init(&p.ready)
	}
	return full
}

// admitFor admits a record, and reports whether that is ready for this job alone.
func (s *Scheduler) admitFor(p *Partition, job *Job) (follows bool) {
	switch t, earlier := s.admit(p); {
	case earlier == nil:
		s.enqueue(p, t)
	case earlier.job == job:
		p.ready.push(t)
		return true
	default:
		s.detach(p, t)
	}
	return false
}

func (j *Job) add(t *task) {
	t.job = j
	j.tasks = append(j.tasks, t)
	j.Partition.inJobs++
}

// putBackToFill undoes the gathering of a batch that should wait for more records, and reports whether it did.
func (s *Scheduler) putBackToFill(p *Partition, job *Job) bool {
	if p.state != reading || s.cfg.Span {
		return false
	}
	s.want(p)
	if !s.waitsToFill(p, job.tasks[0].since) {
		return false
	}
	s.putBack(p, job)
	return true
}

// putBack takes the tasks out of a job, unfinished.
func (s *Scheduler) putBack(p *Partition, job *Job) {
	for _, t := range job.tasks {
		t.job = nil
		p.inJobs--
		if !t.blocked {
			s.enqueue(p, t)
		}
	}
}

func (s *Scheduler) formFromTasks(p *Partition, job *Job) {
	job.Count = len(job.tasks)
	job.Cursors = slices.Grow(job.Cursors, job.Count)
	for _, t := range job.tasks {
		job.Cursors = append(job.Cursors, t.cursor)
		if !t.tried {
			t.tried = true
			job.Fresh++
		}
	}
	job.first = job.Cursors[0].Position()
	job.at.Store(^job.first.Offset)
	if failure := p.failures[job.first.Offset]; failure != nil {
		job.Failure = new(*failure)
	}
	p.started = max(p.started, job.tasks[job.Count-1].offset+1)
}

// Done ends a job, with those that share its call. If it has failed, Done returns what the policy makes of that.
func (s *Scheduler) Done(job *Job, err error) (failure Failure, failed bool) {
	records, cancelled := job.Count, job.Err() != nil
	for _, other := range job.More {
		records += other.Count
		cancelled = cancelled || other.Err() != nil
	}
	for _, other := range job.More {
		s.end(other, err, records, cancelled)
	}
	return s.end(job, err, records, cancelled)
}

// end is Done for one partition's job. The other two arguments are about its whole call.
func (s *Scheduler) end(job *Job, err error, records int, cancelled bool) (failure Failure, failed bool) {
	p := job.Partition
	if job.orphan {
		s.orphans = without(s.orphans, job)
		s.hasNews = true // its worker is free for a transaction
		return Failure{}, false
	}
	if p.direct == job && err == nil && !cancelled {
		s.finishDirect(p, job)
	} else if p.direct == job {
		s.seal(p)
	}
	p.jobs = without(p.jobs, job)
	if job.Transaction != nil {
		job.Transaction.running--
	}
	switch {
	case err != nil && KindOf(err) == Interrupted:
		s.abandon(p, job, err)
		s.excuse()
	case err != nil && (!cancelled || KindOf(err) == TooLarge): // a transaction is doomed by the very refusal
		failure, failed = s.fail(p, job, err, records)
	case job.Err() != nil:
		s.abandon(p, job, context.Cause(job))
	case cancelled: // for another partition's sake
		s.putBack(p, job)
	default:
		for _, t := range job.tasks {
			s.finish(p, t)
		}
	}
	s.hasNews = s.hasNews || p.reserved
	if p.unread == 0 || err != nil {
		s.noteProgress(p)
	}
	s.Touch(p)
	return failure, failed
}

// abandon ends a job that says nothing about its records. Nothing newer starts, until an abort has put them back.
func (s *Scheduler) abandon(p *Partition, job *Job, cause error) {
	s.putBack(p, job)
	if p.inTransaction {
		s.Abort(cause)
	} else {
		p.barrier = min(p.barrier, job.tasks[0].offset)
	}
}

func without(jobs []*Job, job *Job) []*Job {
	i := slices.Index(jobs, job)
	return slices.Delete(jobs, i, i+1)
}

// Orphans returns the jobs that outlive their partition or its drain, and still take a worker.
func (s *Scheduler) Orphans() []*Job { return s.orphans }

// Jobs returns the jobs that are running.
func (p *Partition) Jobs() []*Job { return p.jobs }

func (s *Scheduler) formDirect(p *Partition, job *Job, size int) {
	job.Count = min(size, p.unread)
	job.Fresh = job.Count
	for covered := 0; covered < job.Count; {
		cursor := p.input[len(job.Cursors)].cursor
		job.Cursors = append(job.Cursors, cursor)
		covered += cursor.Len()
	}
	job.chunk, job.first = p.input[0], job.Cursors[0].Position()
	job.at.Store(job.first.Offset)
	p.direct = job
}

// finishDirect moves the input to where the job's cursors have got.
func (s *Scheduler) finishDirect(p *Partition, job *Job) {
	for i, cursor := range job.Cursors {
		p.unread -= p.input[i].cursor.Len() - cursor.Len()
		p.input[i].cursor = cursor
	}
	p.direct = nil
	s.advance(p)
	p.started, p.finished = p.read, p.read
}

// seal turns a partition's direct job, if it has one, into a job of the records of the call under way.
func (s *Scheduler) seal(p *Partition) {
	job := p.direct
	if job == nil {
		return
	}
	at := job.at.Load()
	for !job.at.CompareAndSwap(at, ^at) {
		at = job.at.Load()
	}
	cursor := &p.input[0].cursor
	before := cursor.Len()
	cursor.SkipTo(at)
	p.unread -= before - cursor.Len()
	p.direct = nil
	s.advance(p)
	for range job.Count {
		t, _ := s.admit(p)
		t.tried = true
		job.add(t)
		p.started = t.offset + 1
	}
}

// watch keeps a job from holding up more than its own keys for long, where it is its partition's only one.
func (s *Scheduler) watch(p *Partition) {
	var job *Job
	switch {
	case p.direct != nil && p.unread > p.direct.Count:
		job = p.direct
	case p.direct == nil && len(p.jobs) > 0 && s.pace.quick && s.concurrent() && s.hasWork(p):
		job = p.jobs[len(p.jobs)-1]
	default:
		return
	}
	if s.concurrent() && s.stalled(p, job) {
		s.pace = pace{}
		s.seal(p)
	} else if !s.cfg.Batch && s.due(p, job.Started.Add(turnTime)) {
		s.seal(p)
	}
}

// stalled reports whether a job has fallen well behind the pace of a quick handler, and otherwise arranges another look.
func (s *Scheduler) stalled(p *Partition, job *Job) bool {
	records := min(job.Offset()-job.first.Offset, int64(p.unread)) + int64(job.Count)
	if s.now.Sub(job.Started) >= stallTime+2*time.Duration(records)*s.pace.limit {
		return true
	}
	// The looks at all partitions fall on the same ticks, so that they share the timer's wake-ups.
	tick := s.now.Sub(s.began).Truncate(stallTime) + stallTime
	return s.due(p, s.began.Add(tick))
}
