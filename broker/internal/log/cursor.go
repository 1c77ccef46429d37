package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
)

// A cursor reads this much at a time.
const (
	seekChunk = 4096 + 2*wire.BatchHeaderSize // By default this reaches from one index entry to the next.
	scanChunk = 256 << 10
)

// A batch's CRC lies between these positions. It covers all that follows it.
const crcStart, crcEnd = 17, 21

// buffers holds *[]byte.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func getBuffer() *[]byte { return buffers.Get().(*[]byte) }

func putBuffer(b *[]byte) {
	if cap(*b) <= 16<<20 {
		buffers.Put(b)
	}
}

// cursor walks the batches that a segment had when the cursor was opened. It
// holds the file open, needs no lock, and believes no length that it reads.
type cursor struct {
	segment   *segment
	file      vfs.File
	limit     int64 // limit is the segment's size.
	endOffset int64
	offsets   offsetIndex // offsets is nil unless the segment's index was loaded.
	times     timeIndex

	// These describe the current batch.
	header   wire.BatchHeader
	position int64
	size     int64
	err      error

	minOffset int64 // minOffset is the least base offset that the next batch may have.
	chunk     int
	buffer    *[]byte
	bufferAt  int64
}

// openCursor returns a cursor before a segment's first batch. The caller holds the log's mu.
func openCursor(s *segment, chunk int) (cursor, error) {
	file, err := s.file.acquire()
	if err != nil {
		return cursor{}, err
	}
	c := cursor{segment: s, file: file, limit: s.size, endOffset: s.end, minOffset: s.base, chunk: chunk, buffer: getBuffer()}
	*c.buffer = (*c.buffer)[:0]
	if s.index != nil {
		c.offsets, c.times = s.index.offsets, s.index.times
	}
	return c, nil
}

func (c *cursor) close() {
	putBuffer(c.buffer)
	c.segment.file.release()
}

// next moves to the next batch and checks its header. It returns false at the end, or with err set.
func (c *cursor) next() bool {
	if c.err != nil {
		return false
	}
	c.position, c.size = c.position+c.size, 0
	left := c.limit - c.position
	if left == 0 {
		return false
	}
	if left < wire.BatchHeaderSize {
		return c.cutShort(-1)
	}
	raw := c.peek(c.position, wire.BatchHeaderSize)
	if raw == nil {
		return false
	}
	size, err := wire.BatchSize(raw)
	if err != nil {
		return c.damaged("%v", err)
	}
	c.header = wire.Batch(raw).Header()
	h := &c.header
	if h.BaseOffset < c.minOffset || h.LastOffsetDelta < 0 || h.BaseOffset-c.segment.base > int64(math.MaxInt32-h.LastOffsetDelta) {
		return c.damaged("a batch claims the offsets %d to %d where %d should come next", h.BaseOffset, h.LastOffset(), c.minOffset)
	}
	if int64(size) > left {
		return c.cutShort(h.LastOffset())
	}
	c.size, c.minOffset = int64(size), h.LastOffset()+1
	return true
}

func (c *cursor) damaged(format string, args ...any) bool {
	c.err = &DamageError{File: c.segment.file.path(), Position: c.position, Reason: fmt.Sprintf(format, args...)}
	return false
}

func (c *cursor) cutShort(lastOffset int64) bool {
	c.err = &DamageError{File: c.segment.file.path(), Position: c.position, Reason: "the file ends inside a batch", cutShort: true, lastOffset: lastOffset}
	return false
}

// errStaleIndex means that an index entry does not lead to the batch it names.
var errStaleIndex = errors.New("an index entry does not match the segment")

// jump moves to the batch of the nth index entry, counted from 1, or to the first batch for 0.
func (c *cursor) jump(n int) bool {
	c.position = 0
	c.size = 0
	c.minOffset = c.segment.base
	if n == 0 {
		return c.next()
	}
	offset, position := c.offsets.entry(n - 1)
	c.position = position
	if ok := c.next(); asDamage(c.err) != nil || ok && c.header.LastOffset() != c.segment.base+offset {
		c.err = errStaleIndex
	}
	return c.err == nil
}

// seek moves to the first batch that reaches an offset.
func (c *cursor) seek(offset int64) bool {
	relative := offset - c.segment.base
	ok := c.jump(c.offsets.countWhile(func(offset, _ int64) bool { return offset <= relative }))
	for ok && c.header.LastOffset() < offset {
		ok = c.next()
	}
	return ok
}

// peek returns n bytes, valid until the next call, or nil with err set.
func (c *cursor) peek(at int64, n int) []byte {
	if skip := at - c.bufferAt; skip >= 0 && skip+int64(n) <= int64(len(*c.buffer)) {
		return (*c.buffer)[skip:][:n]
	}
	length := int(min(int64(max(n, c.chunk)), c.limit-at))
	buffer := slices.Grow((*c.buffer)[:0], length)[:length]
	got, err := c.file.ReadAt(buffer, at)
	*c.buffer, c.bufferAt = buffer[:got], at
	switch {
	case got >= n:
		return buffer[:n]
	case errors.Is(err, io.EOF):
		c.damaged("the file has lost its bytes from position %d on", at+int64(got))
	default:
		c.err = err
	}
	return nil
}

// verify checks the current batch's CRC, a chunk at a time.
func (c *cursor) verify() bool {
	raw := c.peek(c.position, crcEnd)
	if raw == nil {
		return false
	}
	stored := binary.BigEndian.Uint32(raw[crcStart:])
	computed := uint32(0)
	table := crc32.MakeTable(crc32.Castagnoli)
	for at, end := c.position+crcEnd, c.position+c.size; at < end; at += int64(len(raw)) {
		n := min(end-at, scanChunk)
		if buffered := c.bufferAt + int64(len(*c.buffer)) - at; buffered > 0 {
			n = min(n, buffered)
		}
		raw = c.peek(at, int(n))
		if raw == nil {
			return false
		}
		computed = crc32.Update(computed, table, raw)
	}
	return stored == computed || c.damaged("the batch has CRC %08x but its bytes give %08x", stored, computed)
}

// batch returns the current batch, valid until the cursor moves, or nil with err set.
// The CRC is checked first, so a false length cannot cause a large allocation.
func (c *cursor) batch() wire.Batch {
	if !c.verify() {
		return nil
	}
	return c.peek(c.position, int(c.size))
}

// eachRecord calls visit with the current batch's records until it returns false.
// It returns false if it did not reach the last.
func (c *cursor) eachRecord(visit func(*wire.Record) bool) bool {
	batch := c.batch()
	if batch == nil {
		return false
	}
	body, err := c.segment.dir.env.decompress(batch, c.header.Attributes.Codec())
	defer body.release()
	records := body.records
	var record wire.Record
	for err == nil && len(records) > 0 {
		records, err = record.Decode(records)
		if err == nil && !visit(&record) {
			return false
		}
	}
	return err == nil || c.damaged("%v", err)
}

// marker returns the current batch's, if it has one. It may set err.
func (c *cursor) marker() *Marker {
	if !c.header.Attributes.Has(wire.Control) {
		return nil
	}
	batch := c.batch()
	if batch == nil {
		return nil
	}
	m, err := ReadMarker(batch)
	if err != nil {
		c.damaged("%v", err)
	}
	return m
}
