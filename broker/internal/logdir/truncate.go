package logdir

import (
	"fmt"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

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
				return m.writeCheckpoints(p.dir)
			}
		}
		return nil // the usual case in a failover, which so waits for no more syncs
	})
}

// online returns the partition with a name. The caller holds mu.
func (m *Manager) online(name metadata.TopicPartition) (*partition, error) {
	if err := m.checkRunning(); err != nil {
		return nil, err
	}
	candidates := m.partitions[name]
	if len(candidates) != 1 {
		return nil, &log.Error{Code: protocol.ErrUnknownTopicOrPartition, Message: fmt.Sprintf("this node has no log of %s", name), Record: -1}
	}
	return candidates[0], candidates[0].err()
}

// SaveOffsets writes the checkpoint files if they have changed.
func (m *Manager) SaveOffsets() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checkRunning() == nil {
		m.checkpointAll()
	}
}
