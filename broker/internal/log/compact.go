package log

import (
	"context"
	"errors"
	"hash/maphash"
	"math"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Compaction makes two passes. The first maps each key in the part not yet
// compacted to its last offset, until the map is full. The second rewrites the
// segments up to there, a group at a time, without the records that the map supersedes.
//
// A group is written to a .cleaned file, which a crash discards. Once synced it
// is renamed to .swap, and from then on loading would finish the job. Each group
// keeps its last batch, even if empty, so the .swap shows which segments it replaces.

// keyBytes is what one key costs in the map, at the map's worst load.
const keyBytes = 64

var errInterrupted = errors.New("compaction was interrupted")

// compaction is one run of Compact. Only its holder of maintenanceMu changes the
// size or end of a closed segment, so it reads those without mu.
type compaction struct {
	*Log
	ctx     context.Context
	config  *Config
	now     int64
	maxKeys int

	seeds        [2]maphash.Seed
	lastOffsets  map[[2]uint64]int64 // lastOffsets has each key's last offset, by the key's 128-bit hash.
	mapEnd       int64               // lastOffsets covers the offsets below mapEnd.
	producerEnds map[int64]bool      // The batches that end at these offsets hold their producers' sequences.
	firstHorizon int64
	transactionFilter
	records []byte // records is scratch space for a batch's records.
	batch   []byte // batch is scratch space for a whole batch.
}

func (c *compaction) interrupted() bool {
	return c.ctx.Err() != nil || c.closing.Load() || c.truncating.Load()
}

func (c *compaction) outcome(err error) error {
	if errors.Is(err, errInterrupted) {
		return nil
	}
	return c.checkWrite(err)
}

// findHorizon learns from the batch headers, once after a start, when the first tombstone may go.
func (c *compaction) findHorizon() error {
	if c.horizonKnown {
		return nil
	}
	c.mu.Lock()
	segments, err := slices.Clone(c.segments[:len(c.segments)-1]), c.unusable
	c.mu.Unlock()
	for _, s := range segments {
		if err != nil || s.base >= c.cleaned.Load() {
			break
		}
		err = c.eachBatch(s, func(cur *cursor) bool {
			if h := &cur.header; h.Attributes.Has(wire.DeleteHorizon) && !h.Attributes.Has(wire.Control) {
				c.nextHorizon = earlierHorizon(c.nextHorizon, h.BaseTime)
			}
			return true
		})
	}
	c.horizonKnown = err == nil
	return err
}

func earlierHorizon(known, other int64) int64 {
	if known == 0 {
		return other
	}
	return min(known, other)
}

// plan returns the segments to compact, or none if it is not yet worth it.
func (c *compaction) plan() ([]*segment, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unusable != nil {
		return nil, c.unusable
	}
	if active := c.active(); active.size > 0 && c.overdue(active) {
		if err := c.roll(); err != nil {
			return nil, c.writeFailed(err)
		}
	}
	var segments []*segment
	var dirtyBytes int64
	stable := c.stableOffset()
	due := c.nextHorizon > 0 && c.nextHorizon <= c.now
	for i, s := range c.segments[:len(c.segments)-1] {
		lag := c.config.MinCompactionLagMillis
		if c.endOf(i) > stable || lag > 0 && c.now-c.lastTime(s) < lag {
			break
		}
		segments = append(segments, s)
		if s.end > c.cleaned.Load() {
			dirtyBytes += s.size
			due = due || c.overdue(s)
		}
	}
	due = due || dirtyBytes > 0 && float64(dirtyBytes) >= c.config.MinDirtyRatio*float64(totalSize(segments))
	if !due {
		return nil, nil
	}
	c.producerEnds, c.transactionFilter = c.producers.lastOffsets(), newTransactionFilter(c.Log)
	return segments, nil
}

// overdue reports whether a segment's first record has waited longer than max.compaction.lag.ms.
func (c *compaction) overdue(s *segment) bool {
	if c.config.MaxCompactionLagMillis == never {
		return false
	}
	if err := s.readFirstTime(); err != nil {
		return true // The compaction will meet the error again, and report it.
	}
	since := s.firstTime
	if since < 0 {
		since = s.created
	}
	return c.now-since > c.config.MaxCompactionLagMillis
}

func (c *compaction) run(segments []*segment) error {
	if err := c.mapKeys(segments); err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(s *segment) bool { return s.base >= c.mapEnd })
	before, after := totalSize(segments), int64(0)
	for len(segments) > 0 {
		n := c.groupLength(segments)
		size, err := c.compactGroup(segments[:n])
		if err != nil {
			return err
		}
		segments, after = segments[n:], after+size
	}
	c.cleaned.Store(c.mapEnd)
	c.nextHorizon = c.firstHorizon
	c.dir.logger().Info("compacted the log", "below_offset", c.mapEnd, "bytes_before", before, "bytes_after", after)
	return c.Snapshot() // The snapshot saves the new segments' indexes.
}

// eachBatch calls visit with a cursor on each of a segment's batches until it returns false.
func (c *compaction) eachBatch(s *segment, visit func(*cursor) bool) error {
	c.mu.Lock()
	cur, err := openCursor(s, scanChunk)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	defer cur.close()
	for cur.next() && visit(&cur) {
		if c.interrupted() {
			return errInterrupted
		}
	}
	return cur.err
}

