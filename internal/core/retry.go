package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Retriable is the SDK's rule for whether a request that failed with err is worth
// sending again. The functions after it are its exceptions.
//
// A failure of the connection is, unless a setting is to blame. So is each code
// that Kafka calls retriable or that points to stale metadata, and two more:
// brokers answer UNKNOWN_SERVER_ERROR for passing faults of their own, and Redpanda
// answers BROKER_NOT_AVAILABLE while it finds a transaction's coordinator.
func Retriable(err error) bool {
	if conn.IsFatal(err) || errors.Is(err, metadata.ErrClusterChanged) {
		return false
	}
	code, answered := errors.AsType[protocol.Error](err)
	return !answered || code.Retriable() || code.StaleMetadata() || code == protocol.ErrUnknownServerError || code == protocol.ErrBrokerNotAvailable
}

// RetriableForMember adds a rebalance, which a member of the group waits out.
func RetriableForMember(err error) bool {
	return Retriable(err) || errors.Is(err, protocol.ErrRebalanceInProgress)
}

// RetriableForOffsets leaves out an unknown topic, which for a coordinator means that
// the topic is gone, and a server error, which is its answer to a commit that it can never store.
func RetriableForOffsets(err error) bool {
	return Retriable(err) && !isUnknownTopic(err) && !errors.Is(err, protocol.ErrUnknownServerError)
}

// RetriableForAdmin keeps, of the codes, only those which say that another node should
// be asked, or the same one later. A missing topic or a failed election is the caller's answer.
func RetriableForAdmin(code protocol.Error) bool {
	switch code {
	case protocol.ErrNotController, protocol.ErrRequestTimedOut, protocol.ErrNetworkException, protocol.ErrThrottlingQuotaExceeded,
		protocol.ErrNotLeaderOrFollower, protocol.ErrLeaderNotAvailable, protocol.ErrReplicaNotAvailable, protocol.ErrKafkaStorageError,
		protocol.ErrFencedLeaderEpoch, protocol.ErrUnknownLeaderEpoch, protocol.ErrOffsetNotAvailable,
		protocol.ErrNotCoordinator, protocol.ErrCoordinatorNotAvailable, protocol.ErrCoordinatorLoadInProgress:
		return true
	}
	return false
}

func isUnknownTopic(err error) bool {
	return errors.Is(err, protocol.ErrUnknownTopicOrPartition) || errors.Is(err, protocol.ErrUnknownTopicID)
}

// RetryDelay is the pause before the next attempt, after so many failures before the latest.
func RetryDelay(failures int) time.Duration {
	return backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}.Delay(failures)
}

// BusyDelay is for a coordinator that is still writing the last transaction's markers, which takes moments.
func BusyDelay(failures int) time.Duration {
	return backoff.Backoff{Min: 500 * time.Microsecond, Max: 100 * time.Millisecond}.Delay(failures)
}

// Retry is the SDK's loop for a request that is repeated until it is settled.
type Retry struct {
	// Rule says which errors to retry. Nil means Retriable.
	Rule func(error) bool
	// Coordinator, if set, is looked up again after an error which says that it has moved.
	Coordinator *Coordinator
	// Sooner, if set, is called before each pause, and returns a channel that cuts it short.
	Sooner func() <-chan struct{}
}

// Do calls attempt until it succeeds or fails for good, and returns its error.
// If ctx ends first, it returns the context's cause with the last failure.
func (r Retry) Do(ctx context.Context, attempt func(context.Context) error) error {
	if r.Rule == nil {
		r.Rule = Retriable
	}
	var last error
	var failures, busy int
	for ctx.Err() == nil {
		err := attempt(ctx)
		if err != nil && ctx.Err() != nil {
			break
		}
		if err == nil || !r.Rule(err) {
			return err
		}
		last = err
		if r.Coordinator != nil && CoordinatorMoved(err) {
			r.Coordinator.Forget()
		}
		if errors.Is(err, protocol.ErrConcurrentTransactions) {
			r.pause(ctx, BusyDelay(busy))
			busy++
		} else {
			r.pause(ctx, RetryDelay(failures))
			failures++
		}
	}
	return WithCause(context.Cause(ctx), last)
}

func (r Retry) pause(ctx context.Context, delay time.Duration) {
	var sooner <-chan struct{}
	if r.Sooner != nil {
		sooner = r.Sooner()
	}
	select {
	case <-time.After(delay):
	case <-sooner:
	case <-ctx.Done():
	}
}

// Sleep waits for d, or returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// WithCause adds to the error that ended a wait the last real failure, if there was one.
func WithCause(err, cause error) error {
	if cause == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w; last cause: %w", err, cause)
}
