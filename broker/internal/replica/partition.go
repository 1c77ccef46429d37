package replica

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// AnyEpoch in place of a leader epoch skips the check of it.
const AnyEpoch int32 = -1

// Partition is one node's replica of a partition.
type Partition struct {
	manager *Manager
	id      metadata.TopicPartition
	topicID [16]byte
	existed bool        // before the node started
	online  atomic.Bool // log is set, and failure is not

	// role is read-locked across each use of the log, so that none spans a change of leader.
	role    sync.RWMutex
	state   controller.Partition
	config  log.Config
	log     *log.Log // nil until it could be opened
	failure error    // final: the replica is deleted, or its disk has failed

	waitersMu sync.Mutex
	waiters   []Waiter
}

// TopicID tells this replica from one of a later topic with the same name.
func (p *Partition) TopicID() [16]byte { return p.topicID }

func (p *Partition) update(state controller.Partition, config log.Config) error {
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	newEpoch := state.LeaderEpoch != p.state.LeaderEpoch
	p.state, p.config = state, config
	if !p.online.Load() {
		return p.open()
	}
	p.log.SetConfig(config)
	if newEpoch {
		p.takeRole()
	}
	return nil
}

// ensureOpen tries again for a log that could not be made, as on a full disk.
func (p *Partition) ensureOpen() error {
	if p.online.Load() {
		return nil
	}
	p.role.Lock()
	defer p.role.Unlock()
	return p.open()
}

func (p *Partition) open() error {
	if p.failure != nil || p.log != nil {
		return p.failure
	}
	openLog := p.manager.logs.Ensure
	if p.existed {
		openLog = p.manager.logs.Reopen
	}
	opened, err := openLog(p.id, p.topicID, p.config)
	if err != nil {
		return err
	}
	p.log = opened
	p.takeRole()
	p.online.Store(true)
	return nil
}

func (p *Partition) takeRole() {
	if p.state.Leader == p.manager.node {
		p.log.BeginEpoch(p.state.LeaderEpoch)
		p.advanceHighWatermark(p.log.EndOffset())
	}
}

func (p *Partition) fail(err error) {
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	p.failure = err
	p.online.Store(false)
}

// checkLeader must be called with role held.
func (p *Partition) checkLeader(epoch int32) error {
	switch {
	case p.failure != nil:
		return p.failure
	case epoch != AnyEpoch && epoch < p.state.LeaderEpoch:
		return protocol.ErrFencedLeaderEpoch
	case epoch > p.state.LeaderEpoch:
		return protocol.ErrUnknownLeaderEpoch
	case p.state.Leader != p.manager.node:
		return protocol.ErrNotLeaderOrFollower
	}
	return nil
}

// checkWriter is checkLeader for writers, to whom any other epoch means a lost leadership.
func (p *Partition) checkWriter(epoch int32) error {
	if p.failure == nil && epoch != AnyEpoch && epoch != p.state.LeaderEpoch {
		return protocol.ErrNotLeaderOrFollower
	}
	return p.checkLeader(AnyEpoch)
}

// advanceHighWatermark commits up to the least log end in the ISR, given the
// leader's. No follower reports its own, so only an ISR of one moves it.
func (p *Partition) advanceHighWatermark(leaderEnd int64) {
	if len(p.state.ISR) == 1 && leaderEnd > p.log.HighWatermark() {
		p.log.SetHighWatermark(leaderEnd)
		p.wake()
	}
}

// CheckInSync fails if too few replicas are in sync for a write with acks=all.
func (p *Partition) CheckInSync() error {
	p.role.RLock()
	defer p.role.RUnlock()
	if need := min(p.config.MinInSyncReplicas, len(p.state.Replicas)); len(p.state.ISR) < need {
		return fmt.Errorf("%d replicas are in sync and %d are needed: %w", len(p.state.ISR), need, protocol.ErrNotEnoughReplicas)
	}
	return nil
}

// Appended says where a batch went.
type Appended struct {
	Base, End     int64 // End is the offset after its last record
	LogAppendTime int64
	LogStart      int64
	LeaderEpoch   int32
	Duplicate     bool // the log already had the batch
	Committed     bool // there is no need for AwaitCommit
}

// Append writes a batch, which it patches in place, as the leader in epoch.
// It does not wait for the batch to be committed.
func (p *Partition) Append(batch protocol.Batch, epoch int32) (Appended, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return Appended{}, err
	}
	result, err := p.log.Append(batch, p.state.LeaderEpoch)
	if err != nil {
		return Appended{}, err
	}
	end := result.LastOffset + 1
	p.advanceHighWatermark(end)
	return Appended{
		Base: result.BaseOffset, End: end, LogAppendTime: result.LogAppendTime, LogStart: p.log.StartOffset(),
		LeaderEpoch: p.state.LeaderEpoch, Duplicate: result.Duplicate, Committed: p.log.HighWatermark() >= end,
	}, nil
}

// Committed reports whether the high watermark has reached end. It fails once
// the node no longer leads in epoch, since the write may then have been cut off.
func (p *Partition) Committed(end int64, epoch int32) (bool, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return false, err
	}
	return p.log.HighWatermark() >= end, nil
}

// AwaitCommit waits until Committed reports true or fails.
func (p *Partition) AwaitCommit(ctx context.Context, end int64, epoch int32) error {
	if done, err := p.Committed(end, epoch); done || err != nil {
		return err
	}
	waiter := NewWaiter()
	p.Watch(waiter)
	defer p.Unwatch(waiter)
	for {
		if done, err := p.Committed(end, epoch); done || err != nil {
			return err
		}
		select {
		case <-waiter:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// DeleteRecords moves the start of the log to offset, or to the high watermark
// for -1, and returns the new start.
func (p *Partition) DeleteRecords(offset int64) (int64, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(AnyEpoch); err != nil {
		return -1, err
	}
	return p.manager.logs.DeleteRecords(p.id, offset)
}

// Waiter receives after the high watermark or the role of a partition that it
// watches has changed. One waiter can watch many partitions.
type Waiter chan struct{}

// NewWaiter returns a waiter that watches nothing yet.
func NewWaiter() Waiter { return make(Waiter, 1) }

// Watch makes w follow the partition until Unwatch.
func (p *Partition) Watch(w Waiter) {
	p.waitersMu.Lock()
	defer p.waitersMu.Unlock()
	if !slices.Contains(p.waiters, w) {
		p.waiters = append(p.waiters, w)
	}
}

// Unwatch undoes Watch.
func (p *Partition) Unwatch(w Waiter) {
	p.waitersMu.Lock()
	defer p.waitersMu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}

func (p *Partition) wake() {
	p.waitersMu.Lock()
	defer p.waitersMu.Unlock()
	for _, w := range p.waiters {
		select {
		case w <- struct{}{}:
		default:
		}
	}
}
