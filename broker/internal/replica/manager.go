// Package replica gives each log on a node its role in the cluster: whether it
// leads, in which epoch, and how far it is committed.
package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Manager holds the replicas of one node. It is safe for concurrent use, but
// calls to Apply and Remove must not overlap.
type Manager struct {
	node   int32
	logs   *logdir.Manager
	logger *slog.Logger

	mu         sync.RWMutex
	partitions map[metadata.TopicPartition]*Partition
}

// NewManager returns a manager without replicas.
func NewManager(node int32, logs *logdir.Manager, logger *slog.Logger) *Manager {
	return &Manager{node: node, logs: logs, logger: logger, partitions: map[metadata.TopicPartition]*Partition{}}
}

// Apply brings the node's replicas of a topic in line with it, and creates
// their logs. A replica whose log cannot be had is offline. With atStart, the
// logs should exist already.
func (m *Manager) Apply(topic *controller.Topic, config log.Config, atStart bool) {
	for index, state := range topic.Partitions {
		if !slices.Contains(state.Replicas, m.node) {
			continue
		}
		tp := metadata.TopicPartition{Topic: topic.Name, Partition: int32(index)}
		p := m.get(tp)
		if p == nil {
			p = &Partition{manager: m, id: tp, topicID: topic.ID, existed: atStart}
		}
		if err := p.update(state, config); err != nil {
			m.logger.Error("a partition is offline", "topic", tp.Topic, "partition", tp.Partition, "error", err)
		}
		m.mu.Lock()
		m.partitions[tp] = p
		m.mu.Unlock()
	}
}

// Remove deletes the node's replicas of a topic, with their files.
func (m *Manager) Remove(topic *controller.Topic) (err error) {
	for index := range topic.Partitions {
		tp := metadata.TopicPartition{Topic: topic.Name, Partition: int32(index)}
		m.mu.Lock()
		p := m.partitions[tp]
		delete(m.partitions, tp)
		m.mu.Unlock()
		if p == nil {
			continue
		}
		p.fail(protocol.ErrUnknownTopicOrPartition)
		err = cmp.Or(err, m.logs.Delete(tp))
	}
	return err
}

func (m *Manager) get(tp metadata.TopicPartition) *Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.partitions[tp]
}

// SetOffline stops serving a replica whose disk has failed.
func (m *Manager) SetOffline(tp metadata.TopicPartition, cause error) {
	if p := m.get(tp); p != nil {
		p.fail(log.StorageError(cause))
	}
}

// Partition returns the node's replica of a partition.
func (m *Manager) Partition(topic string, index int32) (*Partition, error) {
	p := m.get(metadata.TopicPartition{Topic: topic, Partition: index})
	if p == nil {
		return nil, protocol.ErrUnknownTopicOrPartition
	}
	if err := p.ensureOpen(); err != nil {
		return nil, err
	}
	return p, nil
}

// IsOffline reports whether the node has a replica of the partition that it cannot serve.
func (m *Manager) IsOffline(tp metadata.TopicPartition) bool {
	p := m.get(tp)
	return p != nil && !p.online.Load()
}

// Count returns how many replicas the node has, and how many of them are offline.
func (m *Manager) Count() (all, offline int) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, p := range m.partitions {
		if !p.online.Load() {
			offline++
		}
	}
	return len(m.partitions), offline
}

// Code returns the error code that tells a client of err, or 0 for nil.
func Code(err error) protocol.Error {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[protocol.Error](err); ok {
		return code
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return protocol.ErrRequestTimedOut
	}
	return protocol.ErrUnknownServerError
}
