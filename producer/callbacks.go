package producer

import (
	"bytes"
	"context"
	"runtime"
	"strconv"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
)

// notifier tells callers how their records fared. The producer's lock guards it.
type notifier struct {
	p        *Producer
	due      []*batch // These have callbacks to run.
	dueAdded chan struct{}
	account  account

	running   bool
	goroutine uint64 // This is the one that runs callbacks.
}

// inCallback reports whether the caller is inside a callback, where waiting for
// the producer would never end. It is asked only by calls that are about to wait.
func (n *notifier) inCallback() bool { return n.running && n.goroutine == goroutineID() }

func goroutineID() uint64 {
	var buf [40]byte
	words := bytes.Fields(buf[:runtime.Stack(buf[:], false)]) // A stack begins "goroutine 7 [running]:".
	id, _ := strconv.ParseUint(string(words[1]), 10, 64)
	return id
}

// answer tells everyone the outcome of a batch that has left its queue and its account.
// It wakes each Send at once, so that none depends on a slow callback.
func (n *notifier) answer(b *batch) {
	p := n.p
	records := int(b.count - b.withdrawn)
	if records == 0 {
		n.finish(b)
		return
	}
	if b.err != nil {
		b.err = &Error{Topic: b.topic, Partition: b.partition, Err: b.err, maybeWritten: b.maybeStored}
		p.lastErr = b.err
		p.sequencer.recordsFailed(b.err, b.isNumbered())
		p.flushes.recordFailure(&b.recipients)
	}
	p.report.Sent(b.topic, records, b.err)
	p.report.Took(context.Background(), telemetry.Send, telemetry.Subject{Topic: b.topic}, p.clock.now()-b.created, b.err)
	if b.waiters > 0 || b.toConsumers > 0 {
		answerWithoutCallbacks(&b.recipients)
	}
	if b.callbacks == 0 {
		n.finish(b)
		return
	}
	p.budget.charge(&n.account, b.recipients.memory())
	n.due = append(n.due, b)
	core.Signal(n.dueAdded)
}

func answerWithoutCallbacks(r *recipients) {
	for i := range r.listeners {
		switch l := &r.listeners[i]; {
		case l.waiter != nil:
			l.waiter.answer(r.receipt(l.index), r.err)
		case l.hold != nil && !l.hasCallersCallback():
			l.hold.Release(r.err)
		}
	}
}

// finish ends the life of a batch. One that still awaits a response is not reused.
func (n *notifier) finish(b *batch) {
	n.p.flushes.leave(b.group)
	if !b.inFlight() {
		clear(b.listeners)
		n.p.batches.Put(b)
	}
}

// run runs callbacks until stop is called and the last has returned.
func (n *notifier) run() {
	p := n.p
	id := goroutineID()
	var taken []*batch
	for range n.dueAdded {
		p.mu.Lock()
		taken, n.due = n.due, taken[:0]
		n.goroutine = id
		for _, b := range taken {
			n.running = true
			p.mu.Unlock()
			runCallbacks(&b.recipients)
			p.mu.Lock()
			n.running = false
			p.budget.release(&n.account, b.recipients.memory())
			n.finish(b)
		}
		p.mu.Unlock()
		clear(taken)
	}
}

func (n *notifier) stop() { close(n.dueAdded) }

func runCallbacks(r *recipients) {
	for i := range r.listeners {
		l := &r.listeners[i]
		if l.callback != nil {
			l.callback(r.receipt(l.index), r.err)
		}
		if l.hold != nil && l.hasCallersCallback() {
			l.hold.Release(nil)
		}
	}
}
