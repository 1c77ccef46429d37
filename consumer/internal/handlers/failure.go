package handlers

import (
	"errors"
	"time"

	"github.com/ottla/ottla/internal/telemetry"
)

// Kind is what a handler's error says about its record.
type Kind int8

// The kinds of error.
const (
	Ordinary    Kind = iota // a retry may cure it, and counts as an attempt
	Permanent               // no retry can cure it
	Outage                  // it is not the record's fault
	Undecodable             // it is permanent, and the handler was never called
	TooLarge                // the record could not be set aside whole
	Interrupted             // the job gave up for a reason that is neither the record's nor an outage
)

type markedError struct {
	error
	kind Kind
}

func (e markedError) Unwrap() error { return e.error }

// Mark gives an error a kind. It returns nil for nil.
func Mark(err error, kind Kind) error {
	if err == nil {
		return nil
	}
	return &markedError{err, kind}
}

// KindOf returns the outermost mark.
func KindOf(err error) Kind {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.kind
	}
	return Ordinary
}

// Verdict is the next step for a job that has failed.
type Verdict int8

// The verdicts.
const (
	Retry   Verdict = iota
	Split           // each record of a batch is tried alone, so that only the bad ones are set aside
	Forward         // to the next retry topic
	Skip
	DeadLetter
	Stop
)

// String returns the word that metrics use.
func (v Verdict) String() string {
	return [...]string{Retry: "retry", Split: "split", Forward: "retry_topic", Skip: "skip", DeadLetter: "dead_letter", Stop: "stop"}[v]
}

// Policy says how often a record is tried, and what then.
type Policy struct {
	Attempts int
	// Backoff returns the wait before a retry. The first is retry 0.
	Backoff func(retry int) time.Duration
	// Forwards says that a record which has used up its attempts has a retry topic to go to, before Then.
	Forwards bool
	// Then is Skip, DeadLetter or Stop.
	Then Verdict
}

func (p *Policy) judge(kind Kind, attempts, records int) Verdict {
	switch {
	case kind == Outage, kind == Ordinary && attempts < p.Attempts:
		return Retry
	case records > 1 && (p.Forwards || p.Then != Stop || kind == Undecodable):
		return Split
	case p.Forwards && kind == Ordinary:
		return Forward
	}
	return p.Then
}

// Failure is the history of a record that has failed. That of a batch is kept with its first record.
type Failure struct {
	Offset   int64
	Tries    int
	Attempts int // the tries that count
	Since    time.Time
	Err      error
	Span     telemetry.Span // of the last try
	Verdict  Verdict
	// Shrunk counts the times that its dead letter was too large.
	Shrunk int

	due time.Time
}

var noFailure Failure

// Halt is a failure that stops everything.
type Halt struct {
	Partition *Partition
	Offset    int64
	Err       error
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
