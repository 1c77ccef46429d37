package log

import (
	"slices"

	"github.com/ottla/ottla/internal/wire"
)

// People and other programs reach the files too. These checks keep what they
// added from being taken for the log, and what they removed or changed from going unseen.

// isForeign reports whether a file only has a segment's name: it has no companion
// file, starts with no batch, and does not continue the segments found so far.
func (ld *loader) isForeign(s *segment, files *listing, start int64) (bool, error) {
	if s.followsUnflushed || files.has(s.base, indexSuffix) || files.has(s.base, timeIndexSuffix) {
		return false, nil
	}
	if found, err := startsWithBatch(s); found || err != nil {
		return false, err
	}
	if len(ld.segments) == 0 {
		return s.base < start, nil
	}
	before := ld.active()
	defer before.file.closeIfUnused()
	before.reset()
	if err := before.scanOn(never, ld.indexInterval(), nil); err != nil && asDamage(err) == nil {
		return false, err
	}
	return before.end != s.base, nil
}

// startsWithBatch looks only at the first header.
func startsWithBatch(s *segment) (bool, error) {
	defer s.file.closeIfUnused()
	c, err := openCursor(s, wire.BatchHeaderSize)
	if err != nil {
		return false, err
	}
	defer c.close()
	found := c.next()
	if damage := asDamage(c.err); damage != nil {
		return damage.cutShort && damage.lastOffset >= 0, nil
	}
	return found, c.err
}

// reportGaps warns of offsets that no segment holds. Our compaction leaves none
// between segments, but Kafka's does, so a gap does not stop the log.
func (ld *loader) reportGaps(files *listing, checkpoint Offsets) {
	const message = "offsets are in no segment, and consumers will skip them: a file was removed or cut, unless Kafka compacted this log"
	if first := ld.segments[0].base; checkpoint.Start < first {
		// After a kill the checkpoint may be behind retention, but that leaves no lone index.
		if i := slices.IndexFunc(files.removed, func(base int64) bool { return base >= checkpoint.Start && base < first }); i >= 0 {
			ld.dir.logger().Warn(message, "file", ld.dir.offsetPath(files.removed[i], logSuffix), "position", 0, "from_offset", files.removed[i], "to_offset", first-1)
		}
	}
	for i, next := range ld.segments[1:] {
		s := ld.segments[i]
		path := s.file.path()
		position := s.size
		removed := slices.Contains(files.removed, s.end)
		if removed {
			path, position = ld.dir.offsetPath(s.end, logSuffix), 0
		}
		if max(s.end, checkpoint.Start) < next.base && (removed || next.base > checkpoint.Cleaned) {
			ld.dir.logger().Warn(message, "file", path, "position", position, "from_offset", s.end, "to_offset", next.base-1)
		}
	}
}

// span is a range of a segment's bytes that starts and ends between batches.
type span struct{ from, to int64 }

// audit checks the CRCs of the part of a slice that was on disk before the start,
// as loading has not. It only logs damage: the bytes are still sent, so that
// a client's own check fails at that batch and those after it stay in reach.
func (c *cursor) verifyInherited(slice Slice) {
	s, inherited := c.segment, c.segment.inherited.Load()
	if slice.position >= inherited || s.damageLogged.Load() {
		return
	}
	served := span{slice.position, min(slice.position+slice.length, inherited)}
	from := served.from
	if known := s.verified.Load(); known != nil && known.from <= from && from <= known.to {
		from, served.from = known.to, known.from
	}
	if from >= served.to {
		return
	}
	c.position = from
	c.size = 0
	c.minOffset = s.base
	c.chunk = scanChunk
	c.err = nil
	for c.position+c.size < served.to {
		if !c.next() || !c.verify() {
			if c.position < s.inherited.Load() { // Otherwise a truncation has taken the bytes meanwhile.
				s.noteDamage(c.err)
			}
			return
		}
	}
	s.verified.Store(&served)
}

// noteDamage logs a segment's first damage, and ignores any other error.
func (s *segment) noteDamage(err error) {
	if asDamage(err) != nil && s.damageLogged.CompareAndSwap(false, true) {
		s.dir.logger().Error("a segment is damaged", "error", err)
	}
}
