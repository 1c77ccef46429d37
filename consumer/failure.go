package consumer

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/producer"
)

// FailurePolicy says what Run does about a handler's error or panic: how often
// it tries, and what then. With the zero value it tries once and stops.
type FailurePolicy struct {
	// Attempts is how many times a record is tried, the first included. The default is 1.
	Attempts int
	// MinBackoff is the wait before the first retry. It doubles, with jitter, up
	// to MaxBackoff. The defaults are 100 ms and 10 seconds. A record that waits
	// holds up its key, and takes none of Config.Concurrency.
	MinBackoff, MaxBackoff time.Duration

	// Skip logs a record that has used up its attempts, and goes on.
	Skip bool
	// DeadLetterTopic, in place of Skip, is sent such a record, with headers that
	// give its origin and error. Its offset moves only once that is acknowledged.
	DeadLetterTopic string
	// Producer sends the dead letters. By default Run makes its own.
	Producer *producer.Producer
}

func (f *FailurePolicy) check() error {
	switch {
	case f.Skip && f.DeadLetterTopic != "":
		return errors.New("set Failure.Skip or Failure.DeadLetterTopic, not both")
	case f.Producer != nil && f.DeadLetterTopic == "":
		return errors.New("a Failure.Producer is of no use without a Failure.DeadLetterTopic")
	case f.MaxBackoff > 0 && f.MinBackoff > f.MaxBackoff:
		return errors.New("the Failure.MinBackoff is above Failure.MaxBackoff")
	case f.DeadLetterTopic != "":
		if err := wire.CheckTopicName(f.DeadLetterTopic); err != nil {
			return err
		}
	}
	return cmp.Or(
		within("Failure.Attempts", f.Attempts, math.MaxInt),
		duration("Failure.MinBackoff", f.MinBackoff),
		duration("Failure.MaxBackoff", f.MaxBackoff),
	)
}

func (f *FailurePolicy) applyDefaults() {
	f.Attempts = cmp.Or(f.Attempts, 1)
	f.MaxBackoff = cmp.Or(f.MaxBackoff, max(10*time.Second, f.MinBackoff))
	f.MinBackoff = cmp.Or(f.MinBackoff, min(100*time.Millisecond, f.MaxBackoff))
}

// backoff returns the wait after a number of failures, from 1.
func (f *FailurePolicy) backoff(failures int) time.Duration {
	return backoff.Backoff{Min: f.MinBackoff, Max: f.MaxBackoff}.Delay(failures - 1)
}

// Permanent marks an error that no retry can cure, so that the record goes
// straight to the policy's last step. It returns nil for nil.
func Permanent(err error) error { return mark(err, permanent) }

// Outage marks an error that is not the record's fault, such as a database being
// down. Under any policy the record is retried, with backoff, for as long as it
// takes, and no attempt is counted. It returns nil for nil.
func Outage(err error) error { return mark(err, outage) }

type errorKind int

const (
	ordinary errorKind = iota
	permanent
	outage
	undecodable // permanent, and the handler was never called
)

type markedError struct {
	error
	kind errorKind
}

func (e markedError) Unwrap() error { return e.error }

func mark(err error, kind errorKind) error {
	if err == nil {
		return nil
	}
	return &markedError{err, kind}
}

// kindOf returns the outermost mark.
func kindOf(err error) errorKind {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.kind
	}
	return ordinary
}

func isPermanent(err error) bool { return kindOf(err) == permanent }

// verdict is the next step for a job that has failed.
type verdict int

const (
	retry verdict = iota
	split         // try each record of a batch alone, so that only the bad ones are set aside
	skip
	deadLetter
	halt
)

func (v verdict) String() string {
	return [...]string{retry: "retry", split: "split", skip: "skip", deadLetter: "dead_letter", halt: "stop"}[v]
}

// judge decides about a job of some records that has failed, after a number of attempts.
func (f *FailurePolicy) judge(kind errorKind, attempts, records int) verdict {
	setsAside := f.Skip || f.DeadLetterTopic != ""
	switch {
	case kind == outage, kind == ordinary && attempts < f.Attempts:
		return retry
	case records > 1 && (setsAside || kind == undecodable):
		return split
	case f.Skip:
		return skip
	case f.DeadLetterTopic != "":
		return deadLetter
	}
	return halt
}
