package log

// A log's snapshot takes up to ten syncs, which for thousands of logs takes seconds. So many logs
// can take each step together, with one sync of the whole file system after it.
//
// FlushAll and SnapshotAll only get ahead of the work. They pass over a log that is busy or that
// fails, and do nothing where the system has no such sync. The caller goes on to flush or close each
// log, which then has nothing left to do or reports the error.

import (
	"path/filepath"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// Each calls do with 0 to n-1, perhaps several at once, and returns when all have.
type Each func(n int, do func(i int))

type bulkJob struct {
	log      *Log
	flush    flushJob
	snapshot *snapshotJob
	err      error
}

// FlushAll gets ahead of Flush for logs that share e.
func (e *Env) FlushAll(logs []*Log, each Each) {
	jobs := lockForFlush(logs)
	defer unlockAfterFlush(jobs)
	e.flushAll(jobs, each)
}

// SnapshotAll gets ahead of Snapshot or Close for logs that share e.
func (e *Env) SnapshotAll(logs []*Log, each Each) {
	locked := lockForFlush(logs)
	defer unlockAfterFlush(locked)
	each(len(locked), func(i int) { locked[i].snapshot, locked[i].err = planSnapshot(locked[i].log) })
	jobs := slices.DeleteFunc(slices.Clone(locked), func(j *bulkJob) bool { return j.snapshot == nil })
	jobs = e.flushAll(jobs, each)

	disk := vfs.Unsynced(e.FS)
	for _, step := range snapshotSteps() {
		each(len(jobs), func(i int) { jobs[i].err = step(jobs[i].snapshot, disk) })
		syncErr := e.syncAll(jobs)
		jobs = slices.DeleteFunc(jobs, func(j *bulkJob) bool {
			if j.err == nil && syncErr == nil {
				return false
			}
			j.snapshot.undo()
			return true
		})
	}
	each(len(jobs), func(i int) { jobs[i].snapshot.finish() })
}

// lockForFlush never waits, so two callers cannot hold each other up.
func lockForFlush(logs []*Log) (jobs []*bulkJob) {
	for _, l := range logs {
		if l.flushMu.TryLock() {
			jobs = append(jobs, &bulkJob{log: l})
		}
	}
	return jobs
}

func unlockAfterFlush(jobs []*bulkJob) {
	for _, j := range jobs {
		j.log.flushMu.Unlock()
	}
}

// flushAll returns the jobs whose logs it has flushed.
func (e *Env) flushAll(jobs []*bulkJob, each Each) []*bulkJob {
	failed := func(j *bulkJob) bool { return j.err != nil }
	for _, j := range jobs {
		j.flush, j.err = j.log.planFlush()
	}
	jobs = slices.DeleteFunc(slices.Clone(jobs), failed)
	if e.syncAll(jobs) != nil {
		return nil
	}
	// The segments are synced again, which costs little by now, as only a file's own sync surely reports a failed write.
	each(len(jobs), func(i int) { jobs[i].err = jobs[i].log.runFlush(jobs[i].flush, vfs.Unsynced(e.FS)) })
	return slices.DeleteFunc(jobs, failed)
}

func (e *Env) syncAll(jobs []*bulkJob) error {
	if len(jobs) == 0 {
		return nil
	}
	dirs := []string{filepath.Dir(jobs[0].log.dir.path(""))}
	for _, j := range jobs {
		dirs = append(dirs, j.log.dir.path(""))
	}
	return vfs.SyncAll(e.FS, dirs)
}
