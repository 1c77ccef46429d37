package consumer

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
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

func (f *FailurePolicy) policy() handlers.Policy {
	policy := handlers.Policy{Attempts: f.Attempts, Backoff: backoff.Backoff{Min: f.MinBackoff, Max: f.MaxBackoff}.Delay, Then: handlers.Stop}
	switch {
	case f.Skip:
		policy.Then = handlers.Skip
	case f.DeadLetterTopic != "":
		policy.Then = handlers.DeadLetter
	}
	return policy
}

// Permanent marks an error that no retry can cure, so that the record goes
// straight to the policy's last step. It returns nil for nil.
func Permanent(err error) error { return handlers.Mark(err, handlers.Permanent) }

// Outage marks an error that is not the record's fault, such as a database being
// down. Under any policy the record is retried, with backoff, for as long as it
// takes, and no attempt is counted. It returns nil for nil.
func Outage(err error) error { return handlers.Mark(err, handlers.Outage) }

func isPermanent(err error) bool { return handlers.KindOf(err) == handlers.Permanent }
