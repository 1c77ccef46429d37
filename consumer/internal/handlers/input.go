package handlers

// The budget keeps stuck partitions from stopping healthy ones in three ways. A
// partition takes another chunk only while it holds less than is free. Copies of
// waiting records get a half of the budget: a quarter that is shared out equally,
// and a quarter for whoever comes first. And when memory runs short all the same,
// a partition that only waits for retries gives all of its records back.

import (
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

const (
	// leastRest is how long a partition that was evicted stays away, so that an outage does not become a flood of fetches.
	leastRest = time.Second
	// keepUpTime is how long a chunk may be expected to share its reply's memory. The
	// fetcher stops counting a reply that it evicts, so this is well short of that.
	keepUpTime = 100 * time.Millisecond
)

// keepingUp is the last answer of Scheduler.KeepsUp.
type keepingUp struct {
	is      bool
	at      time.Time
	handled bool // a job has succeeded since
}

// supply is where a partition's next chunk stands.
type supply int8

const (
	stocked supply = iota // none has been asked for
	wanted                // News asks for one
	asked                 // the owner has had that news, and is looking
	dry                   // there was none, and the owner will bring it when there is
	atBreak               // what comes next does not follow these records, and waits until they are done with
)

func (s supply) pending() bool { return s == wanted || s == asked }

// Chunk is the next records of a partition. It may have none, and only move the position.
type Chunk struct {
	Records records.Cursor
	// Finished is the ranges that are left out from here on, as an earlier owner finished them.
	Finished  records.Finished
	Topic     metadata.TopicID
	Version   uint64
	FetchedAt time.Time
	// Moved says that the chunk does not follow the last. The partition must be Idle.
	Moved bool
}

// chunk is a Chunk while any of its records is needed.
type chunk struct {
	Chunk
	cursor records.Cursor // the records that are still in the input
	since  time.Time
	users  int // the input, the tasks that have no copy, and Partition.kept
}

// Feed gives a partition a chunk.
func (s *Scheduler) Feed(p *Partition, c Chunk) {
	if p.drain.last { // its input may have been dropped, and then this would not follow what is left
		p.fed = c.Records.End().Offset
		s.setSupply(p, stocked)
		return
	}
	if !p.hasRecords() {
		p.version = c.Version
	}
	if c.Moved || !p.begun {
		s.dropRecords(p)
		p.moveTo(c.Records.Position())
		p.failures, p.splitUntil = nil, 0
	}
	p.topic = c.Topic
	s.setSupply(p, stocked)
	s.addChunk(p, &chunk{Chunk: c, cursor: c.Records, since: s.now})
	s.Touch(p)
}

func (p *Partition) moveTo(at records.Position) {
	p.begun, p.tracker = true, ledger.NewTracker(at)
	p.read, p.fed = at.Offset, at.Offset
	p.started, p.finished = at.Offset, at.Offset
}

func (s *Scheduler) addChunk(p *Partition, c *chunk) {
	if !p.listedBusy {
		p.listedBusy = true
		s.busy = append(s.busy, p)
	}
	c.users = 1
	s.charge(p, c.Records.Bytes())
	p.input = append(p.input, c)
	p.unread += c.cursor.Len()
	p.fed = c.Records.End().Offset
	if s.cfg.Transactional {
		c.users++
		p.kept = append(p.kept, c)
	}
	s.advance(p)
	s.dropCommitted(p)
}

// advance counts every offset before the next record of the input as finished.
// Those that no job has handled are markers, gaps, or finished by an earlier owner.
func (s *Scheduler) advance(p *Partition) {
	for len(p.input) > 0 {
		c := p.input[0]
		next := c.cursor.Position()
		p.tracker.Finish(p.read, next)
		p.read, p.inherited = next.Offset, c.Finished
		if c.cursor.Len() > 0 {
			return
		}
		p.input[0] = nil
		p.input = p.input[1:]
		s.release(p, c)
	}
}

func (s *Scheduler) charge(p *Partition, bytes int) {
	// The owner takes no chunk while the budget is full, and nothing else tells it of room.
	if s.Full() && s.bytes+bytes < s.cfg.Bytes {
		s.hasNews = true
	}
	p.bytes += bytes
	s.bytes += bytes
}

func (s *Scheduler) release(p *Partition, c *chunk) {
	c.users--
	if c.users == 0 {
		s.charge(p, -c.Records.Bytes())
	}
}

// dropRecords forgets a partition's input, tasks and jobs, and keeps what it has finished.
func (s *Scheduler) dropRecords(p *Partition) {
	s.seal(p)
	for _, job := range p.jobs {
		job.orphan = true
		s.orphans = append(s.orphans, job)
	}
	if p.inTransaction {
		s.tx.running -= len(p.jobs)
	}
	s.charge(p, -p.bytes)
	s.copyBytes -= p.copyBytes
	p.copyBytes, p.unread = 0, 0
	p.input, p.kept = nil, nil
	p.tasks, p.lastOf = taskList{}, nil
	p.ready, p.backoffs = nil, nil
	p.jobs, p.inJobs = nil, 0
	delete(s.retrying, p)
}

// Full reports that there is no room for another chunk.
func (s *Scheduler) Full() bool { return s.bytes >= s.cfg.Bytes }

// Share returns the memory that each partition can count on, for a chunk and again for copies.
func (s *Scheduler) Share() int { return s.cfg.Bytes / 4 / max(s.partitions, 1) }

// want asks for a partition's next chunk, if it needs one and may have it.
func (s *Scheduler) want(p *Partition) {
	spare := p.unread
	if p.direct != nil {
		spare -= p.direct.Count
	}
	switch {
	case p.supply.pending(), p.supply == dry, p.supply == atBreak && !p.idle():
	case spare >= s.cfg.Size, p.bytes > 0 && p.bytes >= s.cfg.Bytes-s.bytes && p.hasRecords():
	case s.rested(p):
		p.restUntil = time.Time{}
		s.setSupply(p, wanted)
		s.news.Wants = append(s.news.Wants, p)
		s.hasNews = true
	}
}

// rested reports whether a partition that was evicted may come back: its oldest record is due, it has been sought, or memory is free again.
func (s *Scheduler) rested(p *Partition) bool {
	if p.restUntil.IsZero() || p.Source.Version() != p.version {
		return true
	}
	return s.due(p, p.evictedAt.Add(leastRest)) && (s.due(p, p.restUntil) || s.bytes < s.cfg.Bytes/4)
}

func (s *Scheduler) setSupply(p *Partition, to supply) {
	if p.supply.pending() {
		s.wanting--
	}
	if to.pending() {
		s.wanting++
	}
	p.supply = to
}

// Dry says that those of the Wants of the last News that have not been fed have no chunk for now.
func (s *Scheduler) Dry(wants []*Partition) {
	for _, p := range wants {
		if p.supply == asked {
			s.setSupply(p, dry)
			s.Touch(p)
		}
	}
}

// KeepsUp reports that handlers are getting through chunks within moments, so that a chunk may share its reply's memory.
func (s *Scheduler) KeepsUp() bool {
	if s.now.Sub(s.keepingUp.at) < keepUpTime/4 {
		return s.keepingUp.is
	}
	is := s.keepingUp.handled
	for _, p := range s.Busy() {
		_, since := p.oldest()
		is = is && (since.IsZero() || p.Source.Delayed() || s.now.Sub(since) < keepUpTime)
	}
	s.keepingUp = keepingUp{is: is, at: s.now}
	return is
}

// Idle reports whether a partition is done with all that it has been fed. If
// not, it takes no chunk until it is, and then asks again.
func (s *Scheduler) Idle(p *Partition) bool {
	if p.idle() {
		return true
	}
	s.setSupply(p, atBreak)
	s.Touch(p)
	return false
}

func (p *Partition) idle() bool { return p.state == reading && !p.hasRecords() && !p.holds.busy() }

// Rewind empties a partition that has no job, and has it read again from its oldest unfinished record.
func (s *Scheduler) Rewind(p *Partition) Rewound {
	progress, begun := p.Progress()
	back := p.rewoundTo(progress)
	s.dropRecords(p)
	if begun {
		p.moveTo(progress.Position)
		p.inherited = progress.Finished
	}
	p.drain = drain{}
	p.state = reading
	s.setSupply(p, stocked)
	s.Touch(p)
	return back
}

// Evict returns a partition that has been stopped and must be rewound to make room, or nil. It is the
// largest of those that only wait for retries, and it rests until its oldest is due.
func (s *Scheduler) Evict() *Partition {
	if s.bytes < s.cfg.Bytes/4*3 {
		return nil
	}
	var largest *Partition
	for p := range s.retrying {
		if len(p.backoffs) == 0 {
			delete(s.retrying, p)
			continue
		}
		stuck := p.state == reading && len(p.jobs) == 0 && !p.inTransaction && !s.hasWork(p)
		// Where a commit has no ranges, a stop must still have the records that close its gaps.
		worthwhile := p.bytes > s.Share() && (s.cfg.KeepsRanges || !p.hasGap())
		if stuck && worthwhile && (largest == nil || p.bytes > largest.bytes) {
			largest = p
		}
	}
	if largest == nil {
		return nil
	}
	largest.state = drained
	largest.evictedAt, largest.restUntil = s.now, largest.backoffs[0].due
	if due := largest.tasks.first.due; !due.IsZero() {
		largest.restUntil = due
	}
	return largest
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

// Bytes returns the memory of the records in hand.
func (s *Scheduler) Bytes() int { return s.bytes }

// Shed drops the records that have not started, and returns the offset of the first, or the end if there is none.
func (s *Scheduler) Shed(p *Partition) (from int64) {
	s.seal(p)
	for _, c := range p.input {
		s.release(p, c)
	}
	p.input, p.unread = nil, 0
	return p.read
}
