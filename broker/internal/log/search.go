package log

import (
	"errors"

	"github.com/ottla/ottla/internal/wire"
)

// slice finds the batches for Read. If it meets damage after the first, it
// returns those before, and the next Read reports it.
func (c *cursor) slice(offset, upTo, maxBytes int64, atLeastOne bool) Slice {
	if !c.seek(offset) || c.header.LastOffset() >= upTo || c.size > maxBytes && !atLeastOne {
		return Slice{}
	}
	s := Slice{file: c.segment.file, position: c.position, length: c.size, next: c.header.LastOffset() + 1}
	s.first = max(offset, c.header.BaseOffset)
	s.mayStartEmpty = c.mayBeEmptyFrom(offset)
	maxBytes = min(maxBytes, c.limit)
	if c.endOffset <= upTo && c.limit-s.position <= maxBytes {
		s.length, s.next = c.limit-s.position, c.endOffset
		return s
	}
	// The batch of the last entry within the bounds may reach beyond them. That of the one before cannot.
	within := c.offsets.countWhile(func(offset, position int64) bool {
		return c.segment.base+offset < upTo && position-s.position <= maxBytes
	})
	ok := true
	if within > 1 && c.offsets[:(within-1)*offsetEntrySize].lastPosition() > s.position {
		ok = c.jump(within - 1)
	}
	if errors.Is(c.err, errStaleIndex) {
		return s
	}
	for ; ok && c.header.LastOffset() < upTo && c.position+c.size-s.position <= maxBytes; ok = c.next() {
		s.length, s.next = c.position+c.size-s.position, c.header.LastOffset()+1
	}
	return s
}

// mayBeEmptyFrom reports whether compaction may have taken all of the current batch's records from an offset on.
func (c *cursor) mayBeEmptyFrom(offset int64) bool {
	return int64(c.header.Count) <= max(offset-c.header.BaseOffset, 0)
}

// hasRecordFrom reports whether the current batch has a record at or after an offset.
// One that cannot be decoded counts as having one, so that it is never skipped.
func (c *cursor) hasRecordFrom(offset int64) bool {
	if !c.mayBeEmptyFrom(offset) {
		return true
	}
	return c.header.Count > 0 && !c.eachRecord(func(record *wire.Record) bool {
		return c.header.BaseOffset+int64(record.OffsetDelta) < offset
	})
}

// searchByTime searches one segment, and reports whether to go on with the next.
func (c *cursor) searchByTime(time *int64, from, upTo int64, visit func(Found) bool) bool {
	first := from
	if n := c.times.countWhile(func(entryTime, _ int64) bool { return entryTime <= *time }); n > 0 {
		_, offset := c.times.entry(n - 1)
		first = max(first, c.segment.base+offset)
	}
	h := &c.header
	for ok := c.seek(first); ok && h.BaseOffset < upTo; ok = c.next() {
		if h.MaxTime < *time || h.Count == 0 {
			continue
		}
		more := c.eachRecord(func(record *wire.Record) bool {
			found := Found{Offset: h.BaseOffset + int64(record.OffsetDelta), Time: h.RecordTime(record), LeaderEpoch: h.LeaderEpoch}
			return found.Offset < from || found.Offset >= upTo || found.Time < *time || visit(found)
		})
		if !more {
			return false
		}
	}
	return true
}
