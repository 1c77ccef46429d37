package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// longestTransaction is how long a transaction goes on starting handlers. Readers see nothing of it until it ends.
const longestTransaction = time.Second

var errUnanswered = errors.New("a record that a handler enqueued outside the transaction has failed")

func (r *runner) startTransaction() {
	var hasWork bool
	r.engine.Do(func(s *handlers.Scheduler) { hasWork = s.HasWork() })
	if !hasWork || r.backoff != nil {
		return
	}
	// Each abort halves the length, or a backlog could make every transaction outlast its timeout.
	length := min(r.cfg.CommitInterval, longestTransaction) >> r.aborts
	rd := newRound()
	rd.transactional = true
	r.launch(rd, func(round context.Context) {
		// A commit that has begun is seen through, so only the handlers get the round's context.
		rd.txErr = r.commits.transact(r.life, r.producer, func(ctx context.Context, tx *producer.Tx) (map[*tenure]commit, error) {
			ctx, cancel := context.WithCancelCause(ctx)
			defer cancel(nil)
			defer context.AfterFunc(round, func() { cancel(context.Cause(round)) })()
			return rd.commits, r.handleIn(ctx, tx, rd, length)
		})
	})
}

// handleIn lets the engine run handlers in a transaction, and puts their progress in the round.
func (r *runner) handleIn(ctx context.Context, tx *producer.Tx, rd *round, length time.Duration) error {
	r.engine.Do(func(s *handlers.Scheduler) { rd.tx = s.Begin(ctx, length, tx) })
	select {
	case <-rd.tx.Closed:
	case <-ctx.Done():
		r.engine.Do(func(s *handlers.Scheduler) { s.Abort(context.Cause(ctx)) })
		<-rd.tx.Closed
	}
	var err error
	r.engine.Do(func(*handlers.Scheduler) {
		err = rd.tx.Err()
		for _, p := range rd.tx.Partitions {
			rd.add(p)
		}
	})
	if err != nil || len(rd.commits) == 0 {
		return err
	}
	if err := r.beforeCommit(ctx); err != nil {
		return Permanent(fmt.Errorf("the BeforeCommit hook failed: %w", err))
	}
	if rd.leaveOutUnanswered(ctx) {
		return cmp.Or(context.Cause(ctx), errUnanswered)
	}
	return nil
}

// abortForLoss dooms the transaction under way if the member has lost its partitions, and reports whether
// it did. The loss is taken only afterwards, so the member stays out of its group until its handlers have returned.
func (r *runner) abortForLoss() bool {
	if r.round == nil || !r.round.transactional {
		return false
	}
	for _, t := range r.tenures {
		if t.Lost() {
			r.round.lost = true
			r.round.cancel(&Error{t.TopicPartition, noOffset, ErrNotOwned})
			break
		}
	}
	return r.round.lost
}

func (r *runner) concludeTransaction(rd *round) {
	err := rd.txErr
	excused := errors.Is(err, errUnanswered)          // the engine reports the record's own error
	excused = excused || errors.Is(err, errTopicGone) // The next transaction leaves that topic's offsets out.
	if rd.tx != nil {
		r.engine.Do(func(s *handlers.Scheduler) {
			excused = excused || rd.tx.Excused
			s.End(err == nil)
		})
	}
	switch {
	case err == nil:
		r.aborts = 0
		r.failingSince, r.roundErr = time.Time{}, nil
	case excused && errors.Is(err, producer.ErrAborted):
		r.aborts = 0
	case errors.Is(err, protocol.ErrOffsetMetadataTooLarge) && r.commits.metadataRefused.Load() > 0 && r.aborts < allRefused:
		r.aborts++
	case r.stopped && !crossedRebalance(err) || errors.Is(err, producer.ErrFenced) || !mayCommitLater(err):
		r.stop(fmt.Errorf("consumer: %w", err))
		r.expire() // no other transaction would fare better
	default:
		r.client.Faults().Warn("consumer's transaction has failed, so it goes back to its committed offsets", r.subject(""), "error", err)
		r.backoff = time.After(backoff.Backoff{Min: 10 * time.Millisecond, Max: 5 * time.Second}.Delay(r.aborts))
		r.aborts++
		r.roundErr = err
		if r.failingSince.IsZero() {
			r.failingSince = time.Now()
		}
	}
}

// crossedRebalance reports whether a transaction was aborted only because the group had gone on to
// another generation. In a rolling deploy that is usual at a stop, and it leaves nothing half done.
func crossedRebalance(err error) bool {
	code, _ := errors.AsType[protocol.Error](err)
	outOfStep := code == protocol.ErrIllegalGeneration || code == protocol.ErrStaleMemberEpoch || code == protocol.ErrRebalanceInProgress
	return outOfStep && errors.Is(err, producer.ErrAborted)
}

// mayCommitLater reports whether a transaction failed for a reason that passes.
func mayCommitLater(err error) bool {
	if IsPermanent(err) {
		return false
	}
	for _, passing := range []error{producer.ErrOutcomeUnknown, producer.ErrDeliveryTimeout, context.DeadlineExceeded, ErrNotOwned} {
		if errors.Is(err, passing) {
			return true
		}
	}
	code, _ := errors.AsType[protocol.Error](err)
	switch code {
	case protocol.ErrIllegalGeneration, protocol.ErrUnknownMemberID, protocol.ErrRebalanceInProgress, protocol.ErrGroupIDNotFound,
		protocol.ErrStaleMemberEpoch, protocol.ErrFencedMemberEpoch,
		protocol.ErrTransactionAbortable, protocol.ErrInvalidTxnState, protocol.ErrInvalidProducerEpoch, protocol.ErrProducerFenced,
		protocol.ErrInvalidProducerIDMapping, protocol.ErrOutOfOrderSequenceNumber, protocol.ErrUnknownProducerID, protocol.ErrUnknownServerError:
		return true
	}
	return code.Retriable()
}
