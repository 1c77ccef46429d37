package producer

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla/protocol"
)

// startAbort decides to abort, unless it is too late. The caller holds the lock.
func (tx *Tx) startAbort(cause error) {
	if tx.phase >= committing {
		return
	}
	tx.cause = cause
	tx.cancel()
	tx.interrupt(tx.report(ErrAborted, cause))
	tx.leaveOpen(aborting)
}

// abortForGap is for trouble that a plain producer mends by raising its own epoch. The caller holds the lock.
func (tx *Tx) abortForGap(cause error) {
	tx.begun, tx.nextEpoch = true, newEpochRequired
	tx.startAbort(cause)
}

// leaveOpen moves to a later phase, and sees to it that the transaction is finished. The caller holds the lock.
func (tx *Tx) leaveOpen(next phase) {
	p, wasOpen := tx.owner.p, tx.phase == open
	tx.phase = next
	p.budget.waiting.wakeAll() // Those who wait for room are refused now.
	if !wasOpen {
		return
	}
	if started := p.spawn(tx.finish); started {
		return
	}
	tx.phase = aborting
	if tx.cause == nil {
		tx.cause = context.Cause(p.ctx)
	}
	tx.settle(tx.report(ErrAborted, tx.cause))
	tx.passTurn()
}

func (tx *Tx) settle(outcome error) {
	tx.outcome = outcome
	close(tx.settled)
}

func (tx *Tx) passTurn() {
	tx.deadline.Stop()
	tx.cancel()
	// The map of added partitions stays, since after the producer has stopped a request may still write to it.
	tx.offsets, tx.owner.current = nil, nil
	close(tx.over)
	tx.owner.turn.Unlock()
}

// finish takes the transaction from Commit, or from the start of its abort, to its end. Only the producer's own end cuts it short.
func (tx *Tx) finish() {
	t, p := tx.owner, tx.owner.p
	var end ending
	if commit := tx.prepare(); commit {
		end = tx.commit()
	} else {
		tx.dropRecords()
		end = tx.rollBack()
	}
	if end.result == committed { // The caller need not wait for a new epoch.
		p.mu.Lock()
		tx.settle(nil)
		p.mu.Unlock()
	}
	if end.fatal == nil {
		end.fatal = tx.bumpEpoch()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	fenced := end.fatal != nil && p.ctx.Err() == nil && p.client.Context().Err() == nil
	if fenced && t.unusable == nil {
		t.unusable = tx.report(ErrFenced, end.fatal)
	}
	switch {
	case end.result == committed:
	case end.result == maybeCommitted:
		tx.settle(tx.report(ErrOutcomeUnknown, tx.cause))
	case fenced && errors.Is(end.fatal, tx.cause):
		tx.settle(tx.report(ErrFenced, end.fatal))
	case fenced:
		tx.settle(tx.report(ErrFenced, fmt.Errorf("%w; it was being aborted because of: %w", end.fatal, tx.cause)))
	default:
		tx.settle(tx.report(ErrAborted, tx.cause))
	}
	tx.passTurn()
}

// ending is what came of telling the coordinator to end a transaction.
type ending struct {
	result endResult
	fatal  error // This is why the producer cannot go on, if it cannot.
}

type endResult int8

const (
	notCommitted endResult = iota
	abortConfirmed
	maybeCommitted
	committed
)

// prepare gets the records and the offsets written, side by side, and reports whether to commit.
func (tx *Tx) prepare() bool {
	p := tx.owner.p
	flush, err := p.beginFlush(nil)
	if err == nil {
		for i := 0; i < len(tx.offsets) && err == nil; i++ { // They no longer change.
			err = tx.sendOffsets(&tx.offsets[i])
		}
		if err == nil {
			err = p.awaitFlush(tx.ctx, flush)
		}
		_ = p.endFlush(flush, nil) // A failed record has started the abort already.
	}
	p.mu.Lock()
	if err != nil {
		tx.startAbort(err)
	} else if tx.phase == preparing {
		tx.phase = committing
	}
	commit := tx.phase == committing
	p.mu.Unlock()
	tx.adders.Wait()
	return commit
}

// dropRecords fails the records that have no answer, and waits for their callbacks.
func (tx *Tx) dropRecords() {
	p := tx.owner.p
	p.mu.Lock()
	for b := range p.backlogs() {
		tx.drop(b)
	}
	p.mu.Unlock()
	if flush, err := p.beginFlush(nil); err == nil {
		_ = p.endFlush(flush, p.awaitFlush(p.ctx, flush)) // They fail because of the abort, which is reported.
	}
}

func (tx *Tx) drop(b backlog) { b.failOlder(never, tx.report(ErrAborted, tx.cause)) }

func (tx *Tx) commit() ending {
	if !tx.wasBegun() {
		return ending{result: committed}
	}
	inDoubt, err := tx.end(true)
	if err == nil {
		return ending{result: committed}
	}
	p := tx.owner.p
	p.mu.Lock()
	tx.cause = err
	if !inDoubt {
		tx.phase = aborting
	}
	p.mu.Unlock()
	end := ending{fatal: err}
	if errors.Is(err, protocol.ErrInvalidTxnState) || errors.Is(err, protocol.ErrTransactionAbortable) {
		end = tx.rollBack()
	}
	// A coordinator refuses to abort what has committed, so its consent ends any doubt.
	if inDoubt && end.result != abortConfirmed {
		end.result = maybeCommitted
	}
	return end
}

func (tx *Tx) rollBack() ending {
	if !tx.wasBegun() {
		return ending{}
	}
	_, err := tx.end(false)
	switch {
	case err == nil:
		return ending{result: abortConfirmed}
	case errors.Is(err, protocol.ErrInvalidTxnState): // It never began, after all.
		tx.preferNewEpoch()
		return ending{}
	}
	return ending{fatal: err}
}

func (tx *Tx) wasBegun() bool {
	tx.owner.p.mu.Lock()
	defer tx.owner.p.mu.Unlock()
	return tx.begun
}

func (tx *Tx) markBegun() {
	tx.owner.p.mu.Lock()
	defer tx.owner.p.mu.Unlock()
	tx.begun = true
}

func (tx *Tx) preferNewEpoch() {
	tx.owner.p.mu.Lock()
	defer tx.owner.p.mu.Unlock()
	tx.nextEpoch = max(tx.nextEpoch, newEpochPreferred)
}

// bumpEpoch keeps what is left of this transaction out of the next. It must follow
// an EndTxn that found the epoch current, because Kafka lets a fenced producer's
// InitProducerId abort its successor's transaction.
func (tx *Tx) bumpEpoch() error {
	t := tx.owner
	t.p.mu.Lock()
	need := tx.nextEpoch
	t.p.mu.Unlock()
	switch {
	case need != sameEpoch && t.canBumpEpoch:
		return t.initIdentity(t.p.ctx)
	case need == newEpochRequired:
		return fmt.Errorf("before Kafka 2.5 a producer cannot go on after records have failed; make a new one: %w", protocol.ErrUnsupportedVersion)
	}
	return nil
}
