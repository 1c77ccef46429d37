package consumer

// How RunTransactions works.
//
// It is a loop of Poll and Transact, so partitions come and go only between
// transactions. In each, a round (run_round.go) starts handlers in the order of
// offsets, and waits for all that it has started: what it has claimed of the batch
// has no gap. An abort puts the whole batch back.
//
// A handler that fails may have written already, so its transaction is aborted and
// its record becomes the setback. The records before it then get a transaction of
// their own, and the setback another, in which the failure policy has its say.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// TxHandler deals with one message, and writes what comes of it to tx. It must
// not commit or abort tx, or use it after returning.
type TxHandler func(ctx context.Context, tx *producer.Tx, m Message) error

// RunTransactions is Run for consuming, transforming and producing exactly once:
// what handlers write to tx is committed together with the offsets of their
// messages, or not at all. A handler may be called again for the same message, so
// whatever else it does happens at least once.
//
// There is one transaction at a time. It takes the messages that are ready, for
// Config.CommitInterval or a second at most, and commits when every handler
// started in it has finished. If a rebalance or a broker's trouble aborts it,
// RunTransactions goes back to the committed offsets and carries on.
//
// A handler's error or panic aborts the transaction, and then follows
// Config.Failure; a dead letter is written in a transaction too. RunTransactions
// also stops if a record cannot be written, and with producer.ErrFenced if p is
// fenced. Concurrency, Order and stopping are as for Run. It does not close p.
func (c *Consumer) RunTransactions(ctx context.Context, p *producer.Transactional, handle TxHandler) error {
	switch err := c.checkExactlyOnce(p); {
	case err != nil:
		return err
	case handle == nil:
		return errors.New("consumer: the handler is nil")
	case c.cfg.Failure.Producer != nil:
		return errors.New("consumer: RunTransactions writes dead letters in its transactions: unset Failure.Producer")
	}
	if err := c.enter(ctx, running); err != nil {
		if err == ctx.Err() {
			return nil
		}
		return err
	}
	defer c.exit(idle)
	r := &pipeline{Consumer: c, producer: p, handle: handle}
	defer r.limitStop(ctx)()
	r.setProblem(nil)
	return errors.Join(r.loop(), r.wrapUp())
}

// pipeline is the state of one RunTransactions.
type pipeline struct {
	*Consumer
	producer *producer.Transactional
	handle   TxHandler
	asked    context.Context // ends when a stop begins
	draining context.Context // ends when handlers have had their time
	life     context.Context // ends when commits have too

	// The loop's own.
	setback      *setback
	notBefore    time.Time // the next transaction
	aborts       int       // in a row, that were no handler's fault
	failingSince time.Time
}

// setback is a record whose handler has failed.
type setback struct {
	tenure  *tenure
	message Message
	span    telemetry.Span // of the call
	retries
	verdict verdict
}

func (s *setback) error() *Error { return &Error{s.tenure.TopicPartition, s.message.Offset, s.last} }

// limitStop makes the contexts, and ends each in its time.
func (r *pipeline) limitStop(ctx context.Context) (release func()) {
	var ask, expire, end context.CancelFunc
	r.life, end = r.callbackContext(telemetry.Span{}.Parent(ctx))
	r.asked, ask = context.WithCancel(ctx)
	r.draining, expire = context.WithCancel(r.life)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-r.asked.Done():
		case <-r.stopping:
		case <-r.life.Done():
		}
		ask()
		r.setActivity(draining)
		_ = core.Sleep(r.life, r.cfg.DrainTimeout) // if it is cut short, the rest has ended too
		expire()
		_ = core.Sleep(r.life, lastWords)
		end()
	}()
	return func() { end(); <-done }
}

