package log

import (
	"errors"
	"math"
	"path/filepath"
	"time"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

const (
	// snapshotBytes is the growth at which Maintain takes a snapshot of a log that is never idle.
	snapshotBytes = 64 << 20
	// flushRetryPause follows a failure of the sync that flush.ms asks for.
	flushRetryPause = time.Second
)

// Flush makes every record appended so far survive a power cut.
func (l *Log) Flush() error { return l.flushTo(l.end.Load()) }

// flushTo lets appends that wait for the same sync share it.
func (l *Log) flushTo(offset int64) error {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	if l.flushed.Load() >= offset {
		return nil
	}
	return l.flush()
}

// flushJob is what a flush has to sync, as found under mu.
type flushJob struct {
	end            int64
	segments       []segmentWrites
	afterUnflushed []*segment
	dirChanges     syncState
}

type segmentWrites struct {
	segment *segment
	made    uint64
	size    int64
}

// flush syncs the segments and their directory. It needs no free space. The caller holds flushMu.
func (l *Log) flush() error {
	job, err := l.planFlush()
	if err != nil {
		return err
	}
	return l.runFlush(job, l.env.FS)
}

// runFlush syncs the segments itself, and the directory through disk.
func (l *Log) runFlush(job flushJob, disk vfs.FS) error {
	for _, w := range job.segments {
		if err := l.syncSegment(w.segment); err != nil {
			return err
		}
	}
	if err := l.syncDirectory(disk, job.dirChanges.pending()); err != nil {
		return l.checkWrite(err)
	}
	for _, s := range job.afterUnflushed {
		l.dir.removeLeftover(offsetName(s.base, unflushedSuffix))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range job.segments {
		w.segment.writes.synced = w.made
		w.segment.syncedSize = w.size
	}
	for _, s := range job.afterUnflushed {
		s.followsUnflushed = false
	}
	l.dirChanges.synced = job.dirChanges.made
	l.flushed.Store(job.end)
	return nil
}

func (l *Log) planFlush() (flushJob, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	job := flushJob{end: l.end.Load(), dirChanges: l.dirChanges}
	for _, s := range l.segments {
		if s.writes.pending() {
			job.segments = append(job.segments, segmentWrites{s, s.writes.made, s.size})
		}
		if s.followsUnflushed {
			job.afterUnflushed = append(job.afterUnflushed, s)
		}
	}
	return job, l.unusable
}

func (l *Log) syncSegment(s *segment) error {
	file, err := s.file.acquire()
	if err != nil {
		return l.checkWrite(err)
	}
	defer s.file.release()
	if err := file.Sync(); err != nil {
		// The log stops whatever the cause, as the system may have dropped the pages, and would report the next sync as good.
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.fail(err)
	}
	return nil
}

func (l *Log) syncDirectory(disk vfs.FS, changed bool) error {
	if l.isNew {
		file, err := disk.Open(l.dir.path(topicIDFile))
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		err = errors.Join(ignoreMissing(err), disk.SyncDir(filepath.Dir(l.dir.path(""))))
		if err != nil {
			return err
		}
		l.isNew = false
	}
	if changed {
		return disk.SyncDir(l.dir.path(""))
	}
	return nil
}

// setFlushTimer sees to flush.ms. An idle log has no timer. The caller holds mu.
func (l *Log) setFlushTimer(config *Config) {
	const longest = math.MaxInt64 / int64(time.Millisecond) / 2
	if l.flushTimerSet || config.FlushMillis > longest || l.flushed.Load() == l.end.Load() {
		return
	}
	l.scheduleFlush(time.Duration(config.FlushMillis) * time.Millisecond)
}

// scheduleFlush tries again until the log is synced or stopped. The caller holds mu.
func (l *Log) scheduleFlush(delay time.Duration) {
	l.flushTimerSet = true
	l.env.Schedule("log-flush", delay, func() {
		l.mu.Lock()
		l.flushTimerSet = false
		l.mu.Unlock()
		err := l.Flush()
		l.report("could not flush the log", err)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil && l.unusable == nil && !l.flushTimerSet {
			l.scheduleFlush(flushRetryPause)
		}
	})
}

// scheduleSnapshot keeps at most one task waiting, however fast the log rolls.
func (l *Log) scheduleSnapshot() {
	if l.snapshotQueued.Swap(true) {
		return
	}
	l.env.Schedule("log-snapshot", 0, func() {
		l.flushMu.Lock()
		defer l.flushMu.Unlock()
		l.snapshotQueued.Store(false)
		l.report("could not take a snapshot of the log", l.snapshot())
	})
}

// report logs the failure of background work, unless the log has been closed meanwhile.
func (l *Log) report(message string, err error) {
	if err != nil && !errors.Is(err, protocol.ErrNotLeaderOrFollower) {
		l.dir.logger().Warn(message, "error", err)
	}
}

// NeedsSnapshot reports whether records have been appended since the last snapshot.
func (l *Log) NeedsSnapshot() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsnapshotted > 0
}

// Snapshot flushes the log and saves its indexes, epochs and producer state,
// so that a start after a crash scans only what is appended later.
func (l *Log) Snapshot() error {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	return l.snapshot()
}

func (l *Log) snapshot() error {
	job, err := planSnapshot(l)
	if job == nil {
		return err
	}
	if err := l.flush(); err != nil {
		return err
	}
	for _, step := range snapshotSteps() {
		if err := step(job, l.env.FS); err != nil {
			job.undo()
			return l.checkWrite(err)
		}
	}
	job.finish()
	return nil
}

// Maintain is a log's periodic housekeeping. It forgets producers not seen for
// producerExpiry, gives up the files and indexes not used since the last call,
// and reports whether a Snapshot is due.
func (l *Log) Maintain(producerExpiry time.Duration) (snapshotDue bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return false
	}
	l.producers.expire(time.Now().Add(-producerExpiry).UnixMilli())
	unsaved := l.unsnapshotted > 0 || len(l.aborts.unsaved(l.segments)) > 0
	for _, s := range l.segments {
		idle := s.file.closeIfIdle()
		switch {
		case s.index == nil || s.size == 0:
		case !s.index.isSaved() || s.index.times.lastTime() != s.maxTime:
			unsaved = true
		case idle:
			s.index = nil
		}
	}
	// An idle log's pages are on the disk already, so its snapshot costs little.
	snapshotDue = unsaved && !l.appended || l.unsnapshotted >= snapshotBytes
	l.appended = false
	return snapshotDue
}
