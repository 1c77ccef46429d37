package records

import "bytes"

// Take returns a cursor over the records in a range, whose piece ends where that does, and moves
// c past them. They get memory of their own if detach is set, or if c has any other records.
func (c *Cursor) Take(r Range, detach bool) Cursor {
	c.SkipTo(r.From)
	end := Position{r.To, c.PositionAt(r.To).Epoch}
	if !detach && c.left == c.chunk.count && c.chunk.last < r.To {
		whole := *c.chunk
		whole.end, c.left = end, 0
		return whole.cursor()
	}
	own := &chunk{end: end, bytes: chunkBytes}
	for c.left > 0 && c.Offset() < r.To {
		source, start := c.span, c.record.start
		var stop int
		for c.left > 0 && c.span == source && c.Offset() < r.To {
			own.count++
			own.headers += c.record.headerCount
			own.last, stop = c.Offset(), c.record.end
			c.Advance()
		}
		own.spans = append(own.spans, span{source.header, bytes.Clone(source.data[start:stop])})
		own.bytes += spanBytes + stop - start
	}
	own.bytes += own.headers * headerBytes
	return own.cursor()
}
