package logdir

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// PrepareStarts syncs, all at once, the logs that would each have to be synced before their starts
// move to these offsets. It only saves time, and leaves any error for the move to find.
func (m *Manager) PrepareStarts(starts map[metadata.TopicPartition]int64) {
	unsynced := map[*directory][]*log.Log{}
	m.mu.Lock()
	for name, start := range starts {
		if p, err := m.online(name); err == nil && p.log.Offsets().RecoveryPoint < min(start, p.log.HighWatermark()) {
			unsynced[p.dir] = append(unsynced[p.dir], p.log)
		}
	}
	m.mu.Unlock()
	for d, logs := range unsynced {
		if len(logs) >= bulkLogs {
			d.env.FlushAll(logs, syncTogether)
		}
		syncTogether(len(logs), func(i int) { _ = logs[i].Flush() })
	}
}

// SaveStarts makes the logs' starts survive any crash, with at most one file written
// for each directory. It returns, for each name, why that failed, or nil.
func (m *Manager) SaveStarts(names ...metadata.TopicPartition) []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	failures, written := make([]error, len(names)), map[*directory]error{}
	for i, name := range names {
		p, err := m.online(name)
		if err == nil && p.log.StartOffset() != p.dir.checkpoints.offsets[name].Start {
			if _, tried := written[p.dir]; !tried {
				written[p.dir] = p.dir.writeStarts()
			}
			err = written[p.dir]
		}
		failures[i] = err
	}
	return failures
}

// serving returns copies of the partitions that are online and whose logs wanted, if not nil, accepts.
// A log that nobody has claimed lacks its topic's settings, so it is left alone.
func (m *Manager) serving(wanted func(*log.Log) bool) (found []partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, candidates := range m.partitions {
		if p := candidates[0]; !m.closed && p.claimed && p.err() == nil && (wanted == nil || wanted(p.log)) {
			found = append(found, *p)
		}
	}
	return found
}

func (m *Manager) report(p partition, message string, err error) {
	if err != nil && !errors.Is(err, protocol.ErrNotLeaderOrFollower) { // A log that was closed or deleted meanwhile is no failure.
		m.options.Logger.Warn(message, "partition", p.name.String(), "error", err)
	}
}

// EnforceRetention deletes each log's expired segments.
func (m *Manager) EnforceRetention() {
	for _, p := range m.serving(nil) {
		m.report(p, "could not delete old segments", p.log.EnforceRetention())
	}
}

// Compact compacts, one at a time, the logs for which that is due, until ctx ends.
func (m *Manager) Compact(ctx context.Context) {
	for _, p := range m.serving(func(l *log.Log) bool { return l.Config().Compact }) {
		if ctx.Err() != nil {
			return
		}
		m.report(p, "could not compact a log", p.log.Compact(ctx, m.limits.Load().cleanerBufferBytes))
	}
}

// Checkpoint forgets expired producers, closes idle files, takes the snapshots
// that are due, and writes the checkpoint files if they have changed.
func (m *Manager) Checkpoint() {
	due := slices.DeleteFunc(m.serving(nil), func(p partition) bool { return !p.log.Maintain(m.limits.Load().producerExpiry) })
	syncTogether(len(due), func(i int) {
		m.report(due[i], "could not take a snapshot of a log", due[i].log.Snapshot())
	})
	m.SaveOffsets()
}

func (m *Manager) checkpointAll() {
	for _, d := range m.dirs {
		if d.err() != nil {
			continue
		}
		if err := d.writeCheckpoints(); err != nil {
			m.options.Logger.Warn("could not write the checkpoint files", "dir", d.path, "error", err)
		}
	}
}

// SaveOffsets writes the checkpoint files if they have changed.
func (m *Manager) SaveOffsets() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checkRunning() == nil {
		m.checkpointAll()
	}
}

// Truncate is log.Truncate, with the checkpoint files kept true through any crash.
func (m *Manager) Truncate(name metadata.TopicPartition, offset int64) error {
	return m.cut(name, offset, (*log.Log).Truncate)
}

// RestartAt is log.RestartAt, with the checkpoint files kept true through any crash.
func (m *Manager) RestartAt(name metadata.TopicPartition, offset int64) error {
	return m.cut(name, offset, (*log.Log).RestartAt)
}

func (m *Manager) cut(name metadata.TopicPartition, offset int64, cut func(*log.Log, int64, func() error) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, err := m.online(name)
	if err != nil {
		return err
	}
	return cut(p.log, offset, func() error {
		saved, now := p.dir.checkpoints.offsets[name], p.log.Offsets()
		for _, file := range checkpointFiles() {
			if p.dir.checkpoints.stale || *file.field(&saved) > *file.field(&now) {
				return p.dir.writeCheckpoints()
			}
		}
		return nil // This is the usual case in a failover, which so waits for no more syncs.
	})
}

// limits are the options that can change while the broker runs.
type limits struct {
	cleanerBufferBytes int64
	producerExpiry     time.Duration
}

// SetLimits replaces the options CleanerBufferBytes and ProducerExpiry.
func (m *Manager) SetLimits(cleanerBufferBytes int64, producerExpiry time.Duration) {
	m.limits.Store(&limits{cleanerBufferBytes, producerExpiry})
}
