package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla/ottla"
)

// Result is the outcome of one record of a SendAll.
type Result struct {
	Receipt
	// Err is nil if the record was stored, and otherwise what Send would have returned.
	Err error
}

// SendAll writes records in batches, and waits until each has its outcome. It does not linger.
// The results are in the order of the records, and so is what each partition stores.
//
// It is not atomic: a record that fails does not stop the others. The error is nil if all
// were stored. It matches a cause, or ErrNotWritten, only if that holds for every record.
// Where it does not match ErrNotWritten it matches ErrMaybeWritten, and the results say which to send again.
//
// If ctx ends first, each record that has no answer is dealt with as by Send.
// Records that do not fit in the buffer wait for room, as with Enqueue.
func (p *Producer) SendAll(ctx context.Context, records ...ottla.Record) ([]Result, error) {
	return p.sendAll(ctx, records, nil)
}

// SendAll is [Producer.SendAll] in the transaction. If any record fails, the transaction is aborted.
func (tx *Tx) SendAll(ctx context.Context, records ...ottla.Record) ([]Result, error) {
	results, err := tx.owner.p.sendAll(ctx, records, tx)
	return results, tx.check(err)
}

// waiterSet is the waiters of one SendAll. The producer's lock guards it while any of its records is in the producer.
type waiterSet struct {
	waiters []waiter
	// adding says that more records are to come, so the senders need not be woken yet.
	adding bool
	// unanswered is the number of records taken less the number of answers. The first is added once adding ends.
	unanswered int
	complete   chan struct{}
}

// maxPooledWaiters keeps one huge call from leaving its memory in the pool.
const maxPooledWaiters = 1 << 14

func (p *Producer) newWaiterSet(size int) *waiterSet {
	set, _ := p.waiterSets.Get().(*waiterSet)
	if set == nil {
		set = &waiterSet{complete: make(chan struct{}, 1)}
	}
	set.waiters = slices.Grow(set.waiters[:0], size)[:size]
	set.adding = true
	return set
}

// countAnswer wakes the caller at the last answer.
func (s *waiterSet) countAnswer() {
	s.unanswered--
	if s.unanswered == 0 && !s.adding {
		s.complete <- struct{}{}
	}
}

func (p *Producer) sendAll(ctx context.Context, records []ottla.Record, tx *Tx) ([]Result, error) {
	results := make([]Result, len(records))
	set := p.newWaiterSet(len(records))
	taken := p.acceptAll(ctx, records, tx, set, results)
	answered := p.awaitAll(ctx, set, taken, results)

	failed, tracing := 0, p.report.Tracing()
	for i := range results {
		result, w := &results[i], &set.waiters[i]
		if result.Err == nil {
			result.Receipt, result.Err = w.receipt, w.err
		}
		if result.Err != nil {
			failed++
		}
		if tracing {
			endSend(w.span, result.Receipt, result.Err)
		}
	}
	// After a wait that was cut short, batches still point at the waiters.
	if answered && cap(set.waiters) <= maxPooledWaiters {
		clear(set.waiters)
		p.waiterSets.Put(set)
	}
	if failed > 0 {
		return results, newSendAllError(results, failed)
	}
	return results, nil
}

// longestRun is how many records of a call share a hold of the lock, and a reading of the clock. They take microseconds.
const longestRun = 64

// acceptAll returns how many records were taken, and puts the refusal of each other one in results.
func (p *Producer) acceptAll(ctx context.Context, records []ottla.Record, tx *Tx, set *waiterSet, results []Result) (taken int) {
	for i := range set.waiters {
		set.waiters[i].set = set
	}
	var aborted error
	for next := 0; next < len(records); {
		c := call{tx: tx}
		c.listener.waiter = &set.waiters[next]
		run, err := 0, cmp.Or(aborted, ctx.Err())
		switch {
		case err != nil:
			err = c.refusal(&records[next], err)
		case p.report.Tracing(): // A tracer must not be called under the lock.
			err = p.accept(ctx, &records[next], &c)
			if err == nil {
				run = 1
			}
		default:
			run, err = p.bufferRun(ctx, records[next:min(next+longestRun, len(records))], set.waiters[next:], &c)
			if err != nil {
				p.noteRefusal(&c, err)
			}
		}
		taken += run
		next += run
		if err == nil {
			continue
		}
		results[next] = Result{Receipt{Partition: -1, Offset: -1}, err}
		next++
		if tx != nil && aborted == nil {
			// The transaction hears of it at once, or a commit could go ahead without the record.
			_ = tx.check(err)
			aborted = errOtherRecordFailed
		}
	}
	return taken
}

// bufferRun takes records until one is refused or has had to wait, and returns how many it took.
func (p *Producer) bufferRun(ctx context.Context, records []ottla.Record, waiters []waiter, c *call) (taken int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.leaveLine(c)
	for ; taken < len(records) && c.place == nil; taken++ {
		c.listener.waiter = &waiters[taken]
		if err := p.bufferLocked(ctx, &records[taken], c); err != nil {
			return taken, err
		}
	}
	return taken, nil
}

var errOtherRecordFailed = errors.New("an earlier record of its transaction was refused")

// awaitAll reports whether every record that was taken has its answer.
// If ctx ends first, it withdraws what it can, and puts those failures in results.
func (p *Producer) awaitAll(ctx context.Context, set *waiterSet, taken int, results []Result) bool {
	p.mu.Lock()
	set.adding = false
	set.unanswered += taken
	answered := set.unanswered == 0
	p.wakeSenders()
	p.mu.Unlock()
	if answered {
		return true
	}
	select {
	case <-set.complete:
		return true
	case <-ctx.Done():
	}
	// All are withdrawn under one hold of the lock, so that no record is sent after an earlier one of its partition was taken out.
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range results {
		if w := &set.waiters[i]; results[i].Err == nil && !w.hasAnswer {
			failure := p.withdraw(w, ctx.Err())
			results[i] = Result{Receipt{Topic: failure.Topic, Partition: failure.Partition, Offset: -1}, failure}
		}
	}
	return false
}

// sendAllError is the error of a SendAll in which some records failed.
type sendAllError struct {
	records, failed int
	// causes has the failures in order. One that follows itself, as for the records of a batch, is there once.
	causes []error
}

func newSendAllError(results []Result, failed int) *sendAllError {
	e := &sendAllError{records: len(results), failed: failed}
	for _, result := range results {
		if result.Err != nil {
			e.causes = append(e.causes, result.Err)
		}
	}
	e.causes = slices.Compact(e.causes)
	return e
}

func (e *sendAllError) Error() string {
	return fmt.Sprintf("%d of %d records failed; the first: %v", e.failed, e.records, e.causes[0])
}

// Is matches what holds for every record, so that a caller who sends them all again on ErrNotWritten repeats none.
func (e *sendAllError) Is(target error) bool {
	if target == ErrMaybeWritten {
		return !e.Is(ErrNotWritten)
	}
	differs := func(cause error) bool { return !errors.Is(cause, target) }
	return e.failed == e.records && !slices.ContainsFunc(e.causes, differs)
}
