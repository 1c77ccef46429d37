package log

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"sort"

	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	offsetEntrySize = 8
	timeEntrySize   = 12
)

// index holds a segment's two indexes as their files do. Entries are only ever
// appended, so a reader may keep using a copy of either slice without the lock.
type index struct {
	offsets offsetIndex
	times   timeIndex

	filesMatch               bool // The files hold exactly the saved bytes.
	savedOffsets, savedTimes int
}

func (x *index) isSaved() bool {
	return x.filesMatch && x.savedOffsets == len(x.offsets) && x.savedTimes == len(x.times)
}

// offsetIndex maps the last offset of some batches, relative to the segment's base, to their positions.
type offsetIndex []byte

func (x offsetIndex) count() int { return len(x) / offsetEntrySize }

func (x offsetIndex) entry(i int) (offset, position int64) {
	e := x[i*offsetEntrySize:]
	return int64(binary.BigEndian.Uint32(e)), int64(binary.BigEndian.Uint32(e[4:]))
}

func (x offsetIndex) add(offset, position int64) offsetIndex {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(x, uint32(offset)), uint32(position))
}

func (x offsetIndex) lastPosition() int64 {
	if len(x) == 0 {
		return 0
	}
	_, position := x.entry(x.count() - 1)
	return position
}

// countWhile returns the number of leading entries for which ok holds.
func (x offsetIndex) countWhile(ok func(offset, position int64) bool) int {
	return sort.Search(x.count(), func(i int) bool { return !ok(x.entry(i)) })
}

// isSound reports whether the entries rise and lie in a segment of that size.
func (x offsetIndex) isSound(size int64) bool {
	lastOffset, lastPosition := int64(-1), int64(0)
	for i := range x.count() {
		offset, position := x.entry(i)
		if offset <= lastOffset || position <= lastPosition || position >= size {
			return false
		}
		lastOffset, lastPosition = offset, position
	}
	return len(x)%offsetEntrySize == 0
}

// timeIndex maps the largest time so far to the relative last offset of the first batch that had it.
type timeIndex []byte

func (x timeIndex) count() int { return len(x) / timeEntrySize }

func (x timeIndex) entry(i int) (time, offset int64) {
	e := x[i*timeEntrySize:]
	return int64(binary.BigEndian.Uint64(e)), int64(binary.BigEndian.Uint32(e[8:]))
}

func (x timeIndex) add(time, offset int64) timeIndex {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(x, uint64(time)), uint32(offset))
}

func (x timeIndex) lastTime() int64 {
	if len(x) == 0 {
		return noTime
	}
	time, _ := x.entry(x.count() - 1)
	return time
}

func (x timeIndex) countWhile(ok func(time, offset int64) bool) int {
	return sort.Search(x.count(), func(i int) bool { return !ok(x.entry(i)) })
}

func (x timeIndex) isSound() bool {
	lastTime, lastOffset := int64(noTime), int64(-1)
	for i := range x.count() {
		time, offset := x.entry(i)
		if time <= lastTime || offset <= lastOffset {
			return false
		}
		lastTime, lastOffset = time, offset
	}
	return len(x)%timeEntrySize == 0
}

// readIndex reads the entries below an offset from a segment's index files.
// It returns nil if the files are missing or unsound.
func (s *segment) readIndex(below int64) (*index, error) {
	offsets, offsetsErr := vfs.ReadFile(s.dir.env.FS, s.dir.offsetPath(s.base, indexSuffix))
	times, timesErr := vfs.ReadFile(s.dir.env.FS, s.dir.offsetPath(s.base, timeIndexSuffix))
	if err := errors.Join(offsetsErr, timesErr); err != nil {
		return nil, ignoreMissing(err)
	}
	x := &index{offsets: offsets, times: times}
	if !x.offsets.isSound(s.size) || !x.times.isSound() {
		return nil, nil
	}
	below -= s.base
	x.savedOffsets = offsetEntrySize * x.offsets.countWhile(func(offset, _ int64) bool { return offset < below })
	x.savedTimes = timeEntrySize * x.times.countWhile(func(_, offset int64) bool { return offset < below })
	x.filesMatch = x.isSavedWhole()
	x.offsets, x.times = x.offsets[:x.savedOffsets], x.times[:x.savedTimes]
	return x, nil
}

func (x *index) isSavedWhole() bool {
	return x.savedOffsets == len(x.offsets) && x.savedTimes == len(x.times)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// loadIndex makes sure that s.index is set. The caller holds mu.
func (s *segment) loadIndex(interval int) error {
	if s.index != nil {
		return nil
	}
	x, err := s.readIndex(s.end)
	switch {
	case err != nil:
		return err
	case x == nil || x.times.lastTime() != s.maxTime:
		return s.rebuildIndex(interval)
	}
	s.index = x
	return nil
}

// rebuildIndex derives a serving segment's index from its batches. If they are
// damaged it indexes those before the damage, which so stay readable. The caller holds mu.
func (s *segment) rebuildIndex(interval int) error {
	c, err := openCursor(s, scanChunk)
	if err != nil {
		return err
	}
	defer c.close()
	fresh := newSegment(s.dir, s.base)
	for c.next() {
		fresh.observe(&c.header, c.position, interval)
	}
	switch {
	case c.err == nil:
		s.maxTime, s.maxTimeOffset = fresh.maxTime, fresh.maxTimeOffset
		s.warnOfRebuild()
	case asDamage(c.err) == nil:
		return c.err
	}
	s.index = fresh.index
	s.indexMaxTime()
	return nil
}

func (s *segment) warnOfRebuild() {
	s.dir.logger().Warn("rebuilt a segment's indexes, which were missing or did not match it", "file", s.file.path())
}
