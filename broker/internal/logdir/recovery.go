package logdir

// A failure is dealt with in two steps, both on the scheduler.
//
//  1. At once, the logs that it affects are stopped and reported. A lack of space, memory or
//     descriptors affects at most the log that was being changed. Any other error takes the whole
//     directory offline.
//  2. After a pause, those logs are opened again from their files, as after a kill, and
//     deletions that failed are finished. This step repeats until nothing is left to do.

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

const (
	// The pause before an attempt doubles between these, also when the attempts succeed and
	// the disk fails again, so that one bad sector does not move leaders every second.
	shortestRecoveryPause = time.Second
	longestRecoveryPause  = 30 * time.Second
	// healthyAfter is how long a directory must work for the pause to be short again.
	healthyAfter = 5 * time.Minute
	// giveUpAfter is how long a node goes on without any directory.
	giveUpAfter = time.Minute
)

// recovery is the timing of a directory's attempts. The manager's mu guards it.
type recovery struct {
	scheduled   bool
	pause       time.Duration
	lastAttempt time.Time
}

// outage is why and since when a directory is offline.
type outage struct {
	cause error
	since time.Time
}

func (m *Manager) markOffline(d *directory, cause error) {
	if d.outage.CompareAndSwap(nil, &outage{cause, time.Now()}) {
		m.options.Logger.Error("a log directory is offline", "dir", d.path, "error", cause)
	}
}

// fail begins the first step. Its caller may hold any lock, so the work is scheduled.
func (m *Manager) fail(d *directory, cause error) {
	if !vfs.IsExhausted(cause) {
		m.markOffline(d, cause)
	}
	if d.failureQueued.CompareAndSwap(false, true) {
		m.options.Schedule("log-directory-failure", 0, func() { m.stopFailedLogs(d, cause) })
	}
}

func (m *Manager) stopFailedLogs(d *directory, cause error) {
	d.failureQueued.Store(false)
	offline := d.err()
	if offline != nil {
		cause = offline
	}
	var names []metadata.TopicPartition
	var logs []*log.Log
	m.mu.Lock()
	for _, p := range d.partitionsIn(loaded) {
		if !m.closed && (offline != nil || p.log.Err() != nil) {
			p.setState(failed, cause)
			names = append(names, p.name)
			logs = append(logs, p.log)
		}
	}
	m.mu.Unlock()
	for _, l := range logs {
		l.Abandon(cause)
	}
	if offline != nil || len(names) > 0 {
		m.options.OnOffline(names, cause)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.scheduleRecovery(d)
}

// scheduleRecovery sees to the second step, if there is any work for it. The caller holds mu.
func (m *Manager) scheduleRecovery(d *directory) {
	r := &d.recovery
	if r.scheduled || m.checkRunning() != nil {
		return
	}
	if d.err() == nil && len(d.removals)+len(d.discards) == 0 && len(d.partitionsIn(failed)) == 0 {
		return
	}
	if time.Since(r.lastAttempt) > healthyAfter {
		r.pause = 0
	}
	r.pause = min(max(2*r.pause, shortestRecoveryPause), longestRecoveryPause)
	r.scheduled = true
	m.options.Schedule("log-directory-recovery", r.pause, func() { m.recover(d) })
}

func (m *Manager) recover(d *directory) {
	improved, err := m.tryRecovery(d)
	m.mu.Lock()
	d.recovery.scheduled = false
	d.recovery.lastAttempt = time.Now()
	m.scheduleRecovery(d)
	closed := m.closed
	m.mu.Unlock()

	current := d.outage.Load()
	switch {
	case closed:
	case improved:
		m.options.OnOnline()
	case err != nil && !vfs.IsExhausted(err) && current != nil && time.Since(current.since) >= giveUpAfter && m.requireOnline() != nil:
		m.options.OnAllFailed(fmt.Errorf("every log directory has failed, last %s: %w", d.path, err))
	}
}

// tryRecovery reports whether the directory or any of its partitions can be used again.
// Its error says why the directory is offline.
func (m *Manager) tryRecovery(d *directory) (improved bool, err error) {
	current := d.outage.Load()
	var waiting []*partition
	err = m.whileRunning(func() error {
		if current != nil {
			if err := m.probe(d); err != nil {
				return err
			}
		}
		waiting = d.partitionsIn(failed)
		return unlessExhausted(m.finishRemovals(d))
	})
	if err != nil {
		return false, err
	}
	reopened := 0
	// The lock is given up between chunks, so that the other directories are not held up for long.
	for chunk := range slices.Chunk(waiting, syncWorkers) {
		err = m.whileRunning(func() error {
			count, err := m.reopenAll(chunk)
			reopened += count
			return err
		})
		if err != nil {
			return false, err
		}
	}
	if current != nil {
		d.outage.Store(nil)
		m.options.Logger.Info("a log directory is online again", "dir", d.path, "partitions", reopened)
	}
	return current != nil || reopened > 0, nil
}

func (m *Manager) whileRunning(do func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkRunning(); err != nil {
		return err
	}
	return do()
}

func unlessExhausted(err error) error {
	if vfs.IsExhausted(err) {
		return nil
	}
	return err
}

// probe checks that the directory is still this node's, as the mount point of a lost disk is not, and that it can be written.
func (m *Manager) probe(d *directory) error {
	found, err := readIdentity(m.options.FS, d.file(metaFile))
	if err != nil {
		return err
	}
	if found == nil || *found != (identity{m.clusterID, m.nodeID}) {
		return fmt.Errorf("%s has gone or changed; if the disk was replaced, restart the broker", d.file(metaFile))
	}
	d.identity = found
	if !d.listed {
		if err := m.listLate(d); err != nil {
			return err
		}
	}
	d.checkpoints.stale = true
	return unlessExhausted(d.writeCheckpoints())
}

// listLate does for a directory what the start could not.
func (m *Manager) listLate(d *directory) (err error) {
	if d.lock == nil {
		d.lock, err = m.options.FS.Lock(d.file(lockFile))
		if err != nil {
			return err
		}
	}
	found, err := m.prepare(d)
	if err != nil {
		return err
	}
	d.listed = true
	for _, p := range found {
		taken := len(m.partitions[p.name]) > 0
		m.add(p)
		if taken {
			m.drop(p, stray) // Another directory has been serving a partition of that name.
		}
	}
	return nil
}

// reopenAll returns how many of the partitions it loaded, and any error that shows the disk to be broken still.
func (m *Manager) reopenAll(partitions []*partition) (count int, err error) {
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p *partition) bool { return p.state != failed })
	inParallel(len(partitions), syncWorkers, func(i int) { m.reopen(partitions[i]) })
	for _, p := range partitions {
		switch p.state {
		case loaded:
			count++
		case damaged:
			if errors.Is(p.cause, log.ErrNoLog) {
				m.forget(p)
			}
		case failed:
			err = errors.Join(err, unlessExhausted(p.cause))
		}
	}
	return count, err
}

func (m *Manager) reopen(p *partition) {
	if p.log == nil {
		m.openLog(p)
		return
	}
	recovered, err := p.log.Recover()
	switch {
	case err == nil:
		p.log = recovered
		p.setState(loaded, nil)
	case log.MayPass(err):
		p.setState(failed, err)
	default:
		m.options.Logger.Error("a partition stays offline until the broker is restarted", "partition", p.name.String(), "error", err)
		p.setState(damaged, err)
	}
}
