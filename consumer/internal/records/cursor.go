package records

import (
	"sort"
	"unsafe"

	"github.com/ottla/ottla/protocol"
)

// chunk is what one Cut yields. It never changes afterwards.
type chunk struct {
	spans []span
	few   [4]span // room for the spans of a chunk with large batches
	count int
	last  int64    // the offset of the last record
	end   Position // past any markers that follow that record
	bytes int
}

// span is the checked records of one batch. It holds at least one.
type span struct {
	header protocol.BatchHeader
	data   []byte
}

const spanBytes = int(unsafe.Sizeof(span{}))

func (c *chunk) cursor() Cursor {
	cursor := Cursor{chunk: c, span: -1, left: c.count + 1}
	cursor.Advance()
	return cursor
}

// Cursor stands on one record of a checked piece of a partition. A copy moves
// on its own, and copies may be used from different goroutines.
type Cursor struct {
	// Record is the current record, while Len is above zero.
	Record protocol.Record

	chunk  *chunk
	header *protocol.BatchHeader
	span   int
	rest   []byte // of the span, after Record
	left   int
}

// At returns a cursor that has no records and only marks a position.
func At(position Position) Cursor { return Cursor{chunk: &chunk{end: position}} }

// Len returns the number of records left, the current one included.
func (c *Cursor) Len() int { return c.left }

// Bytes returns the memory that the whole piece holds.
func (c *Cursor) Bytes() int { return c.chunk.bytes }

// Advance moves to the next record. Len must be above zero.
func (c *Cursor) Advance() {
	if c.left--; c.left == 0 {
		return
	}
	if len(c.rest) == 0 {
		c.span++
		next := &c.chunk.spans[c.span]
		c.header, c.rest = &next.header, next.data
	}
	c.rest, _ = c.Record.Decode(c.rest) // Cut has decoded it once already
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
func (c *Cursor) Offset() int64 { return c.header.BaseOffset + int64(c.Record.OffsetDelta) }

// Epoch returns the current record's leader epoch.
func (c *Cursor) Epoch() int32 { return c.header.LeaderEpoch }

// Millis returns the current record's time in Unix milliseconds, or -1 if it has none.
func (c *Cursor) Millis() int64 { return c.header.RecordTime(&c.Record) }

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
