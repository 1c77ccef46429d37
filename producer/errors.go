package producer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/protocol"
)

// Every Error matches exactly one of the first two.
var (
	// ErrNotWritten means that the record is not in the log and never will be, so it is safe to send again.
	ErrNotWritten = errors.New("certainly not written")
	// ErrMaybeWritten means that the record is, or may yet be, in the log: sending it again can repeat it.
	ErrMaybeWritten = errors.New("may have been written")

	// ErrBufferFull means that there was no room for the record, and no more time to wait for it.
	ErrBufferFull = errors.New("the producer's buffer is full")
	// ErrDeliveryTimeout means that Config.DeliveryTimeout passed without an acknowledgement.
	ErrDeliveryTimeout = errors.New("delivery timed out")
)

var (
	errClosed     = fmt.Errorf("producer: %w", ottla.ErrClosed)
	errInCallback = errors.New("a delivery callback cannot wait for the producer, which is waiting for it; make this call from another goroutine")
)

var errIdempotenceDenied = advise(protocol.ErrClusterAuthorizationFailed,
	"an idempotent producer needs the permission IDEMPOTENT_WRITE on the cluster or, from Kafka 2.8, WRITE on any topic; "+
		"grant one, or set DisableIdempotence, which is enable.idempotence=false in a file")

// advisedError is one of Kafka's codes, for a case in which that code's usual advice cannot help.
type advisedError struct {
	code   protocol.Error
	advice string
}

func advise(code protocol.Error, advice string) error { return advisedError{code, advice} }

func (e advisedError) Error() string { return e.code.Name() + " (" + e.advice + ")" }

func (e advisedError) Unwrap() error { return e.code }

// errRecordTooLarge is for a limit of the producer's own, which has one name in Config and another in files.
func errRecordTooLarge(size int, field, property string, limit int) error {
	advice := fmt.Sprintf("send less, or raise %s, which is %s in a file", field, property)
	if size > largestRecord {
		advice = fmt.Sprintf("send less, as no setting allows more than %d bytes", largestRecord)
	}
	return fmt.Errorf("the record takes %d bytes and the producer's %s is %d: %w", size, field, limit, advise(protocol.ErrMessageTooLarge, advice))
}

func errNoSuchPartition(number int32, count int) error {
	advice := fmt.Sprintf("choose one from 0 to %d", count-1)
	if number > 0 {
		advice += ", or add partitions and then Refresh the client"
	}
	return fmt.Errorf("there is no partition %d, as the topic has %d: %w", number, count, advise(protocol.ErrUnknownTopicOrPartition, advice))
}

// closedEarlyError fails the records that Close ran out of time for. It matches ottla.ErrClosed.
type closedEarlyError struct{ ctxErr error }

func (e closedEarlyError) Error() string {
	return "the producer was closed, and Close ran out of time: " + e.ctxErr.Error()
}

func (e closedEarlyError) Unwrap() []error { return []error{ottla.ErrClosed, e.ctxErr} }

// Error is the failure of a record.
type Error struct {
	Topic     string
	Partition int32 // It is -1 if none had been chosen.
	Err       error

	maybeWritten bool
}

func (e *Error) outcome() error {
	if e.maybeWritten {
		return ErrMaybeWritten
	}
	return ErrNotWritten
}

func (e *Error) Error() string {
	where := fmt.Sprintf("topic %.300q", e.Topic)
	if e.Partition >= 0 {
		where += fmt.Sprintf(" partition %d", e.Partition)
	}
	return fmt.Sprintf("produce to %s: %v: %v", where, e.outcome(), e.Err)
}

// Is matches ErrNotWritten or ErrMaybeWritten.
func (e *Error) Is(target error) bool { return target == e.outcome() }

func (e *Error) Unwrap() error { return e.Err }

// FlushError reports the records that failed with no callback to tell.
//
// It matches ErrNotWritten only if that holds for every one of them, and the flush
// left no record without an answer. Otherwise it matches ErrMaybeWritten, and
// errors.As finds an *Error that does too. It also matches the causes in First.
type FlushError struct {
	// Failed is the number of records.
	Failed int
	// First has the first few failures; one may stand for a whole batch. If any
	// failed record may have been written, so may one of these.
	First []error

	unanswered error // This is set if the flush also ran out of time.
}

const firstFew = 5

func isMaybeWritten(err error) bool { return errors.Is(err, ErrMaybeWritten) }

func (e *FlushError) add(records int, err error) {
	e.Failed += records
	switch {
	case len(e.First) < firstFew:
		e.First = append(e.First, err)
	case isMaybeWritten(err) && !slices.ContainsFunc(e.First, isMaybeWritten):
		e.First[firstFew-1] = err
	}
}

func (e *FlushError) merge(later *FlushError) {
	e.Failed += later.Failed
	for _, err := range later.First {
		e.add(0, err)
	}
}

func (e *FlushError) Error() string {
	var reasons []string
	for _, err := range e.First {
		if reason := err.Error(); !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	noun := "records"
	if e.Failed == 1 {
		noun = "record"
	}
	text := fmt.Sprintf("%d %s failed: %s", e.Failed, noun, strings.Join(reasons, "; "))
	if e.unanswered != nil {
		text += "\n" + e.unanswered.Error()
	}
	return text
}

// Unwrap returns First if no record may have been written. Otherwise it returns the
// failures that leave that doubt, and only the causes of the others.
func (e *FlushError) Unwrap() []error {
	var doubts, causes []error
	for _, err := range e.First {
		if isMaybeWritten(err) {
			doubts = append(doubts, err)
		} else if cause := errors.Unwrap(err); cause != nil {
			causes = append(causes, cause)
		}
	}
	if e.unanswered != nil {
		doubts = append(doubts, e.unanswered)
	}
	if len(doubts) == 0 {
		return e.First
	}
	return append(doubts, causes...)
}

// unansweredError says that a flush ran out of time, and what the oldest record was waiting for.
type unansweredError struct{ oldest *Error }

func (e unansweredError) Error() string { return e.withoutOutcome().Error() }

// withoutOutcome returns the same error, except that it does not match ErrMaybeWritten.
func (e unansweredError) withoutOutcome() error {
	return fmt.Errorf("flush: records for topic %.300q have no answer: %w", e.oldest.Topic, e.oldest.Err)
}

func (e unansweredError) Unwrap() error { return e.oldest }
