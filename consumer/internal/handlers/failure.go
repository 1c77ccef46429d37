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
	// Keeps says that a stop would lose the record. It is then retried in place of Stop, and so is its dead letter.
	Keeps bool
}

func (p *Policy) judge(kind Kind, attempts, records int) Verdict {
	switch {
	case kind == Outage, kind == Ordinary && attempts < p.Attempts:
		return Retry
	case records > 1 && (p.Forwards || p.Then != Stop || kind == Undecodable):
		return Split
	case p.Forwards && kind == Ordinary:
		return Forward
	case p.Keeps && p.Then == Stop:
		return Retry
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
