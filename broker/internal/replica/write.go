package replica

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// CheckInSync fails if the node does not lead, or if too few replicas are in sync for a write with acks=all.
func (p *Partition) CheckInSync() error {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(AnyEpoch); err != nil {
		return err
	}
	return p.checkQuorum(protocol.ErrNotEnoughReplicas)
}

func (p *Partition) checkQuorum(code protocol.Error) error {
	if need := min(p.config.MinInSyncReplicas, len(p.state.Replicas)); len(p.state.ISR) < need {
		return fmt.Errorf("of the replicas %v only %v are in sync, and min.insync.replicas needs %d: %w", p.state.Replicas, p.state.ISR, need, code)
	}
	return nil
}

// Appended says where a batch went.
type Appended struct {
	Base, End     int64 // End is the offset after the batch's last record.
	LogAppendTime int64
	LogStart      int64
	LeaderEpoch   int32
	Duplicate     bool // The log already had the batch.
	Committed     bool // The high watermark has passed the batch already.
}

// Append writes a batch, which it patches in place, as the leader in epoch.
// It does not wait for the batch to be committed.
func (p *Partition) Append(batch wire.Batch, epoch int32) (Appended, error) {
	return p.write(epoch, func() (log.Appended, error) { return p.log.Append(batch, p.state.LeaderEpoch) })
}

// write runs an append to the log, and tells the leadership of it.
func (p *Partition) write(epoch int32, appendToLog func() (log.Appended, error)) (Appended, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return Appended{}, err
	}
	result, err := appendToLog()
	if err != nil {
		return Appended{}, err
	}
	end := result.LastOffset + 1
	var now time.Time
	if len(p.state.Replicas) > 1 {
		now = time.Now()
		defer p.manager.isrManager.watchLag()
		p.appendWaiters.wake()
	}
	p.lead(func(l *leadership) { l.appended(end, now) })
	return Appended{
		Base: result.BaseOffset, End: end, LogAppendTime: result.LogAppendTime, LogStart: p.log.StartOffset(),
		LeaderEpoch: p.state.LeaderEpoch, Duplicate: result.Duplicate, Committed: p.log.HighWatermark() >= end,
	}, nil
}

// AwaitCommit waits until the high watermark has reached end. It fails once
// the node no longer leads in epoch, since the write may then have been cut off.
func (p *Partition) AwaitCommit(ctx context.Context, end int64, epoch int32) error {
	return p.await(ctx, func() (bool, error) { return p.committed(end, epoch, false) })
}

// AwaitAcks is AwaitCommit for a producer, who is told as soon as too few replicas are left in sync.
func (p *Partition) AwaitAcks(ctx context.Context, end int64, epoch int32) error {
	return p.await(ctx, func() (bool, error) { return p.committed(end, epoch, true) })
}

func (p *Partition) committed(end int64, epoch int32, needsQuorum bool) (bool, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return false, err
	}
	if done := p.log.HighWatermark() >= end; done || !needsQuorum {
		return done, nil
	}
	return false, p.checkQuorum(protocol.ErrNotEnoughReplicasAfterAppend)
}

// Deletion moves the start of a partition's log to Offset, or to the high watermark for -1.
type Deletion struct {
	Partition *Partition
	Offset    int64

	// DeleteRecords sets these.
	Start int64
	Err   error
}

// DeleteRecords carries out deletions so that they survive any crash, with one checkpoint for them all.
func (m *Manager) DeleteRecords(deletions []Deletion) {
	names := make([]metadata.TopicPartition, len(deletions))
	starts := make(map[metadata.TopicPartition]int64, len(deletions))
	for i, d := range deletions {
		names[i] = d.Partition.id
		starts[names[i]] = d.Offset
		if d.Offset == -1 {
			starts[names[i]] = math.MaxInt64
		}
	}
	m.logs.PrepareStarts(starts)
	for i := range deletions {
		d := &deletions[i]
		d.Start, d.Err = d.Partition.deleteBefore(d.Offset)
	}
	for i, err := range m.logs.SaveStarts(names...) {
		d := &deletions[i]
		d.Err = cmp.Or(d.Err, err)
		d.Partition.wake() // Waking comes last, so that a follower hears of many starts in one fetch.
	}
}

func (p *Partition) deleteBefore(offset int64) (start int64, err error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(AnyEpoch); err != nil {
		return -1, err
	}
	p.startMoved.Store(true) // The node may be a follower before the new start is saved.
	return p.log.DeleteBefore(offset)
}

// AwaitStart waits until no replica that could be elected has records below start.
func (p *Partition) AwaitStart(ctx context.Context, start int64) error {
	return p.await(ctx, func() (done bool, err error) {
		p.role.RLock()
		defer p.role.RUnlock()
		if err := p.checkLeader(AnyEpoch); err != nil {
			return false, err
		}
		p.leading.Lock()
		defer p.leading.Unlock()
		return !slices.ContainsFunc(p.leadership.followers, func(f follower) bool {
			return f.mayBeListed() && f.start < start
		}), nil
	})
}
