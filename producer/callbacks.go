package producer

import (
	"bytes"
	"runtime"
	"strconv"
	"time"

	"github.com/ottla/ottla/internal/core"
)

// answers is the state of telling callers how their records fared.
type answers struct {
	cohorts
	unreported FlushError
	scoped     failureLog

	due      []*batch // whose callbacks must run
	dueAdded chan struct{}
	running  bool
	runner   uint64 // the goroutine that runs callbacks
}

func newAnswers() answers {
	return answers{cohorts: newCohorts(), dueAdded: make(chan struct{}, 1)}
}

// inCallback reports whether the caller is inside a callback, where waiting for
// the producer would never end. It is asked only by calls that are about to wait.
func (a *answers) inCallback() bool { return a.running && a.runner == goroutineID() }

func goroutineID() uint64 {
	var buf [40]byte
	words := bytes.Fields(buf[:runtime.Stack(buf[:], false)]) // "goroutine 7 [running]:"
	id, _ := strconv.ParseUint(string(words[1]), 10, 64)
	return id
}

// answerSettled answers the settled batches at the front of a partition.
func (p *Producer) answerSettled(part *partition) {
	for b := part.pop(); b != nil; b = part.pop() {
		if b.err == nil {
			p.report.Delivered(part.topic.name, len(b.buf))
		}
		p.release(b)
		p.answer(b)
	}
	if part.head == nil {
		part.lastErr, part.failures = nil, 0
		if part.sender != nil {
			delete(part.sender.queued, part)
		}
	}
	p.reassess(part)
}

func (p *Producer) release(b *batch) {
	p.charge(b, -b.charged)
	p.memory.give(b.buf)
	b.buf = nil
	p.announceRoom()
}

// answer wakes each Send at once, so that none depends on a slow callback.
func (p *Producer) answer(b *batch) {
	if b.err != nil {
		b.err = b.part.failure(b.err, b.doubt)
		if p.lastErr = b.err; p.txn != nil {
			p.txn.failed(b)
		}
		if unheard := int(b.count) - b.heard; unheard > 0 {
			p.answers.unreported.add(unheard, b.err)
			for f := range p.answers.flushes {
				f.failures.add(unheard, b.err)
			}
			if unheard > b.held {
				p.answers.scoped.add(unheard-b.held, b.err)
			}
		}
	}
	p.reportAnswer(b)
	if b.callbacks < len(b.listeners) || b.held > 0 {
		for _, l := range b.listeners {
			if w := l.waiter; w != nil {
				w.receipt, w.err = b.receipt(l.index), b.err
				w.answered <- struct{}{}
			} else if l.hold != nil && !l.hasUserCallback() {
				l.hold.Release(b.err)
			}
		}
	}
	if b.callbacks == 0 {
		p.retire(b)
		return
	}
	p.memory.used += b.callbackCost()
	p.answers.due = append(p.answers.due, b)
	select {
	case p.answers.dueAdded <- struct{}{}:
	default:
	}
}

// retire ends the life of a batch.
func (p *Producer) retire(b *batch) {
	p.answers.leave(b.cohort)
	if !b.inFlight { // or its reply is still to land
		clear(b.listeners)
		p.batches.Put(b)
	}
}

// failQueued fails the batches that were created by a time. One that is being
// written is left, with those behind it, for the steward to come back to.
func (p *Producer) failQueued(part *partition, createdBy time.Duration, err error) {
	for b := part.head; b != nil && b.created <= createdBy && !b.writing; b = b.next {
		if !b.settled {
			part.fail(b, err)
		}
	}
	p.answerSettled(part)
}

// endWriting brings the steward back to a batch that failQueued may have left.
func (p *Producer) endWriting(b *batch) {
	if b.writing = false; p.fatal != nil || b.part.topic.refused {
		p.steward.ringBy(0)
	}
}

// abandonQueued is failQueued for an error that does not itself say what went wrong.
func (p *Producer) abandonQueued(part *partition, createdBy time.Duration, err error) {
	p.failQueued(part, createdBy, core.WithCause(err, p.whyWaiting(part)))
}

// failAlone answers a record that is in no batch.
func (p *Producer) failAlone(part *partition, l listener, from arrival, err error) {
	b := &batch{part: part, created: from.at, cohort: from.cohort, offset: -1, err: err}
	from.cohort.pending++
	b.listen(l)
	p.answer(b)
}

// runCallbacks runs until the steward has answered the last record.
func (p *Producer) runCallbacks() {
	a := &p.answers
	id := goroutineID()
	var taken []*batch
	for range a.dueAdded {
		p.mu.Lock()
		taken, a.due = a.due, taken[:0]
		a.runner = id
		for _, b := range taken {
			a.running = true
			p.mu.Unlock()
			for _, l := range b.listeners {
				if l.callback != nil {
					l.callback(b.receipt(l.index), b.err)
				}
				if l.hold != nil && l.hasUserCallback() {
					l.hold.Release(nil)
				}
			}
			p.mu.Lock()
			a.running = false
			p.memory.used -= b.callbackCost()
			p.announceRoom()
			p.retire(b)
		}
		p.mu.Unlock()
		clear(taken)
	}
}