func (r *pipeline) loop() error {
	for {
		batch, err := r.poll(r.asked)
		switch s := r.setback; {
		case err == nil:
			err = r.step(batch)
		case r.ctx.Err() != nil:
			return cmp.Or(r.failure(), err)
		case err != errClosed && (r.asked.Err() == nil || r.hookFailed()):
		case s != nil && s.verdict == halt:
			return s.error()
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// step deals with a batch, or a piece of it, in one transaction. What it leaves comes again.
func (r *pipeline) step(batch *Batch) error {
	rd := r.plan(batch)
	if s := r.setback; rd.alone && s.verdict == halt {
		return s.error()
	}
	if wait := time.Until(r.notBefore); wait > 0 && (r.setback == nil || rd.alone || r.aborts > 0) {
		select {
		case <-time.After(wait):
		case <-r.memberChanged():
		case <-r.asked.Done():
		}
		return nil
	}
	err := r.transact(r.life, r.producer, batch, rd.run)
	switch failed := rd.failed.Load(); {
	case err == nil:
		if rd.alone && rd.started.Load() {
			r.setback = nil
		}
		if r.aborts = 0; r.setback == nil && !r.failingSince.IsZero() {
			r.failingSince = time.Time{}
			r.setProblem(nil)
		}
	case errors.Is(err, producer.ErrFenced):
		return fmt.Errorf("consumer: %w", err)
	case rd.repeats != nil:
		return &DrainError{Repeats: rd.repeats}
	case failed != nil && !r.causedByStop(failed.last):
		r.judge(failed)
	case r.causedByStop(err) && !errors.Is(err, producer.ErrOutcomeUnknown):
	case !mayCommitLater(err), r.asked.Err() != nil && errors.Is(err, producer.ErrOutcomeUnknown):
		return fmt.Errorf("consumer: %w", err)
	default:
		r.client.Faults().Warn("consumer's transaction has failed, so it goes back to its committed offsets", r.subject(""), "error", err)
		r.holdBack(backoff.Backoff{Min: 10 * time.Millisecond, Max: 5 * time.Second}.Delay(r.aborts), err)
		r.aborts++
	}
	return nil
}

// plan narrows a round to the records before the setback, or to that alone.
func (r *pipeline) plan(batch *Batch) *round {
	rd := &round{pipeline: r, parts: batch.parts, before: math.MaxInt64}
	s := r.setback
	if s == nil {
		return rd
	}
	i := slices.IndexFunc(batch.parts, func(p *part) bool { return p.tenure == s.tenure && p.first.Offset() <= s.message.Offset })
	switch {
	case i >= 0:
		rd.parts, rd.before = batch.parts[i:i+1], s.message.Offset
		rd.alone = batch.parts[i].first.Offset() == s.message.Offset
	case s.verdict == halt:
		rd.alone = true
	default: // its partition has been given up, paused or moved
		r.setback, r.notBefore = nil, time.Time{}
	}
	return rd
}

// judge applies the failure policy to a handler's failure.
func (r *pipeline) judge(s *setback) {
	if old := r.setback; old != nil && old.tenure == s.tenure && old.message.Offset == s.message.Offset {
		s.attempts, s.failures = old.attempts, old.failures
	}
	kind := kindOf(s.last)
	if s.failures++; kind != outage {
		s.attempts++
	}
	r.setback, r.aborts, r.notBefore = s, 0, time.Time{}
	log := r.logger().With("topic", s.message.Topic, "partition", s.message.Partition, "offset", s.message.Offset)
	s.verdict = r.cfg.Failure.judge(kind, s.attempts, 1)
	r.report.Failed(r.subject(s.message.Topic), s.verdict.String())
	switch s.verdict {
	case retry:
		r.client.Faults().Warn("consumer will retry a record", r.subject(s.message.Topic), "partition", s.message.Partition, "offset", s.message.Offset, "error", s.last)
		r.holdBack(r.cfg.Failure.backoff(s.failures), s.error())
	case skip:
		log.Warn("consumer skips a record", "attempts", s.attempts, "error", s.last)
	case deadLetter:
		log.Warn("consumer sends a record to its dead-letter topic", "to", r.cfg.Failure.DeadLetterTopic, "attempts", s.attempts, "error", s.last)
	}
}

// holdBack delays the next transaction, and has Status report trouble that lasts.
func (r *pipeline) holdBack(delay time.Duration, cause error) {
	now := time.Now()
	if r.notBefore = now.Add(delay); r.failingSince.IsZero() {
		r.failingSince = now
	}
	if lasted := now.Sub(r.failingSince); lasted >= r.cfg.StuckAfter {
		r.setProblem(fmt.Errorf("consumer: %w: transactions have been failing for %v: %w", ErrStuck, lasted.Round(time.Second), cause))
	}
}

func (r *pipeline) setProblem(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runProblem = err
}

func (r *pipeline) causedByStop(err error) bool {
	return r.asked.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, r.asked.Err()) || errors.Is(err, context.Cause(r.asked)))
}

// mayCommitLater reports whether a transaction failed for a reason that passes.
func mayCommitLater(err error) bool {
	if isPermanent(err) {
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

// wrapUp gives up the group's partitions and leaves it.
func (r *pipeline) wrapUp() (err error) {
	r.reclaim(false)
	if r.failure() == nil {
		err = r.giveUp(r.life, slices.DeleteFunc(r.held(), func(t *tenure) bool { return t.grant == 0 }), r.cfg.Hooks.Revoked)
	} else {
		r.end(r.held())
	}
	r.leaveAfterRun(r.ctx) // even if a commit has used up the time: the next owner waits for its outcome
	return err
}
