package producer

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla/protocol"
)

// doom decides to abort, unless it is too late. The caller holds the lock.
func (tx *Tx) doom(cause error) {
	if tx.phase >= committing {
		return
	}
	tx.cause = cause
	tx.cancel()
	tx.interrupt(tx.report(ErrAborted, cause))
	tx.leaveOpen(aborting)
}

// leaveOpen moves to a later phase, and sees to it that the transaction is finished. The caller holds the lock.
func (tx *Tx) leaveOpen(next phase) {
	t, wasOpen := tx.owner, tx.phase == open
	tx.phase = next
	t.p.announceRoom() // those who wait for it are refused now
	if !wasOpen || t.spawn(tx.finish) {
		return
	}
	if tx.phase = aborting; tx.cause == nil {
		tx.cause = context.Cause(t.p.ctx)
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
	tx.offsets, tx.owner.current = nil, nil // enlisted stays: if the producer has stopped, an enlister may still write to it
	close(tx.over)
	<-tx.owner.turn
}

// finish takes the transaction from Commit, or from its doom, to its end. Only the producer's own end cuts it short.
func (tx *Tx) finish() {
	t, p := tx.owner, tx.owner.p
	var verdict verdict
	if tx.prepare() {
		verdict = tx.commit()
	} else {
		tx.dropRecords()
		verdict = tx.rollBack()
	}
	if verdict.committed { // the caller need not wait for a new epoch
		p.mu.Lock()
		tx.settle(nil)
		p.mu.Unlock()
	}
	if verdict.fatal == nil {
		verdict.fatal = tx.renewEpoch()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	fenced := verdict.fatal != nil && p.ctx.Err() == nil && p.client.Context().Err() == nil
	if fenced && t.unusable == nil {
		t.unusable = tx.report(ErrFenced, verdict.fatal)
	}
	switch {
	case verdict.committed:
	case verdict.inDoubt:
		tx.settle(tx.report(ErrOutcomeUnknown, tx.cause))
	case fenced && errors.Is(verdict.fatal, tx.cause):
		tx.settle(tx.report(ErrFenced, verdict.fatal))
	case fenced:
		tx.settle(tx.report(ErrFenced, fmt.Errorf("%w; it was being aborted because of: %w", verdict.fatal, tx.cause)))
	default:
		tx.settle(tx.report(ErrAborted, tx.cause))
	}
	tx.passTurn()
}

// verdict is what came of telling the coordinator to end a transaction.
type verdict struct {
	committed bool
	inDoubt   bool  // it may have committed
	aborted   bool  // and the coordinator has said so
	fatal     error // why the producer cannot go on
}

// prepare gets the records and the offsets written, side by side, and reports whether to commit.
func (tx *Tx) prepare() bool {
	p := tx.owner.p
	flush, err := p.beginFlush(false, nil)
	if err == nil {
		for i := 0; i < len(tx.offsets) && err == nil; i++ { // they no longer change
			err = tx.sendOffsets(&tx.offsets[i])
		}
		if err == nil {
			err = p.awaitFlush(tx.ctx, flush)
		}
		_ = p.endFlush(flush, nil) // a failed record has doomed the transaction already
	}
	p.mu.Lock()
	if err != nil {
		tx.doom(err)
	} else if tx.phase == preparing {
		tx.phase = committing
	}
	commit := tx.phase == committing
	p.mu.Unlock()
	tx.enlisters.Wait()
	return commit
}

// dropRecords fails the records that have no answer, and waits for their callbacks.
func (tx *Tx) dropRecords() {
	p := tx.owner.p
	p.mu.Lock()
	for part := range p.queuedPartitions() {
		tx.drop(part)
	}
	p.mu.Unlock()
	if flush, err := p.beginFlush(false, nil); err == nil {
		_ = p.endFlush(flush, p.awaitFlush(p.ctx, flush)) // they fail because of the abort, which is reported
	}
}

func (tx *Tx) drop(part *partition) {
	tx.owner.p.failQueued(part, never, tx.report(ErrAborted, tx.cause))
}

func (tx *Tx) commit() verdict {
	if !tx.wasBegun() {
		return verdict{committed: true}
	}
	doubt, err := tx.end(true)
	if err == nil {
		return verdict{committed: true}
	}
	p := tx.owner.p
	p.mu.Lock()
	if tx.cause = err; !doubt {
		tx.phase = aborting
	}
	p.mu.Unlock()
	if !errors.Is(err, protocol.ErrInvalidTxnState) && !errors.Is(err, protocol.ErrTransactionAbortable) {
		return verdict{inDoubt: doubt, fatal: err}
	}
	// A coordinator refuses to abort what has committed, so its consent ends any doubt.
	v := tx.rollBack()
	v.inDoubt = doubt && !v.aborted
	return v
}

func (tx *Tx) rollBack() verdict {
	if !tx.wasBegun() {
		return verdict{}
	}
	_, err := tx.end(false)
	if errors.Is(err, protocol.ErrInvalidTxnState) { // it never began, after all
		tx.note(&tx.stray)
		return verdict{}
	}
	return verdict{aborted: err == nil, fatal: err}
}

func (tx *Tx) wasBegun() bool {
	tx.owner.p.mu.Lock()
	defer tx.owner.p.mu.Unlock()
	return tx.begun
}

// note sets one of the transaction's flags.
func (tx *Tx) note(flag *bool) {
	tx.owner.p.mu.Lock()
	defer tx.owner.p.mu.Unlock()
	*flag = true
}

// renewEpoch keeps what is left of this transaction out of the next. It must follow
// an EndTxn that found the epoch current: Kafka lets a fenced producer's
// InitProducerId abort its successor's transaction.
func (tx *Tx) renewEpoch() error {
	t := tx.owner
	t.p.mu.Lock()
	gap, stray := tx.gap, tx.stray
	t.p.mu.Unlock()
	switch {
	case t.canRenew && (gap || stray):
		return t.initIdentity(t.p.ctx)
	case gap:
		return fmt.Errorf("before Kafka 2.5 a producer cannot go on after records have failed; make a new one: %w", protocol.ErrUnsupportedVersion)
	}
	return nil
}
