package producer

import (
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
	done    chan struct{} // closed when this one and all before it are empty
}

type cohorts struct {
	current *cohort
	closed  []*cohort // oldest first
}

func newCohorts() cohorts { return cohorts{current: new(cohort)} }

// cut closes the current cohort, and reports whether there was anything in it.
func (c *cohorts) cut() bool {
	if c.current.pending == 0 {
		return false
	}
	c.current.done = make(chan struct{})
	c.closed = append(c.closed, c.current)
	c.current = &cohort{id: c.current.id + 1}
	return true
}

func (c *cohorts) move(b *batch, to *cohort) {
	to.pending++
	c.leave(b.cohort)
	b.cohort = to
}

func (c *cohorts) leave(from *cohort) {
	from.pending--
	for len(c.closed) > 0 && c.closed[0].pending == 0 {
		close(c.closed[0].done)
		c.closed = c.closed[1:]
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
	done     chan struct{} // nil if there is nothing to wait for
	failures FlushError
}

func (p *Producer) beginFlush(closing bool) (*flush, error) {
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
	f := &flush{failures: FlushError{a.unreported.Failed, slices.Clone(a.unreported.First)}}
	if len(a.closed) > 0 {
		f.done = a.closed[len(a.closed)-1].done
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
	err := fmt.Errorf("flush: %w", ctx.Err())
	if part := p.oldest(); part != nil {
		err = fmt.Errorf("flush: records for topic %.300q have no answer: %w", part.topic.name, core.WithCause(ctx.Err(), p.whyWaiting(part)))
	}
	return err
}

func (p *Producer) endFlush(f *flush, waitErr error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.answers.flushes, f)
	p.answers.unreported = FlushError{}
	switch {
	case f.failures.Failed == 0:
		return waitErr
	case waitErr == nil:
		return &f.failures
	}
	return errors.Join(&f.failures, waitErr)
}
