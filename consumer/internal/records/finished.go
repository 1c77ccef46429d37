package records

import (
	"math"
	"sort"
)

// Range is the offsets from From up to, and not including, To.
type Range struct{ From, To int64 }

// Finished is the offsets above a position that have been handled already. Its
// ranges are in order, neither touch nor overlap, and never change.
type Finished struct {
	Ranges []Range
	// Epoch is the leader epoch of the highest finished record. The ranges hold
	// only in a log that still has that epoch up to their end.
	Epoch int32
}

// Empty reports whether there is no range.
func (f Finished) Empty() bool { return len(f.Ranges) == 0 }

// End returns the offset after the last range. There must be one.
func (f Finished) End() int64 { return f.Ranges[len(f.Ranges)-1].To }

// From returns the ranges that end after an offset. The first may begin before it.
func (f Finished) From(offset int64) Finished {
	first := sort.Search(len(f.Ranges), func(i int) bool { return f.Ranges[i].To > offset })
	return Finished{f.Ranges[first:], f.Epoch}
}

// Without returns a cursor over the records from the current one on that are not finished.
func (c *Cursor) Without(finished Finished) Cursor {
	if finished.Empty() {
		return *c
	}
	kept := &chunk{end: c.chunk.end, bytes: c.chunk.bytes}
	ranges := finished.Ranges
	var open *span // the source of the last kept span, while the next record would extend that
	var start int
	for cursor := *c; cursor.Len() > 0; cursor.Advance() {
		offset := cursor.Offset()
		for len(ranges) > 0 && ranges[0].To <= offset {
			ranges = ranges[1:]
		}
		if len(ranges) > 0 && ranges[0].From <= offset {
			open = nil
			continue
		}
		if open != cursor.span {
			open, start = cursor.span, cursor.record.start
			kept.spans = append(kept.spans, span{header: open.header})
		}
		kept.spans[len(kept.spans)-1].data = open.data[start:cursor.record.end]
		kept.count++
		kept.last = offset
	}
	kept.bytes += cap(kept.spans) * spanBytes
	return kept.cursor()
}

// Below returns a cursor whose piece ends at an offset, which must not lie beyond its end.
func (c *Cursor) Below(offset int64) Cursor {
	below := c.Without(Finished{Ranges: []Range{{offset, math.MaxInt64}}})
	below.chunk.end = Position{offset, c.PositionAt(offset).Epoch}
	return below
}
