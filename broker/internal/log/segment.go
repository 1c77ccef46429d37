package log

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/internal/wire"
)

// noTime is the time of a record that has none.
const noTime = -1

// segment is one .log file and what is known of it. The log's mu guards its fields.
type segment struct {
	base int64 // base never changes, and needs no lock.
	dir  *directory
	file *segmentFile

	end           int64 // end is the offset after the last batch, or base if there is none.
	size          int64
	maxTime       int64
	maxTimeOffset int64  // maxTimeOffset is the last offset of the first batch with maxTime.
	index         *index // index is nil until it is needed, and again when the segment is idle.

	firstTime int64 // firstTime is the first batch's largest time, and is kept up for the active segment only.
	created   int64 // created stands in for a missing firstTime.

	writes           syncState
	syncedSize       int64 // At least this much of the file is synced.
	followsUnflushed bool  // An .unflushed file has this segment's base offset.
	savedAborts      int   // savedAborts is the number of entries in the .txnindex file, or staleAborts.
	dropped          bool
	damageLogged     atomic.Bool

	inherited atomic.Int64         // inherited counts the bytes that are from before the start.
	verified  atomic.Pointer[span] // verified is the last run of inherited bytes that reads found whole.
}

func newSegment(dir *directory, base int64) *segment {
	s := &segment{base: base, dir: dir, file: &segmentFile{dir: dir, name: offsetName(base, logSuffix)}, created: time.Now().UnixMilli()}
	s.reset()
	return s
}

// reset prepares the segment to observe its batches from the first.
func (s *segment) reset() {
	s.end = s.base
	s.maxTime = noTime
	s.maxTimeOffset = s.base
	s.firstTime = noTime
	s.index = &index{}
}

// observe accounts for the batch at a position.
func (s *segment) observe(h *wire.BatchHeader, position int64, indexInterval int) {
	if position == 0 {
		s.firstTime = h.MaxTime
	}
	s.end = h.LastOffset() + 1
	if h.MaxTime > s.maxTime && h.Count > 0 {
		s.maxTime, s.maxTimeOffset = h.MaxTime, h.LastOffset()
	}
	if position-s.index.offsets.lastPosition() > int64(indexInterval) {
		s.index.offsets = s.index.offsets.add(h.LastOffset()-s.base, position)
		s.indexMaxTime()
	}
}

// indexMaxTime makes the time index end with the segment's largest time.
func (s *segment) indexMaxTime() {
	if s.maxTime > s.index.times.lastTime() {
		s.index.times = s.index.times.add(s.maxTime, s.maxTimeOffset-s.base)
	}
}

// canTake reports whether the active segment has room for a batch. An empty one takes any.
func (s *segment) canTake(h *wire.BatchHeader, size int, config *Config, now int64) bool {
	age := h.MaxTime - s.firstTime
	if s.firstTime < 0 {
		age = now - s.created
	}
	return s.size == 0 ||
		s.size+int64(size) <= int64(config.SegmentBytes) &&
			age <= config.SegmentMillis &&
			h.LastOffset()-s.base <= math.MaxInt32 &&
			max(len(s.index.offsets), len(s.index.times)) < config.SegmentIndexBytes
}

func totalSize(segments []*segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}
