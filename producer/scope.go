package producer

import (
	"maps"
	"slices"
	"weak"

	"github.com/ottla/ottla/internal/core"
)

// maxFlushEpochs bounds a failureLog. Beyond it the two oldest entries are merged,
// so a scope that has a failure among them may hear of some earlier ones with it.
const maxFlushEpochs = 64

// failureLog keeps the failures that a Flush under a core.FlushScope reports.
type failureLog struct {
	entries []epochFailures // The oldest is first.
	// unreported has the first epoch that a scope has yet to hear of. A scope that
	// has heard of no failure is absent.
	unreported map[weak.Pointer[core.FlushScope]]uint64
}

type epochFailures struct {
	epoch    uint64
	failures FlushError
}

func (l *failureLog) add(records int, err error) {
	epoch := core.FlushEpoch()
	if len(l.entries) == 0 || l.entries[len(l.entries)-1].epoch != epoch {
		l.entries = append(l.entries, epochFailures{epoch: epoch})
	}
	l.entries[len(l.entries)-1].failures.add(records, err)
	if len(l.entries) > maxFlushEpochs {
		oldest, next := &l.entries[0], &l.entries[1]
		oldest.failures.merge(&next.failures)
		oldest.epoch = next.epoch
		l.entries = slices.Delete(l.entries, 1, 2)
	}
}

// firstUnreported returns the first epoch whose failures scope has not heard of.
func (l *failureLog) firstUnreported(scope *core.FlushScope) uint64 {
	if len(l.unreported) == 0 {
		return scope.Epoch()
	}
	return max(scope.Epoch(), l.unreported[weak.Make(scope)])
}

// report returns the failures from an epoch on, and notes that scope has heard of them.
func (l *failureLog) report(scope *core.FlushScope, from uint64) FlushError {
	var failures FlushError
	for i := range l.entries {
		if l.entries[i].epoch >= from {
			failures.merge(&l.entries[i].failures)
		}
	}
	if failures.Failed == 0 {
		return failures
	}
	if l.unreported == nil {
		l.unreported = map[weak.Pointer[core.FlushScope]]uint64{}
	}
	maps.DeleteFunc(l.unreported, func(s weak.Pointer[core.FlushScope], _ uint64) bool { return s.Value() == nil })
	l.unreported[weak.Make(scope)] = core.NextFlushEpoch()
	return failures
}
