package log

import (
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// filter returns what compaction leaves of the cursor's batch, or nil if
// nothing, and whether that is the batch unchanged. It may set cur.err.
//
// A tombstone gets a horizon on its first pass, and goes on a pass after that time.
func (c *compaction) filter(cur *cursor, endsGroup bool) (batch wire.Batch, same bool) {
	h := cur.header
	if h.BaseOffset >= c.mapEnd {
		return cur.batch(), true
	} else if h.Attributes.Has(wire.Control) {
		return c.filterMarker(cur, endsGroup)
	}
	mayExpire, aborted := h.LastOffset() < c.mapEnd, c.isAborted(&h)
	hasHorizon := h.Attributes.Has(wire.DeleteHorizon)
	expired := mayExpire && hasHorizon && h.BaseTime <= c.now
	keeps := func(record *wire.Record) bool {
		if aborted || record.Key == nil {
			return !aborted // A record without a key is from before the topic was compacted.
		}
		last, mapped := c.lastOffsets[c.hash(record.Key)]
		superseded := mapped && last > h.BaseOffset+int64(record.OffsetDelta)
		return !superseded && (record.Value != nil || !expired)
	}

	var kept int32
	var hasTombstone bool
	whole := cur.eachRecord(func(record *wire.Record) bool {
		if keeps(record) {
			kept++
			hasTombstone = hasTombstone || record.Key != nil && record.Value == nil
		}
		return true
	})
	if !whole || kept == 0 && !endsGroup && !c.producerEnds[h.LastOffset()] {
		return nil, false
	}
	if kept > 0 && isTransactional(&h) {
		c.hasRecords[h.ProducerID] = true
	}
	if hasTombstone && mayExpire {
		if !hasHorizon {
			c.setHorizon(&h)
		}
		c.firstHorizon = earlierHorizon(c.firstHorizon, h.BaseTime)
	}
	if !hasTombstone && mayExpire {
		h.Attributes &^= wire.DeleteHorizon // With the horizon left in, each start would find a compaction due.
	}
	h.Count = kept
	if h == cur.header {
		return cur.batch(), true
	}
	return c.rewrite(cur, &h, keeps), false
}

func (c *compaction) setHorizon(h *wire.BatchHeader) {
	h.Attributes |= wire.DeleteHorizon
	h.BaseTime = c.now + min(c.config.DeleteRetentionMillis, never-c.now)
}

// rewrite encodes the records to keep under a new header. Offsets, sequences and times do not change.
func (c *compaction) rewrite(cur *cursor, h *wire.BatchHeader, keeps func(*wire.Record) bool) wire.Batch {
	c.records = c.records[:0]
	maxTime := int64(noTime)
	var headers []protocol.Header
	whole := h.Count == 0 || cur.eachRecord(func(record *wire.Record) bool {
		if keeps(record) {
			time := cur.header.BaseTime + record.TimeDelta
			headers = record.AppendHeaders(headers[:0])
			c.records = wire.AppendRecord(c.records, record.OffsetDelta, time-h.BaseTime, record.Key, record.Value, headers)
			maxTime = max(maxTime, time)
		}
		return true
	})
	if !whole {
		return nil
	}
	if h.Count == 0 {
		h.Attributes = withCodec(h.Attributes, compress.None)
	} else if !h.Attributes.Has(wire.LogAppendTime) {
		h.MaxTime = maxTime
	}
	c.batch, cur.err = c.env.encodeBatch(c.batch, h, c.records, 0)
	return c.batch
}
