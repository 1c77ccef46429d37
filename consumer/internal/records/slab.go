package records

import (
	"bytes"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	smallBatch     = 4 << 10
	slabSize       = 64 << 10
	maxScratch     = 1<<20 + 64<<10 // enough for the batches that clients write by default
	headersPerSlab = 16 << 10
)

// Scratch is space that Cut reuses from call to call. The zero value is ready.
type Scratch struct {
	buf       []byte
	lz4Growth float64 // how many times its size the last large lz4 frame held
}

// slab finds memory for the records of one chunk. Small batches share blocks,
// so that a topic with one record a batch costs no allocation per record.
type slab struct {
	scratch *Scratch
	detach  bool
	ahead   int // roughly how many more bytes the chunk will take from the wire
	free    []byte
	bytes   int // what the chunk holds
}

func (s *slab) records(batch wire.Batch, codec compress.Codec) ([]byte, error) {
	compressed := codec != compress.None
	if codec == compress.LZ4 {
		if data, ok := s.lz4(batch[wire.BatchHeaderSize:]); ok {
			return data, nil
		}
	}
	if !compressed && s.detach {
		return s.keep(batch[wire.BatchHeaderSize:]), nil
	}
	if !compressed || len(batch) > smallBatch {
		data, err := batch.Records(nil)
		s.bytes += len(data)
		return data, err
	}
	data, err := batch.Records(s.scratch.buf)
	if err != nil {
		return nil, err
	}
	s.scratch.buf = data
	if cap(data) > maxScratch {
		s.scratch.buf = nil
	}
	return s.keep(data), nil
}

func (s *slab) keep(data []byte) []byte {
	if len(data) > len(s.free) {
		if len(data) > smallBatch {
			s.bytes += len(data)
			return bytes.Clone(data)
		}
		s.free = make([]byte, max(len(data), min(max(s.ahead, s.bytes), slabSize)))
		s.bytes += len(s.free)
	}
	n := copy(s.free, data)
	kept := s.free[:n:n]
	s.free = s.free[n:]
	return kept
}

// HeaderSlab gives many records' headers one allocation. The zero value is ready.
type HeaderSlab struct {
	block   []protocol.Header
	used    int
	records int // that block was made for; it grows, as a reader may stop early
}

// Headers returns the headers of the cursor's record, or nil if it has none.
func (s *HeaderSlab) Headers(c *Cursor) []protocol.Header {
	if c.record.headerCount == 0 {
		return nil
	}
	return s.read(c)
}

func (s *HeaderSlab) read(c *Cursor) []protocol.Header {
	n := c.record.headerCount
	if n > len(s.block)-s.used {
		s.records = min(c.left, max(32*s.records, 128), max(headersPerSlab/n, 1))
		s.block, s.used = make([]protocol.Header, n*s.records), 0
	}
	s.used += n
	headers := s.block[s.used-n : s.used : s.used]
	c.record.readHeaders(c.span.data, headers)
	return headers
}
