package consumer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
)

var (
	// ErrNotOwned reports a partition that the consumer does not hold, or has lost since it read it.
	ErrNotOwned = membership.ErrNotOwned
	// ErrTruncated reports that records which were read are no longer in the log.
	ErrTruncated = fetch.ErrTruncated
	// ErrTopicRecreated reports that a position belongs to an earlier topic of the same name.
	ErrTopicRecreated = fetch.ErrRecreated
	// ErrStuck reports work that has not moved for Config.StuckAfter.
	ErrStuck = errors.New("stuck")
)

var (
	errClosed      = fmt.Errorf("consumer: %w", ottla.ErrClosed)
	errRunning     = errors.New("consumer: Run is in progress, and neither Poll nor another Run can share the consumer with it")
	errReentered   = errors.New("consumer: Poll, Run, Transact and Close would wait for the handler or hook that calls them: return an error, or cancel Run's context")
	errStrayCommit = errors.New("a commit got no answer, so the consumer joins its group anew to keep it from arriving after a later transaction")
	errNoOffsets   = errors.New("consumer: a standalone consumer keeps no offsets: set Group or Offsets")
)

// Error is a failure at one place in one partition: a handler's, or one in reading.
type Error struct {
	metadata.TopicPartition
	// Offset is -1 if the partition had no position yet.
	Offset int64
	Err    error
}

func (e *Error) Error() string {
	if e.Offset < 0 {
		return fmt.Sprintf("consumer: topic %q partition %d: %v", e.Topic, e.Partition, e.Err)
	}
	return fmt.Sprintf("consumer: topic %q partition %d offset %d: %v", e.Topic, e.Partition, e.Offset, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// PanicError is a handler's panic.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("handler panicked: %v\n%s", e.Value, e.Stack) }

// Unwrap returns the value, if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// DrainError reports that Run stopped before the work that it had begun was
// finished, as when Config.DrainTimeout ends. Nothing is lost.
type DrainError struct {
	Repeats []Repeat
}

// Repeat is a range of records that handlers may have seen, and that will be delivered again.
type Repeat struct {
	metadata.TopicPartition
	From, Through int64
}

func (r Repeat) String() string {
	return fmt.Sprintf("topic %q partition %d offsets %d to %d", r.Topic, r.Partition, r.From, r.Through)
}

func (e *DrainError) Error() string {
	const shown = 5
	var ranges []string
	for _, r := range e.Repeats[:min(len(e.Repeats), shown)] {
		ranges = append(ranges, r.String())
	}
	if more := len(e.Repeats) - shown; more > 0 {
		ranges = append(ranges, fmt.Sprintf("and some of %d more partitions", more))
	}
	return "consumer: handlers did not finish in time, so these records will repeat: " + strings.Join(ranges, ", ")
}
