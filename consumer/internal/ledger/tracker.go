package ledger

import (
	"slices"
	"sort"

	"github.com/ottla/ottla/consumer/internal/records"
)

// Tracker follows the oldest unfinished offset of a partition while records
// finish in any order. Its memory grows with the gaps, and not with the records.
type Tracker struct {
	oldest records.Position
	above  []finishedRange // in order, and touching neither each other nor oldest
}

// finishedRange keeps the epoch of its end, which a commit needs once it has got that far.
type finishedRange struct {
	from int64
	to   records.Position
}

// NewTracker returns a tracker for which everything below a position has finished.
func NewTracker(at records.Position) Tracker { return Tracker{oldest: at} }

// Oldest returns the position below which everything has finished.
func (t *Tracker) Oldest() records.Position { return t.oldest }

// Finish marks the offsets from one up to a position. None may have finished before.
func (t *Tracker) Finish(from int64, to records.Position) {
	if from >= to.Offset {
		return
	}
	i := sort.Search(len(t.above), func(i int) bool { return t.above[i].from > from })
	joinsNext := i < len(t.above) && t.above[i].from == to.Offset
	var before *records.Position
	switch {
	case from == t.oldest.Offset:
		before = &t.oldest
	case i > 0 && t.above[i-1].to.Offset == from:
		before = &t.above[i-1].to
	}
	switch {
	case before != nil && joinsNext:
		*before = t.above[i].to
		t.above = slices.Delete(t.above, i, i+1)
	case before != nil:
		*before = to
	case joinsNext:
		t.above[i].from = from
	default:
		t.above = slices.Insert(t.above, i, finishedRange{from, to})
	}
}

// Finished returns the ranges above Oldest. Those of an earlier owner are added
// as far as they lie from the offset read on, which the tracker has not seen yet.
func (t *Tracker) Finished(inherited records.Finished, read int64) records.Finished {
	var all records.Finished
	for _, r := range t.above {
		all.Ranges = append(all.Ranges, records.Range{From: r.from, To: r.to.Offset})
		all.Epoch = r.to.Epoch
	}
	for _, r := range inherited.From(read).Ranges {
		r.From = max(r.From, read)
		last := len(all.Ranges) - 1
		if last >= 0 && all.Ranges[last].To == r.From {
			all.Ranges[last].To = r.To
		} else {
			all.Ranges = append(all.Ranges, r)
		}
		all.Epoch = inherited.Epoch
	}
	return all
}
