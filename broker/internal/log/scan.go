package log

import (
	"errors"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
)

// These functions learn a segment's end, times and index from its files. While
// a log is loaded nobody else uses it, so they take no lock.

func (s *segment) stat() error {
	info, err := s.dir.env.FS.Stat(s.file.path())
	s.size, s.created = info.Size, info.ModTime.UnixMilli()
	return err
}

// scan reads the whole segment, checks every CRC, and calls visit, if not nil, with each batch.
func (ld *loader) scan(s *segment, visit func(*cursor)) error {
	s.reset()
	return s.scanOn(s.base, ld.indexInterval(), visit)
}

// scanOn reads on from the last entry of s.index, and checks the CRCs of batches from an offset on.
func (s *segment) scanOn(from int64, interval int, visit func(*cursor)) error {
	if s.size == 0 {
		return nil
	}
	c, err := openCursor(s, seekChunk)
	if err != nil {
		return err
	}
	defer c.close()
	for ok := c.jump(c.offsets.count()); ok; ok = c.next() {
		if c.header.BaseOffset >= from {
			c.chunk = scanChunk
			if !c.verify() {
				break
			}
			if visit != nil {
				visit(&c)
			}
		}
		s.observe(&c.header, c.position, interval)
	}
	return c.err
}

// resume is scan for a segment whose part below from is vouched for by a snapshot.
// It visits only batches from there on, unless the index is of no use.
func (ld *loader) resume(s *segment, from int64, visit func(*cursor)) error {
	x, err := s.readIndex(from)
	if err != nil {
		return err
	}
	if x != nil && len(x.times) > 0 {
		s.reset()
		s.index = x
		time, offset := x.times.entry(x.times.count() - 1)
		s.maxTime, s.maxTimeOffset = time, s.base+offset
		err = s.scanOn(from, ld.indexInterval(), visit)
		if s.end >= from || !isMismatch(err) && err != nil {
			return err
		}
	}
	return ld.rescan(s, visit)
}

// rescan is scan for a segment whose index should have made that needless.
func (ld *loader) rescan(s *segment, visit func(*cursor)) error {
	err := ld.scan(s, visit)
	if err == nil && s.maxTime != noTime { // Without times an empty time index is right.
		s.warnOfRebuild()
	}
	return err
}

func isMismatch(err error) bool { return asDamage(err) != nil || errors.Is(err, errStaleIndex) }

// checkTail learns about a segment that a snapshot vouches for from the last
// entry of each index and the few batches after it, and leaves the index unloaded.
func (ld *loader) checkTail(s *segment) error {
	s.reset()
	if s.size == 0 {
		return nil
	}
	offsets, offsetsOK, offsetsErr := readLastEntry(ld.env.FS, ld.dir.offsetPath(s.base, indexSuffix), offsetEntrySize)
	times, timesOK, timesErr := readLastEntry(ld.env.FS, ld.dir.offsetPath(s.base, timeIndexSuffix), timeEntrySize)
	if err := errors.Join(offsetsErr, timesErr); err != nil {
		return err
	}
	if offsetsOK && timesOK && len(times) > 0 && offsetIndex(offsets).isSound(s.size) {
		s.index.offsets = offsets
		time, offset := timeIndex(times).entry(0)
		err := s.scanOn(never, ld.indexInterval(), nil)
		if err != nil && !isMismatch(err) {
			return err
		}
		if err == nil && s.maxTime <= time && s.base+offset < s.end {
			if len(s.index.offsets) > len(offsets) {
				return ld.resume(s, s.end, nil) // The offset index is sound but short, so it is extended.
			}
			s.maxTime = time
			s.maxTimeOffset = s.base + offset
			s.index = nil
			return nil
		}
	}
	return ld.rescan(s, nil)
}

// readLastEntry returns no entry for an empty file, and false for one that is missing or of an impossible size.
func readLastEntry(disk vfs.FS, path string, entrySize int64) (entry []byte, ok bool, err error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, false, ignoreMissing(err)
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil || size == 0 || size%entrySize != 0 {
		return nil, size == 0, err
	}
	entry = make([]byte, entrySize)
	_, err = file.ReadAt(entry, size-entrySize)
	return entry, true, err
}

// readFirstTime sets s.firstTime, which a resumed scan has not seen.
func (s *segment) readFirstTime() error {
	if s.size == 0 || s.firstTime != noTime {
		return nil
	}
	c, err := openCursor(s, wire.BatchHeaderSize)
	if err != nil {
		return err
	}
	defer c.close()
	if c.next() {
		s.firstTime = c.header.MaxTime
	}
	return c.err
}
