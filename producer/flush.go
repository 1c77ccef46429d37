package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla/ottla/internal/core"
)

// A cohort is the batches opened between two flushes. A flush waits for the
// cohorts before it, so records that keep coming cannot hold it up.
type cohort struct {
	id      uint64
	pending int
}

type cohorts struct {
	current *cohort
	closed  []*cohort // those that still have batches, oldest first
	flushes map[*flush]struct{}
}

func newCohorts() cohorts { return cohorts{current: new(cohort), flushes: map[*flush]struct{}{}} }

// cut closes the current cohort, and reports whether there was anything in it.
func (c *cohorts) cut() bool {
	if c.current.pending == 0 {
		return false
	}
	c.closed = append(c.closed, c.current)
	c.current = &cohort{id: c.current.id + 1}
	return true
}

func (c *cohorts) move(b *batch, to *cohort) {
	to.pending++
	c.leave(b.cohort)
	b.cohort = to
}

// leave forgets a closed cohort as soon as it is empty, so that they cannot pile up behind a stuck one.
func (c *cohorts) leave(from *cohort) {
	if from.pending--; from.pending > 0 || from == c.current {
		return
	}
	at, _ := slices.BinarySearchFunc(c.closed, from.id, func(c *cohort, id uint64) int { return cmp.Compare(c.id, id) })
	if at > 0 {
		c.closed = slices.Delete(c.closed, at, at+1)
		return
	}
	c.closed = c.closed[1:]
	for f := range c.flushes {
		if from.id < f.before && (len(c.closed) == 0 || c.closed[0].id >= f.before) {
			close(f.done)
		}
	}
}

// hurry ends the lingering of every batch that exists now.
func (p *Producer) hurry() {
	if p.answers.cut() {
		for _, s := range p.senders {
			s.alarm.ringBy(0)
		}
	}
}

// flush is one call of Flush or Close. Each has its own list of failures, so
// that of two at once, neither can return nil because the other took the error.
type flush struct {
	before   uint64        // it waits for the cohorts with lower ids
	done     chan struct{} // nil if there is nothing to wait for
	failures FlushError

	// A flush under a scope reports the failures from an epoch on, and not those above.
	scope     *core.FlushScope
	fromEpoch uint64
}

func (p *Producer) beginFlush(closing bool, scope *core.FlushScope) (*flush, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &p.answers
	switch {
	case a.inCallback():
		return nil, fmt.Errorf("producer: %w", errInCallback)
	case closing:
		p.closing = true
		p.announceRoom()
	case p.closing:
		return nil, errClosed
	}
	p.hurry()
	f := &flush{scope: scope}
	if scope != nil {
		f.fromEpoch = a.scoped.firstUnreported(scope)
	} else {
		f.failures.merge(&a.unreported)
	}
	if len(a.closed) > 0 {
		f.before, f.done = a.current.id, make(chan struct{})
	}
	a.flushes[f] = struct{}{}
	return f, nil
}

func (p *Producer) awaitFlush(ctx context.Context, f *flush) error {
	if f.done == nil {
		return nil
	}
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if part := p.oldest(); part != nil {
		return unansweredError{part.failure(core.WithCause(ctx.Err(), p.whyWaiting(part)), true)}
	}
	return fmt.Errorf("flush: %w", ctx.Err())
}

func (p *Producer) endFlush(f *flush, waitErr error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.answers.flushes, f)
	if f.scope != nil {
		f.failures = p.answers.scoped.report(f.scope, f.fromEpoch)
	} else {
		p.answers.unreported = FlushError{}
	}
	switch {
	case f.failures.Failed == 0:
		return waitErr
	case waitErr == nil:
		return &f.failures
	case isMaybeWritten(waitErr):
		f.failures.unanswered = waitErr
		return &f.failures
	}
	return errors.Join(&f.failures, waitErr)
}
