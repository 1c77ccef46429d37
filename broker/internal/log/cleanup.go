package log

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ottla/ottla/protocol"
)

// DeleteBefore moves the log's start up to an offset, or to the high watermark
// for -1, and returns the start. EnforceRetention then frees the space. The
// start survives a restart only once it is in the directory's checkpoint.
func (l *Log) DeleteBefore(offset int64) (start int64, err error) {
	if config := l.config.Load(); config.Compact && !config.Delete {
		return 0, refuse(protocol.ErrPolicyViolation, "records cannot be deleted from a topic that is only compacted: add delete to its cleanup.policy")
	}
	highWatermark := l.highWatermark.Load()
	if offset == -1 {
		offset = highWatermark
	}
	if offset < 0 || offset > highWatermark {
		return 0, refuse(protocol.ErrOffsetOutOfRange, "cannot delete the records before offset %d: use -1 or an offset up to the high watermark, %d", offset, highWatermark)
	}
	if err := l.flushTo(offset); err != nil { // Without the sync, a power cut could leave the start beyond the end.
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return 0, l.unusable
	}
	l.raiseStart(offset)
	return l.start.Load(), nil
}

func (l *Log) raiseStart(offset int64) {
	if offset > l.start.Load() {
		l.start.Store(offset)
		l.epochs.trim(offset)
	}
}

// EnforceRetention deletes the oldest segments while they lie below the log's
// start, are older than retention.ms, or are more than retention.bytes needs.
// It stops at an open transaction, and works on a full disk.
func (l *Log) EnforceRetention() error {
	l.maintenanceMu.Lock()
	defer l.maintenanceMu.Unlock()
	expired, err := l.findExpired()
	if err != nil || len(expired) == 0 {
		return err
	}
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	if err := l.prepareRemoval(); err != nil {
		return err
	}
	for _, s := range expired {
		if err := l.deleteOldest(s); err != nil {
			return err
		}
	}
	l.dir.logger().Info("deleted old segments", "segments", len(expired), "bytes", totalSize(expired), "start_offset", l.start.Load())
	return nil
}

// prepareRemoval syncs the log and saves the state of the producers, whose
// batches may go. It does without that if there is no room. The caller holds flushMu.
func (l *Log) prepareRemoval() error {
	err := l.flush()
	if err == nil {
		l.report("could not take a snapshot of the log", l.snapshot())
	}
	return err
}

// findExpired returns the segments to delete. If that is all of them it first
// rolls, so that the log's end survives.
func (l *Log) findExpired() ([]*segment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return nil, l.unusable
	}
	config := l.config.Load()
	now := time.Now().UnixMilli()
	size := totalSize(l.segments)
	n, stable := 0, l.stableOffset()
	for i, s := range l.segments {
		end := l.endOf(i)
		if end > stable || s == l.active() && s.size == 0 {
			break
		}
		tooOld := config.RetentionMillis >= 0 && now-l.lastTime(s) > config.RetentionMillis
		tooLarge := config.RetentionBytes >= 0 && size-s.size >= config.RetentionBytes
		if expired := end <= l.start.Load() || config.Delete && (tooOld || tooLarge); !expired {
			break
		}
		n, size = n+1, size-s.size
	}
	if n == len(l.segments) {
		if err := l.roll(); err != nil {
			err = l.writeFailed(err)
			if n == 1 || l.unusable != nil {
				return nil, err
			}
			n-- // Deleting the other segments may make room for the roll.
		}
	}
	return slices.Clone(l.segments[:n]), nil
}

// endOf returns where the ith segment's range ends, which compaction by Kafka may have left above its last batch.
func (l *Log) endOf(i int) int64 {
	if i+1 < len(l.segments) {
		return l.segments[i+1].base
	}
	return l.segments[i].end
}

// lastTime returns a segment's largest record time, or its file's time if its records have none.
func (l *Log) lastTime(s *segment) int64 {
	if s.maxTime >= 0 {
		return s.maxTime
	}
	info, err := l.env.FS.Stat(s.file.path())
	if err != nil {
		l.report("could not find a segment's age", l.env.storageError(err))
		return time.Now().UnixMilli()
	}
	return info.ModTime.UnixMilli()
}

// deleteOldest syncs after each segment, so that a crash cannot bring one back without those after it.
func (l *Log) deleteOldest(s *segment) error {
	l.mu.Lock()
	name, err := l.renameDeleted(s)
	if err == nil {
		l.segments = slices.Delete(l.segments, 0, 1)
		l.raiseStart(l.segments[0].base)
		l.aborts.drop(0, l.segments[0].base)
		l.dirChanges.made++ // If the sync below fails, the next removal begins with one.
		s.dropped = true
		defer l.closeAndRemove(s, name) // This runs outside mu, as removing a large file is slow.
	}
	l.mu.Unlock()
	if err == nil {
		err = l.dir.removeFiles(s.base, indexSuffix, timeIndexSuffix, txnIndexSuffix)
	}
	if err == nil {
		err = l.dir.sync()
	}
	return l.checkWrite(err)
}

// renameDeleted takes away a segment's name, which is quick and safe under a reader.
// The serial number keeps it apart from an earlier one that is still being read. The caller holds mu.
func (l *Log) renameDeleted(s *segment) (name string, err error) {
	if l.unusable != nil {
		return "", l.unusable
	}
	l.deletions++
	name = offsetName(s.base, fmt.Sprintf("%s.%d%s", logSuffix, l.deletions, deletedSuffix))
	return name, s.file.rename(name)
}

// FollowStart raises the log's start to the leader's, as far as the high watermark.
// Like DeleteBefore's, the start survives a restart only once it is in the checkpoint.
func (l *Log) FollowStart(offset int64) (moved bool, err error) {
	offset = min(offset, l.highWatermark.Load())
	if offset <= l.start.Load() {
		return false, nil
	}
	if err := l.flushTo(offset); err != nil {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.raiseStart(offset)
	return true, l.unusable
}

// Compact compacts the log if its settings make that due, with at most
// bufferBytes of memory for keys. If they do not suffice, the next call goes on.
func (l *Log) Compact(ctx context.Context, bufferBytes int64) error {
	config := l.config.Load()
	if !config.Compact {
		return nil
	}
	l.maintenanceMu.Lock()
	defer l.maintenanceMu.Unlock()
	c := &compaction{Log: l, ctx: ctx, config: config, now: time.Now().UnixMilli(), maxKeys: int(min(max(bufferBytes/keyBytes, 1), math.MaxInt32))}
	if err := c.findHorizon(); err != nil {
		return c.outcome(err)
	}
	segments, err := c.plan()
	if err != nil || len(segments) == 0 {
		return err
	}
	l.flushMu.Lock()
	err = l.prepareRemoval()
	l.flushMu.Unlock()
	if err == nil {
		err = c.run(segments)
	}
	return c.outcome(err)
}
