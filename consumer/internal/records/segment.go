// Package records turns the bytes that a fetch returned for one partition into
// records. It does no I/O.
//
// The work is done in three steps, each as late as it can be. Scan reads only
// batch headers, so that the next fetch can leave at once. Segment.Cut
// decompresses and checks a bounded piece when the reader asks for one. A Cursor
// then decodes that piece in place, and cannot fail.
package records

import (
	"fmt"
	"math"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// NoEpoch is the leader epoch of a position that does not know its own.
const NoEpoch = -1

// Position is the next offset to read. Epoch is the leader epoch of the record
// at that offset or just before it, which is how a truncated log is recognised.
type Position struct {
	Offset int64
	Epoch  int32
}

// Segment is the run of whole batches that one fetch returned for one partition.
type Segment struct {
	data    []byte
	from    Position // everything before it has been cut
	end     Position
	aborted abortFilter
}

// Scan finds the whole batches in data, which was fetched at from. Its error is
// about the batch at the segment's End. It trusts headers that no CRC has vouched
// for yet: if one lies, Cut fails there, before anything that followed from it is used.
//
// If a batch was cut short, fragment is the size that it claims, where that can be told.
func Scan(data []byte, from Position, aborted []Aborted) (s Segment, fragment int, err error) {
	s = Segment{from: from, end: from, aborted: newAbortFilter(aborted)}
	for rest := data; ; {
		var batch wire.Batch
		batch, rest, err = wire.NextBatch(rest)
		if batch == nil {
			fragment, _ = wire.BatchSize(rest)
			return s, fragment, err
		}
		h := batch.Header()
		if h.BaseOffset < 0 || h.BaseOffset > math.MaxInt64-math.MaxInt32-1 || h.LastOffsetDelta < 0 || h.Count < 0 {
			return s, 0, fmt.Errorf("record batch claims %d records at offsets %d+%d: %w",
				h.Count, h.BaseOffset, h.LastOffsetDelta, protocol.ErrCorruptMessage)
		}
		if s.end != from && h.BaseOffset < s.end.Offset {
			return s, 0, fmt.Errorf("record batch goes back to offset %d: %w", h.BaseOffset, protocol.ErrCorruptMessage)
		}
		if h.LastOffset() >= from.Offset {
			s.end = Position{h.LastOffset() + 1, h.LeaderEpoch}
			s.data = data[:len(data)-len(rest)]
		}
	}
}

// End returns where the next fetch starts.
func (s *Segment) End() Position { return s.end }

// From returns the first position that has not been cut.
func (s *Segment) From() Position { return s.from }

// Empty reports whether nothing is left to cut.
func (s *Segment) Empty() bool { return len(s.data) == 0 }

// Cut takes batches from the front of the segment until they fill limit bytes,
// decompressed; it takes at least one. Markers and aborted records are left out.
// With detach the records share no memory with the fetch reply.
//
// The cursor is good even with an error, which is about the batch at From.
func (s *Segment) Cut(limit int, detach bool, scratch *Scratch) (Cursor, error) {
	c := &chunk{spans: make([]span, 0, 4)}
	store := slab{scratch: scratch, detach: detach}
	var err error
	for !s.Empty() {
		batch, rest, _ := wire.NextBatch(s.data) // Scan has been over it
		h := batch.Header()
		store.ahead = min(len(s.data), limit)
		err = s.add(c, batch, &h, &store)
		if err != nil {
			break
		}
		s.data = rest
		if h.LastOffset() >= s.from.Offset {
			s.from = Position{h.LastOffset() + 1, h.LeaderEpoch}
		}
		c.bytes = store.bytes + cap(c.spans)*spanBytes + c.headers*headerBytes
		if c.bytes >= limit {
			break
		}
	}
	c.end = s.from
	return c.cursor(), err
}

// add checks a batch, and appends to the chunk those of its records that the user should see.
func (s *Segment) add(c *chunk, batch wire.Batch, h *wire.BatchHeader, store *slab) error {
	// Here, and not in Scan, the CRC also brings the batch into the cache for the walk below.
	if err := batch.CheckCRC(); err != nil {
		return err
	}
	if h.Attributes.Has(wire.Control) {
		return s.aborted.control(batch, h)
	}
	if s.aborted.drops(h) || h.LastOffset() < s.from.Offset {
		return nil
	}
	if h.Count == 0 && len(batch) == wire.BatchHeaderSize {
		return nil // compaction has emptied it
	}
	data, err := store.records(batch, h.Attributes.Codec())
	if err != nil {
		return err
	}
	return c.add(h, data, s.from.Offset)
}

// add checks the records of a batch, and takes those from an offset on: batches
// come whole, so one may begin before the offset that was asked for.
func (c *chunk) add(h *wire.BatchHeader, data []byte, from int64) error {
	var record layout
	start := 0
	count := 0
	previous := int32(-1)
	for i := range h.Count {
		if !record.parse(data, record.end) || !record.headersFit(data) {
			return fmt.Errorf("record %d of the batch's %d has lengths that do not fit its bytes: %w", i+1, h.Count, protocol.ErrInvalidRecord)
		}
		if record.offsetDelta <= previous || record.offsetDelta > h.LastOffsetDelta {
			return fmt.Errorf("record %d of the batch has an offset out of order: %w", i+1, protocol.ErrInvalidRecord)
		}
		previous = record.offsetDelta
		if h.BaseOffset+int64(previous) < from {
			start = record.end
		} else {
			count++
			c.headers += record.headerCount
		}
	}
	if record.end < len(data) {
		return fmt.Errorf("%d bytes follow the batch's %d records: %w", len(data)-record.end, h.Count, protocol.ErrInvalidRecord)
	}
	if count > 0 {
		c.spans = append(c.spans, span{header: *h, data: data[start:]})
		c.count += count
		c.last = h.BaseOffset + int64(previous)
	}
	return nil
}
