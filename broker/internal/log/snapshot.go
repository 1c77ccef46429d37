package log

import (
	"errors"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// keptSnapshots is two, because the second saves a full scan if the newest is torn.
const keptSnapshots = 2

// snapshotJob saves a log's derived state as it was at one offset. Its owner holds the log's
// flushMu throughout, flushes the log first, and then calls each of snapshotSteps and finish.
type snapshotJob struct {
	log        *Log
	end, bytes int64
	indexes    []indexCopy
	aborts     []abortsCopy
	epochs     string
	producers  []byte // producers is nil if there is a snapshot at end already.

	staged    []string // These paths have their new content in a temporary file.
	obsolete  []string // These paths are to be removed.
	published bool     // The snapshot file may exist.
}

type indexCopy struct {
	base     int64
	original *index
	copy     index
}

// snapshotSteps are in order, and each must have reached the disk before the next begins.
func snapshotSteps() []func(*snapshotJob, vfs.FS) error {
	return []func(*snapshotJob, vfs.FS) error{(*snapshotJob).writeFiles, (*snapshotJob).renameFiles, (*snapshotJob).publish}
}

// planSnapshot returns nil if the files are up to date. The caller holds flushMu.
func planSnapshot(l *Log) (*snapshotJob, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return nil, l.unusable
	}
	job := &snapshotJob{log: l, end: l.end.Load(), bytes: l.unsnapshotted, aborts: l.aborts.unsaved(l.segments)}
	job.epochs = l.epochs.below(job.end).encode()
	if !slices.Contains(l.snapshots, job.end) {
		job.producers = l.producers.encode()
	}
	for _, s := range l.segments {
		if s.index == nil {
			continue
		}
		s.indexMaxTime()
		if !s.index.isSaved() {
			job.indexes = append(job.indexes, indexCopy{s.base, s.index, *s.index})
		}
	}
	if job.end == 0 || job.producers == nil && len(job.indexes)+len(job.aborts) == 0 && job.epochs == l.savedEpochs {
		return nil, nil
	}
	return job, nil
}

func (job *snapshotJob) path() string { return job.log.dir.offsetPath(job.end, snapshotSuffix) }

// hasProducers reports whether the snapshot needs a sync. Once their batches are deleted, only it
// remembers the producers. If there are none, losing it only makes the next start scan more.
func (job *snapshotJob) hasProducers() bool { return len(job.producers) > snapshotHeaderSize }

// writeFiles extends the files that only grow, and stages the new content of the others.
func (job *snapshotJob) writeFiles(disk vfs.FS) error {
	dir := job.log.dir
	for _, x := range job.indexes {
		if err := job.save(disk, dir.offsetPath(x.base, indexSuffix), x.copy.offsets, x.copy.savedOffsets, x.copy.filesMatch); err != nil {
			return err
		}
		if err := job.save(disk, dir.offsetPath(x.base, timeIndexSuffix), x.copy.times, x.copy.savedTimes, x.copy.filesMatch); err != nil {
			return err
		}
	}
	if err := job.writeAborts(disk); err != nil {
		return err
	}
	if job.epochs != job.log.savedEpochs {
		if err := job.stage(disk, dir.path(epochFile), []byte(job.epochs)); err != nil {
			return err
		}
	}
	if job.hasProducers() {
		return vfs.StageFile(disk, job.path(), job.producers)
	}
	return nil
}

func (job *snapshotJob) writeAborts(disk vfs.FS) error {
	if len(job.aborts) == 0 {
		return nil
	}
	var list []byte
	for _, c := range job.aborts {
		data, path := c.entries.encode(), job.log.dir.offsetPath(c.segment.base, txnIndexSuffix)
		if len(data) == 0 {
			job.obsolete = append(job.obsolete, path)
			continue
		}
		if err := job.save(disk, path, data, max(c.saved, 0)*abortEntrySize, c.saved > 0); err != nil {
			return err
		}
		list = appendFingerprint(list, c.segment.base, data)
	}
	if list == nil {
		job.obsolete = append(job.obsolete, job.log.dir.path(abortsFile))
		return nil
	}
	return job.stage(disk, job.log.dir.path(abortsFile), list)
}

// save writes what an index file lacks of entries. With fileMatches, it holds exactly their first saved bytes.
func (job *snapshotJob) save(disk vfs.FS, path string, entries []byte, saved int, fileMatches bool) error {
	if fileMatches && saved == len(entries) {
		return nil
	}
	if fileMatches {
		if file, err := disk.Open(path); err == nil {
			_, err = file.WriteAt(entries[saved:], int64(saved))
			if err == nil {
				err = file.Sync()
			}
			return errors.Join(err, file.Close())
		}
	}
	// Written in place, a time index could be left sound but short by a crash.
	return job.stage(disk, path, entries)
}

func (job *snapshotJob) stage(disk vfs.FS, path string, data []byte) error {
	job.staged = append(job.staged, path)
	return vfs.StageFile(disk, path, data)
}

func (job *snapshotJob) renameFiles(disk vfs.FS) error {
	if len(job.staged)+len(job.aborts) == 0 {
		return nil
	}
	for _, path := range job.obsolete {
		if err := vfs.RemoveIfExists(disk, path); err != nil {
			return err
		}
	}
	for _, path := range job.staged {
		if err := disk.Rename(path+vfs.TempSuffix, path); err != nil {
			return err
		}
	}
	return disk.SyncDir(job.log.dir.path(""))
}

// publish makes the snapshot file appear, which vouches for all that came before.
func (job *snapshotJob) publish(disk vfs.FS) error {
	if job.producers == nil {
		return nil
	}
	job.published = true
	if !job.hasProducers() {
		return vfs.WriteFile(disk, job.path(), job.producers)
	}
	if err := disk.Rename(job.path()+vfs.TempSuffix, job.path()); err != nil {
		return err
	}
	return disk.SyncDir(job.log.dir.path(""))
}

// finish tells the log what its files hold now.
func (job *snapshotJob) finish() {
	l := job.log
	l.savedEpochs = job.epochs
	if job.published {
		l.snapshots = append(l.snapshots, job.end)
	}
	for len(l.snapshots) > keptSnapshots {
		l.dir.removeLeftover(offsetName(l.snapshots[0], snapshotSuffix))
		l.snapshots = l.snapshots[1:]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, x := range job.indexes {
		x.original.filesMatch = true
		x.original.savedOffsets, x.original.savedTimes = len(x.copy.offsets), len(x.copy.times)
	}
	for _, a := range job.aborts {
		a.segment.savedAborts = len(a.entries)
	}
	l.unsnapshotted -= job.bytes
}

// undo follows a step that failed. It frees the space of the temporary files.
func (job *snapshotJob) undo() {
	l := job.log
	l.savedEpochs = "" // Nobody knows what the file holds now.
	for _, path := range append(job.staged, job.path()) {
		_ = l.env.FS.Remove(path + vfs.TempSuffix) // The next attempt overwrites what stays, and a start removes it.
	}
	// A snapshot that the log did not know of could outlive a truncation, and then vouch for other records.
	if job.published {
		if err := vfs.RemoveIfExists(l.env.FS, job.path()); err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			_ = l.fail(err) // The next use of the log returns the error.
		}
	}
}
