package consumer

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/producer"
)

// longestIntake is how long a transaction goes on starting handlers. Readers see nothing of it until it ends.
const longestIntake = time.Second

// round is the handler calls of one transaction.
type round struct {
	*pipeline
	parts   []*part
	before  int64 // no record at this offset or above is started, unless alone
	alone   bool  // the round is for the setback
	retried int   // and it has failed so often

	handling context.Context // of handlers; if it ends, the transaction must not commit
	cancel   context.CancelCauseFunc
	tx       *producer.Tx
	handlers sync.WaitGroup
	started  atomic.Bool
	full     atomic.Bool // start no more
	failed   atomic.Pointer[setback]
	repeats  []Repeat // set if a stop has cut handlers short
}

// run is the transaction's function.
func (r *round) run(ctx context.Context, tx *producer.Tx) error {
	r.tx = tx
	r.handling, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	done := make(chan struct{})
	r.start()
	go func() {
		defer close(done)
		r.handlers.Wait()
	}()
	r.await(done)
	if err := context.Cause(r.handling); err != nil || r.cfg.BeforeCommit == nil {
		return err
	}
	if err := r.cfg.BeforeCommit(ctx); err != nil {
		return Permanent(fmt.Errorf("the BeforeCommit hook failed: %w", err))
	}
	return nil
}

func (r *round) start() {
	switch {
	case r.alone:
		s := r.setback
		r.retried = s.failures
		r.handlers.Go(func() { r.dealWith(s) })
	case r.cfg.Concurrency == 1:
		r.handlers.Go(func() {
			for _, p := range r.parts {
				r.inOrder(p)
			}
		})
	default:
		slots := make(chan struct{}, r.cfg.Concurrency)
		for _, p := range r.parts {
			r.handlers.Go(func() { r.sideBySide(p, slots) })
		}
	}
}

// await returns when the handlers have, or when a stop can wait for them no longer.
func (r *round) await(done <-chan struct{}) {
	// Each abort halves the intake, or a backlog could make every transaction outlast its timeout.
	intake, stuck := time.NewTimer(min(r.cfg.CommitInterval, longestIntake)>>r.aborts), time.NewTimer(r.cfg.StuckAfter)
	defer intake.Stop()
	defer stuck.Stop()
	for {
		select {
		case <-done:
			return
		case <-intake.C:
			r.full.Store(true)
		case <-r.memberChanged(): // the next poll takes the change, signal or not
			r.full.Store(true)
			r.checkOwnership()
		case <-stuck.C:
			err := fmt.Errorf("consumer: %w: a handler has held its transaction up for %v", ErrStuck, r.cfg.StuckAfter)
			r.client.Faults().Warn("consumer's transaction is stuck", r.subject(""), "error", err)
			r.setProblem(err)
			r.failingSince = time.Now().Add(-r.cfg.StuckAfter)
		case <-r.draining.Done():
			r.cutShort(done)
			return
		}
	}
}

func (r *round) checkOwnership() {
	for _, p := range r.parts {
		if t := p.tenure; t.grant != 0 && !r.currentMember().Holds(t.TopicPartition, t.grant) {
			r.cancel(&Error{t.TopicPartition, noOffset, ErrNotOwned})
		}
	}
}

func (r *round) cutShort(done <-chan struct{}) {
	r.cancel(context.Canceled)
	for _, p := range r.parts {
		if p.seal(); p.yielded() > p.first.Offset() {
			r.repeats = append(r.repeats, Repeat{p.tenure.TopicPartition, p.first.Offset(), p.yielded() - 1})
		}
	}
	select {
	case <-done:
	case <-time.After(cancelGrace):
		r.logger().Warn("consumer leaves behind handlers that ignore their context")
	}
}

// claim makes a record part of the transaction, if there is still time. The first always has it.
func (r *round) claim(p *part, offset int64) bool {
	if r.handling.Err() != nil || r.asked.Err() != nil || r.full.Load() && r.started.Load() || !p.claim(offset) {
		return false
	}
	if !r.started.Load() {
		r.started.Store(true)
	}
	return true
}

func (r *round) inOrder(p *part) {
	decoder := newDecoder(p.tenure.TopicPartition)
	for cursor := p.first; cursor.Len() > 0 && cursor.Offset() < r.before && r.claim(p, cursor.Offset()); cursor.Advance() {
		r.call(p, decoder.at(&cursor))
	}
}

// sideBySide starts each record of a part once it has a slot, and the last record that it must follow has finished.
func (r *round) sideBySide(p *part, slots chan struct{}) {
	decoder := newDecoder(p.tenure.TopicPartition)
	last := map[string]chan struct{}{}
	for cursor := p.first; cursor.Len() > 0 && cursor.Offset() < r.before; cursor.Advance() {
		m, finished := decoder.at(&cursor), make(chan struct{})
		if key, ordered := r.cfg.Order.keyOf(m.Key); ordered {
			if earlier := last[key]; earlier != nil {
				<-earlier
			}
			last[key] = finished
		}
		if slots <- struct{}{}; !r.claim(p, m.Offset) {
			<-slots
			return
		}
		r.handlers.Go(func() {
			defer func() { close(finished); <-slots }()
			r.call(p, m)
		})
	}
}

// keyOf returns what records of a partition have in common if they must not overtake each other.
func (o Order) keyOf(key []byte) (_ string, ordered bool) {
	if o == ByKey {
		return string(key), key != nil
	}
	return "", o == ByPartition
}

func (r *round) dealWith(s *setback) {
	p := r.parts[0]
	switch {
	case !r.claim(p, s.message.Offset), s.verdict == skip:
	case s.verdict == deadLetter:
		if err := r.tx.Enqueue(s.span.Parent(r.handling), r.cfg.deadLetterFor(&s.message, s.attempts, s.last), nil); err != nil {
			r.cancel(err)
		}
	default:
		r.call(p, s.message)
	}
}

// call runs the handler. Once the transaction is doomed, an error says nothing of the record.
func (r *round) call(p *part, m Message) {
	err, span := errGoexit, telemetry.Span{}
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		if err != nil && r.handling.Err() == nil {
			r.failed.CompareAndSwap(nil, &setback{tenure: p.tenure, message: m, span: span, retries: retries{last: err}})
			r.cancel(err)
		}
	}()
	if !r.report.Observing() {
		err = r.handle(r.handling, r.tx, m)
		return
	}
	span, err = r.traceOne(r.handling, m, r.retried+1, func(ctx context.Context, m Message) error { return r.handle(ctx, r.tx, m) })
}
