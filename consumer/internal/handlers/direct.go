package handlers

import "time"

const (
	// quickCall is the mean time of a handler, for each record, below which a
	// partition runs one job at a time. Making and ending a task costs a good part of it.
	quickCall = time.Microsecond
	// busyCall takes its place while there are partitions enough to keep every processor
	// busy. A handler that is so quick waits for no I/O, so more jobs at once would gain nothing.
	busyCall = 10 * time.Microsecond
	// paceRecords is how many records that mean is taken over.
	paceRecords = 256
	// stallTime is how long a job that was expected to be quick can hold up the other keys of its partition.
	stallTime = time.Millisecond
	// turnTime is how long one direct job may keep a worker from the other partitions.
	turnTime = 50 * time.Millisecond
)

// pace follows how long handlers take. It begins as not quick.
type pace struct {
	quick   bool
	limit   time.Duration // that made it quick
	records int
	took    time.Duration
}

// Measure notes how long a job took for so many records.
func (s *Scheduler) Measure(records int, took time.Duration) {
	s.keepingUp.handled = true
	s.pace.records += records
	s.pace.took += took
	if s.pace.records < paceRecords {
		return
	}
	mean, limit := s.pace.took/time.Duration(s.pace.records), quickCall
	if mean >= quickCall && mean < busyCall && s.fillsProcessors() {
		limit = busyCall
	}
	s.pace = pace{quick: mean < limit, limit: limit}
}

// fillsProcessors reports whether one job for each partition that has records would use them all.
func (s *Scheduler) fillsProcessors() bool {
	supplied := 0
	for _, p := range s.busy {
		if p.unread > 0 {
			supplied++
		}
		if supplied == min(s.cfg.Processors, s.cfg.Concurrency) {
			return true
		}
	}
	return false
}

// concurrent reports whether the settings let a partition run several jobs.
func (s *Scheduler) concurrent() bool { return s.cfg.Concurrency > 1 && s.cfg.Order != ByPartition }

// serial reports whether a partition runs one job at a time for now.
func (s *Scheduler) serial() bool { return s.pace.quick || !s.concurrent() }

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