func (c *compaction) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(c.seeds[0], key), maphash.Bytes(c.seeds[1], key)}
}

// mapKeys leaves markers and aborted records out of the map, so that they supersede nothing.
func (c *compaction) mapKeys(segments []*segment) error {
	c.seeds, c.lastOffsets = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, map[[2]uint64]int64{}
	from, full := c.cleaned.Load(), false
	c.mapEnd = max(from, segments[len(segments)-1].end)
	for _, s := range segments {
		if s.end <= from {
			continue
		}
		err := c.eachBatch(s, func(cur *cursor) bool {
			h := &cur.header
			return h.LastOffset() < from || h.Attributes.Has(wire.Control) || c.isAborted(h) || cur.eachRecord(func(record *wire.Record) bool {
				offset := h.BaseOffset + int64(record.OffsetDelta)
				if record.Key == nil || offset < from {
					return true
				}
				key := c.hash(record.Key)
				if _, known := c.lastOffsets[key]; !known && len(c.lastOffsets) >= c.maxKeys {
					c.mapEnd, full = offset, true
					return false
				}
				c.lastOffsets[key] = offset
				return true
			})
		})
		if err != nil || full {
			return err
		}
	}
	return nil
}

func isTransactional(h *wire.BatchHeader) bool {
	return h.Attributes.Has(wire.Transactional | wire.Control)
}

// groupLength returns how many of the first segments can become one. A segment
// with a transaction index must keep its name, so it starts a group.
func (c *compaction) groupLength(segments []*segment) int {
	n, size := 1, segments[0].size
	for ; n < len(segments); n++ {
		s := segments[n]
		size += s.size
		if size > int64(c.config.SegmentBytes) || s.end-segments[0].base > math.MaxInt32 || c.indexed[s] || s.size == 0 {
			break
		}
	}
	return n
}

// compactGroup replaces segments by one, and returns its size.
func (c *compaction) compactGroup(group []*segment) (size int64, err error) {
	disk, fresh := c.env.FS, newSegment(c.dir, group[0].base)
	cleanedPath := fresh.file.path() + cleanedSuffix
	file, err := disk.Create(cleanedPath)
	if err != nil {
		return 0, err
	}
	changed, err := c.writeGroup(group, fresh, file)
	if err == nil && changed {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil && changed {
		err = disk.Rename(cleanedPath, fresh.file.path()+swapSuffix)
		if err == nil {
			return fresh.size, c.swapIn(group, fresh)
		}
	}
	return fresh.size, errors.Join(err, vfs.RemoveIfExists(disk, cleanedPath))
}

// writeGroup writes what remains of a group, and reports whether that differs from what is there.
func (c *compaction) writeGroup(group []*segment, fresh *segment, file vfs.File) (changed bool, err error) {
	var pending []byte
	write := func() bool {
		_, err = file.WriteAt(pending, fresh.size-int64(len(pending)))
		pending = pending[:0]
		return err == nil
	}
	groupEnd := group[len(group)-1].end
	for _, s := range group {
		readErr := c.eachBatch(s, func(cur *cursor) bool {
			batch, same := c.filter(cur, cur.header.LastOffset()+1 == groupEnd)
			changed = changed || !same
			if batch == nil {
				return cur.err == nil
			}
			if fresh.size+int64(len(batch)) > math.MaxInt32 {
				err = refuse(protocol.ErrKafkaStorageError, "compacting %s would make it larger than 2 GiB", s.file.path())
				return false
			}
			header := batch.Header()
			fresh.observe(&header, fresh.size, c.config.IndexIntervalBytes)
			fresh.size += int64(len(batch))
			pending = append(pending, batch...)
			return len(pending) < scanChunk || write()
		})
		err = errors.Join(err, readErr)
		if err != nil {
			return false, err
		}
	}
	// A segment with aborts is swapped in any case, as that is when their entries go.
	changed = changed || len(group) > 1 || c.indexed[group[0]]
	if changed {
		write()
	}
	return changed, err
}

// swapIn puts the finished .swap file in the group's place. There is no way
// back, so any failure stops the log and leaves the rest to the next start.
func (c *compaction) swapIn(group []*segment, fresh *segment) error {
	c.flushMu.Lock()
	defer c.flushMu.Unlock()
	disk := c.env.FS
	err := c.dir.sync()

	c.mu.Lock()
	for _, s := range group {
		var name string
		if err == nil {
			name, err = c.renameDeleted(s)
		}
		if err == nil {
			s.dropped = true
			defer c.closeAndRemove(s, name)
			err = c.dir.removeFiles(s.base, indexSuffix, timeIndexSuffix)
		}
	}
	if err == nil {
		err = c.dir.sync()
	}
	if err == nil {
		err = disk.Rename(fresh.file.path()+swapSuffix, fresh.file.path())
	}
	if err == nil {
		first := slices.Index(c.segments, group[0])
		c.segments = slices.Replace(c.segments, first, first+len(group), fresh)
		c.aborts.drop(fresh.base, min(fresh.end, c.mapEnd))
		if c.indexed[group[0]] {
			fresh.savedAborts = staleAborts
		}
		err = c.dir.sync()
	}
	if err != nil {
		err = c.fail(err)
	}
	c.mu.Unlock() // The deferred removals are slow, so they run outside mu.
	return err
}
