package records

import (
	"bytes"
	"sort"
	"unsafe"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// chunk is what one Cut yields. It never changes afterwards.
type chunk struct {
	spans []span
	count int
	last  int64    // the offset of the last record
	end   Position // past any markers that follow that record
	bytes int

	headers int // how many the records have in all
}

// span is the checked records of one batch. It holds at least one.
type span struct {
	header wire.BatchHeader
	data   []byte
}

const (
	chunkBytes  = int(unsafe.Sizeof(chunk{}))
	spanBytes   = int(unsafe.Sizeof(span{}))
	headerBytes = int(unsafe.Sizeof(protocol.Header{}))
)

func (c *chunk) cursor() Cursor {
	cursor := Cursor{chunk: c, index: -1, left: c.count + 1}
	cursor.Advance()
	return cursor
}

// Cursor stands on one record of a checked piece of a partition. A copy moves
// on its own, and copies may be used from different goroutines.
type Cursor struct {
	chunk  *chunk
	span   *span
	index  int // of span
	record layout
	left   int
}

// At returns a cursor that has no records and only marks a position.
func At(position Position) Cursor { return Cursor{chunk: &chunk{end: position}} }

// Len returns the number of records left, the current one included.
func (c *Cursor) Len() int { return c.left }

// Bytes returns the memory that the whole piece holds once its headers are decoded.
func (c *Cursor) Bytes() int { return c.chunk.bytes }

// BytesLeft returns the share of Bytes that falls to the records that are left.
func (c *Cursor) BytesLeft() int {
	return int(int64(c.chunk.bytes) * int64(c.left) / int64(max(c.chunk.count, 1)))
}

// End returns the position after the whole piece.
func (c *Cursor) End() Position { return c.chunk.end }

// Single returns a cursor that has only the current record, and shares its memory.
func (c *Cursor) Single() Cursor {
	single := *c
	single.left = 1
	return single
}

// Detach returns a cursor that has only the current record, in memory of its own.
func (c *Cursor) Detach() Cursor {
	data := bytes.Clone(c.span.data[c.record.start:c.record.end])
	own := &chunk{
		spans: []span{{c.span.header, data}},
		count: 1,
		last:  c.Offset(),
		end:   Position{c.Offset() + 1, c.Epoch()},
		bytes: chunkBytes + spanBytes + cap(data) + c.record.headerCount*headerBytes,
	}
	return own.cursor()
}

// Advance moves to the next record. Len must be above zero.
func (c *Cursor) Advance() {
	c.left--
	if c.left == 0 {
		return
	}
	if c.span == nil || c.record.end == len(c.span.data) {
		c.index++
		c.span, c.record.end = &c.chunk.spans[c.index], 0
	}
	c.record.parse(c.span.data, c.record.end) // Cut has checked it
}

// SkipTo advances past every record below offset.
func (c *Cursor) SkipTo(offset int64) {
	if offset > c.chunk.last {
		c.left = 0
	}
	for c.left > 0 && c.Offset() < offset {
		c.Advance()
	}
}

// Offset returns the current record's offset.
func (c *Cursor) Offset() int64 { return c.span.header.BaseOffset + int64(c.record.offsetDelta) }

// Epoch returns the current record's leader epoch.
func (c *Cursor) Epoch() int32 { return c.span.header.LeaderEpoch }

// Batch returns the header of the current record's batch, which must not be changed.
func (c *Cursor) Batch() *wire.BatchHeader { return &c.span.header }

// Millis returns the current record's time in Unix milliseconds, or -1 if it has none.
func (c *Cursor) Millis() int64 {
	if h := &c.span.header; h.Attributes.Has(wire.LogAppendTime) {
		return h.MaxTime
	}
	return c.span.header.BaseTime + c.record.timeDelta
}

// Key returns the current record's key, which is nil if null.
func (c *Cursor) Key() []byte { return c.record.key.in(c.span.data) }

// Value returns the current record's value, which is nil if null.
func (c *Cursor) Value() []byte { return c.record.value.in(c.span.data) }

// Position returns that of the current record, or the end of the piece if none is left.
func (c *Cursor) Position() Position {
	if c.left == 0 {
		return c.chunk.end
	}
	return Position{c.Offset(), c.Epoch()}
}

// PositionAt returns the position of a reader that has finished with every
// record of the piece below offset. After the last record that is the end of the
// piece, so that a trailing marker does not count as lag.
func (c *Cursor) PositionAt(offset int64) Position {
	spans := c.chunk.spans
	if len(spans) == 0 || offset > c.chunk.last {
		return c.chunk.end
	}
	i := sort.Search(len(spans), func(i int) bool { return spans[i].header.LastOffset() >= offset })
	return Position{offset, spans[i].header.LeaderEpoch}
}
