package handlers

// In a transaction each partition's records start in order, so when every job has
// ended, what has finished is a prefix. An abort puts all of that back.
//
// A handler that fails may have written already, so its failure aborts. Its
// partition is then isolated: it takes turns with the others in transactions of its
// own, and the record that failed gets one to itself. So a record that keeps
// failing undoes nobody else's work.

import (
	"context"
	"slices"
	"time"
)

// phase is how far a transaction has got.
type phase int8

const (
	open    phase = iota // jobs may start
	closing              // it waits for those that have
	closed               // none is running, and Closed says so
)

// Transaction is the jobs whose work is committed or aborted together.
type Transaction struct {
	// Value is the owner's, for its handlers.
	Value any
	// Closed is closed when no more jobs will run in it. The next three no longer change then, but for an abort.
	Closed chan struct{}
	// Partitions are those that have had a job in it.
	Partitions []*Partition
	// Excused says that it was aborted for a reason that the scheduler has dealt with, or will report.
	Excused bool

	ctx     context.Context
	cancel  context.CancelCauseFunc
	phase   phase
	only    *Partition // the isolated partition that it is for, or nil
	began   time.Time
	length  time.Duration
	cutAt   time.Time
	running int
}

// Err returns why the transaction must not commit, or nil.
func (tx *Transaction) Err() error { return context.Cause(tx.ctx) }

// HasWork reports whether a transaction would have a job to start.
func (s *Scheduler) HasWork() bool {
	s.runnable = slices.DeleteFunc(s.runnable, func(p *Partition) bool {
		p.inLine = !p.Source.Lost() && s.mayStart(p)
		return !p.inLine
	})
	return len(s.runnable) > 0 && len(s.orphans) < s.cfg.Concurrency
}

// Begin opens a transaction. It takes the records that have been fetched by now,
// and starts jobs for that long at most, under ctx.
func (s *Scheduler) Begin(ctx context.Context, length time.Duration, value any) *Transaction {
	s.tx = &Transaction{Value: value, Closed: make(chan struct{}), began: s.now, length: length}
	s.tx.ctx, s.tx.cancel = context.WithCancelCause(ctx)
	if s.HasWork() && s.runnable[0].isolated {
		s.tx.only = s.runnable[0]
	}
	return s.tx
}

// admits reports whether the partition's next job belongs in the transaction.
func (tx *Transaction) admits(p *Partition) bool {
	switch {
	case tx.only != p && (tx.only != nil || p.isolated):
		return false
	case len(p.ready) > 0:
		return !p.inTransaction || p.failures[p.ready[0].offset] == nil
	}
	// Records that keep arriving would otherwise keep every transaction open for its whole length.
	return len(p.input) == 0 || !p.input[0].FetchedAt.After(tx.began)
}

func (s *Scheduler) join(p *Partition, job *Job) {
	tx := s.tx
	job.Context, job.Transaction = tx.ctx, tx
	tx.running++
	if len(tx.Partitions) == 0 {
		tx.cutAt = s.now.Add(tx.length) // from here, so that one job always has time
	}
	if !p.inTransaction {
		p.inTransaction, p.committed = true, p.tracker.Oldest()
		p.joinedAt = s.now
		tx.Partitions = append(tx.Partitions, p)
	}
	if job.Failure.Tries > 0 {
		s.cut()
	}
}

// cut lets no more jobs start in the transaction.
func (s *Scheduler) cut() {
	if s.tx.phase != open {
		return
	}
	s.tx.phase = closing
	for _, p := range s.tx.Partitions {
		s.seal(p)
	}
}

// Abort dooms the transaction under way, and cancels its handlers.
func (s *Scheduler) Abort(cause error) {
	s.cut()
	s.tx.cancel(cause)
}

func (s *Scheduler) excuse() {
	if s.tx != nil {
		s.tx.Excused = true
	}
}

// Settle closes the transaction if it has no job left, and none to start. It is to be called after any change.
func (s *Scheduler) Settle() {
	tx := s.tx
	if tx == nil || tx.phase == closed || tx.running > 0 {
		return
	}
	if tx.phase == closing || len(s.runnable) == 0 && s.wanting == 0 {
		tx.phase = closed
		close(tx.Closed)
	}
}

// End takes the outcome of a transaction that has closed.
func (s *Scheduler) End(committed bool) {
	tx := s.tx
	tx.cancel(nil)
	s.runnable = append(s.deferred, s.runnable...)
	s.deferred = nil
	for _, p := range tx.Partitions {
		p.inTransaction = false
		switch {
		case p.state == removed:
		case committed:
			s.commit(p)
		default:
			s.undo(p)
		}
	}
	s.tx = nil
	for _, p := range tx.Partitions {
		s.Touch(p)
	}
}

func (s *Scheduler) commit(p *Partition) {
	p.isolated = len(p.failures) > 0
	for offset := range p.failures {
		if offset < p.tracker.Oldest().Offset {
			delete(p.failures, offset)
		}
	}
	s.dropCommitted(p)
}

// dropCommitted lets go of the chunks that no abort can need again.
func (s *Scheduler) dropCommitted(p *Partition) {
	for !p.inTransaction && len(p.kept) > 0 && p.kept[0].Records.End().Offset <= p.tracker.Oldest().Offset {
		s.release(p, p.kept[0])
		p.kept[0] = nil
		p.kept = p.kept[1:]
	}
}

// undo takes a partition back to where it joined the transaction, without fetching anything again.
func (s *Scheduler) undo(p *Partition) {
	kept, fed := p.kept, p.fed
	s.dropRecords(p)
	p.moveTo(p.committed)
	for _, c := range kept {
		c.cursor = c.Records
		c.cursor.SkipTo(p.committed.Offset)
		s.addChunk(p, c)
	}
	p.fed = fed
}
