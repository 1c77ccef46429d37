package producer

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ottla/ottla/internal/core"
)

// A flushGroup is the batches and waiting records that were begun between two flushes.
// A flush waits for the groups before it, so records that keep coming cannot hold it up.
type flushGroup struct {
	id      uint64
	pending int
}

// flushTracker knows what each flush waits for, and which failures it must report.
// The producer's lock guards it.
type flushTracker struct {
	current *flushGroup
	closed  []*flushGroup // These still have something pending. The oldest is first.
	active  map[*flush]struct{}

	unreported FlushError // No Flush or Close outside a scope has returned these yet.
	scoped     failureLog
}

// flush is one call of Flush or Close. Each has its own list of failures, so
// that of two at once, neither can return nil because the other took the error.
type flush struct {
	before   uint64        // It waits for the groups with lower ids.
	done     chan struct{} // It is nil if there is nothing to wait for.
	failures FlushError

	// A flush under a scope takes its failures from the failureLog instead, from an epoch on.
	scope     *core.FlushScope
	fromEpoch uint64
}

func newFlushTracker() flushTracker {
	return flushTracker{current: new(flushGroup), active: map[*flush]struct{}{}}
}

// closeGroup begins a new group, unless the current one is empty, and reports whether it did.
func (t *flushTracker) closeGroup() bool {
	if t.current.pending == 0 {
		return false
	}
	t.closed = append(t.closed, t.current)
	t.current = &flushGroup{id: t.current.id + 1}
	return true
}

func (t *flushTracker) move(b *batch, to *flushGroup) {
	to.pending++
	t.leave(b.group)
	b.group = to
}

// leave forgets a closed group as soon as it is empty, so that they cannot pile up behind a stuck one.
func (t *flushTracker) leave(from *flushGroup) {
	from.pending--
	if from.pending > 0 || from == t.current {
		return
	}
	at, _ := slices.BinarySearchFunc(t.closed, from.id, func(g *flushGroup, id uint64) int { return cmp.Compare(g.id, id) })
	if at > 0 {
		t.closed = slices.Delete(t.closed, at, at+1)
		return
	}
	t.closed = t.closed[1:]
	for f := range t.active {
		if from.id < f.before && (len(t.closed) == 0 || t.closed[0].id >= f.before) {
			close(f.done)
		}
	}
}

// recordFailure notes the failed records whose callers have no other way to hear of it.
func (t *flushTracker) recordFailure(r *recipients) {
	records := int(r.count) - r.toCallers
	if records == 0 {
		return
	}
	t.unreported.add(records, r.err)
	for f := range t.active {
		f.failures.add(records, r.err)
	}
	if records > r.toConsumers {
		t.scoped.add(records-r.toConsumers, r.err)
	}
}

// begin starts a flush that waits for the closed groups. The scope may be nil.
func (t *flushTracker) begin(scope *core.FlushScope) *flush {
	f := &flush{scope: scope}
	if scope != nil {
		f.fromEpoch = t.scoped.firstUnreported(scope)
	} else {
		f.failures.merge(&t.unreported)
	}
	if len(t.closed) > 0 {
		f.before, f.done = t.current.id, make(chan struct{})
	}
	t.active[f] = struct{}{}
	return f
}

// end returns the result of a flush, whose wait has ended with waitErr.
func (t *flushTracker) end(f *flush, waitErr error) error {
	delete(t.active, f)
	if f.scope != nil {
		f.failures = t.scoped.report(f.scope, f.fromEpoch)
	} else {
		t.unreported = FlushError{}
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
