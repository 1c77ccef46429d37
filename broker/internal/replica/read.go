package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// These times have a special meaning in ListOffsets.
const (
	latestOffset   = -1
	earliestOffset = -2
	largestTime    = -3
)

const replayChunk = 1 << 20

// Fetch is a request for the records of one partition.
type Fetch struct {
	Offset           int64
	LeaderEpoch      int32 // LeaderEpoch is the one that the client believes current, or AnyEpoch.
	LastFetchedEpoch int32 // LastFetchedEpoch is that of the record before Offset, or AnyEpoch.
	MaxBytes         int
	AtLeastOne       bool // The first batch is returned even if it exceeds MaxBytes.
	// Before, unless it is zero, keeps from a consumer the batches that reach this offset.
	Before int64
	// WasLeader says that an earlier read for the same request found the node leading.
	WasLeader bool
}

func (f Fetch) bound(limit int64) int64 {
	if f.Before > 0 {
		return min(limit, f.Before)
	}
	return limit
}

// Consumer is what a consumer's fetch says of its sender.
type Consumer struct {
	AnyReplica bool // The consumer can read from a follower.
	Rack       string
	Committed  bool // The consumer reads up to the last stable offset, and drops aborted records.
}

// Follower is what a follower's fetch says of its sender.
type Follower struct {
	Node        int32
	BrokerEpoch int64
	LogStart    int64
}

// EpochEnd is the offset at which a leader epoch's records end.
type EpochEnd struct {
	Epoch int32
	End   int64
}

// Fetched answers a Fetch. The caller releases Records.
type Fetched struct {
	Records       log.Slice
	Aborted       []log.Aborted // Aborted has the aborted transactions in Records, for a consumer of committed records.
	HighWatermark int64
	Stable        int64 // Stable is the last stable offset.
	LogStart      int64
	IsLeader      bool // The node is the leader.
	More          bool // There is more to read than Records.
	// Diverging is set, in place of Records, if the client has records that this log lacks.
	Diverging *EpochEnd
	// Preferred is the replica that a consumer should read from instead, or controller.NoNode.
	Preferred int32
	// Unsent says that a follower has not been told of this HighWatermark or LogStart.
	Unsent bool
	// CaughtUp says that the same Fetch will find and do nothing more until the partition wakes its watchers.
	CaughtUp bool
}

func unfetched() Fetched {
	return Fetched{HighWatermark: -1, Stable: -1, LogStart: -1, Preferred: controller.NoNode}
}

// Read returns committed batches to a consumer.
func (p *Partition) Read(f Fetch, from Consumer) (Fetched, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	got, err := p.beginRead(f, from.AnyReplica && p.matchesLeader.Load())
	if err != nil || got.Diverging != nil {
		return got, err
	}
	if got.IsLeader && from.Rack != "" && p.manager.settings.RackAware {
		got.Preferred = p.nearest(from.Rack, f.Offset)
		if got.Preferred != controller.NoNode {
			return got, nil
		}
	}
	if from.Committed {
		err = p.readCommitted(f, &got)
	} else {
		err = got.fill(p.log.ReadUncommitted, f, f.bound(got.HighWatermark))
	}
	return got, err
}

// ReadForFollower returns batches to a follower, committed or not. The first read for
// a request takes its offset as the follower's acknowledgement of all below.
func (p *Partition) ReadForFollower(f Fetch, from Follower) (Fetched, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	got, err := p.beginRead(f, false)
	if err != nil || got.Diverging != nil {
		return got, err
	}
	end := p.log.EndOffset()
	if f.Offset < got.LogStart || f.Offset > end {
		return got, protocol.ErrOffsetOutOfRange
	}
	inStep := false
	p.lead(func(l *leadership) {
		follower := l.follower(from.Node)
		if follower == nil {
			err = protocol.ErrUnknownLeaderEpoch // Kafka answers so when one of the two nodes has not heard of a reassignment.
			return
		}
		if !f.WasLeader {
			p.acknowledge(l, follower, from, f.Offset)
		}
		got.HighWatermark = l.highWatermark
		got.Unsent = follower.sent != leaderOffsets{got.LogStart, got.HighWatermark}
		inStep = follower.state == inSync && follower.end == f.Offset
	})
	if err == nil {
		err = got.fill(p.log.Read, f, end)
	}
	got.CaughtUp = got.CaughtUp && inStep // Any other follower has yet to earn its place with each fetch.
	return got, err
}

func (p *Partition) acknowledge(l *leadership, f *follower, from Follower, offset int64) {
	now := time.Now()
	startMoved := from.LogStart != f.start
	wasCandidate := f.isCandidate()
	l.appended(p.log.EndOffset(), now) // The follower may have an append that has not been reported yet.
	l.fetched(f, from.BrokerEpoch, from.LogStart, offset, now)
	if l.wantsReview(now) || f.isCandidate() != wasCandidate {
		p.manager.isrManager.urgent.Wake()
	}
	if startMoved {
		p.commitWaiters.wake()
	}
}

// MarkSent notes what the reply to a follower's fetch says.
func (p *Partition) MarkSent(node int32, logStart, highWatermark int64) {
	p.role.RLock()
	defer p.role.RUnlock()
	if p.leadership != nil {
		p.lead(func(l *leadership) {
			if f := l.follower(node); f != nil {
				f.sent = leaderOffsets{logStart, highWatermark}
			}
		})
	}
}

// beginRead checks that the node may serve f, and that the client's records are this log's.
func (p *Partition) beginRead(f Fetch, asFollower bool) (Fetched, error) {
	got := unfetched()
	got.IsLeader = p.leadership != nil
	if f.WasLeader && !got.IsLeader && p.failure == nil {
		return got, protocol.ErrNotLeaderOrFollower
	}
	if err := p.checkEpoch(f.LeaderEpoch); err != nil {
		return got, err
	}
	if !got.IsLeader && !asFollower {
		return got, protocol.ErrNotLeaderOrFollower
	}
	got.LogStart = p.log.StartOffset()
	got.Stable = p.log.StableOffset()
	got.HighWatermark = p.log.HighWatermark()
	if f.LastFetchedEpoch < 0 {
		return got, nil
	}
	epoch, end := p.log.EndOfEpoch(f.LastFetchedEpoch)
	diverged := epoch < f.LastFetchedEpoch || end < f.Offset
	// A follower may only be behind. Out of range sends the consumer to the leader, which knows.
	if end < 0 || f.Offset < got.LogStart || diverged && !got.IsLeader {
		return got, protocol.ErrOffsetOutOfRange
	}
	if diverged {
		got.Diverging = &EpochEnd{epoch, end}
	}
	return got, nil
}

// fill reads the records below limit.
func (got *Fetched) fill(read func(offset, upTo int64, maxBytes int, atLeastOne bool) (log.Slice, error), f Fetch, limit int64) (err error) {
	got.CaughtUp = f.Offset == limit
	if got.CaughtUp {
		return nil // This is the common case in a long poll, and it needs no lock on the log.
	}
	got.Records, err = read(f.Offset, limit, f.MaxBytes, f.AtLeastOne)
	got.More = got.Records.Len() > 0 && got.Records.NextOffset() < limit
	return err
}

func (p *Partition) readCommitted(f Fetch, got *Fetched) (err error) {
	got.CaughtUp = f.Offset == got.Stable
	if got.CaughtUp {
		return nil
	}
	got.Records, got.Aborted, err = p.log.ReadCommitted(f.Offset, f.bound(got.Stable), f.MaxBytes, f.AtLeastOne)
	got.More = got.Records.Len() > 0 && got.Records.NextOffset() < got.Stable
	return err
}

// nearest returns the most advanced in-sync follower in a rack that has offset, unless the leader is in that rack too.
func (p *Partition) nearest(rack string, offset int64) int32 {
	best, bestEnd := controller.NoNode, offset-1
	if self, _ := p.manager.broker(p.manager.node); self.Rack == rack {
		return best
	}
	p.leading.Lock()
	defer p.leading.Unlock()
	for _, f := range p.leadership.followers {
		if b, _ := p.manager.broker(f.id); f.state == inSync && b.Rack == rack && !b.Draining && f.start <= offset && f.end > bestEnd {
			best, bestEnd = f.id, f.end
		}
	}
	return best
}

// EndOfEpoch answers OffsetForLeaderEpoch.
func (p *Partition) EndOfEpoch(epoch, currentEpoch int32) (EpochEnd, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(currentEpoch); err != nil {
		return EpochEnd{-1, -1}, err
	}
	found, end := p.log.EndOfEpoch(epoch)
	return EpochEnd{found, end}, nil
}

// OffsetForTime answers ListOffsets, from below the high watermark or, if stable, the last stable offset.
func (p *Partition) OffsetForTime(millis int64, currentEpoch int32, stable bool) (log.Found, error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkLeader(currentEpoch); err != nil {
		return log.Found{}, err
	}
	committed := p.log.HighWatermark()
	// Until then the last leader may have given out a higher offset, and answers must not go back.
	settled := committed >= p.leadership.epochStart
	if stable {
		committed = p.log.StableOffset()
	}
	var found log.Found
	var err error
	switch {
	case millis == earliestOffset:
		start := p.log.StartOffset()
		return log.Found{Offset: start, Time: -1, LeaderEpoch: p.log.EpochAt(start)}, nil
	case millis == latestOffset:
		found = log.Found{Offset: committed, Time: -1, LeaderEpoch: p.state.LeaderEpoch}
	case millis == largestTime:
		found, err = p.log.LargestTime(committed)
	case millis < 0:
		err = protocol.ErrUnsupportedVersion
	default:
		found, err = p.log.OffsetForTime(millis, committed)
	}
	if err == nil && !settled && (millis < 0 || found.Offset < 0) {
		err = protocol.ErrOffsetNotAvailable
	}
	return found, err
}

// Replay calls visit with each batch from the start of the log to its end, committed
// or not, while the node leads in epoch. A batch is valid only during the call.
func (p *Partition) Replay(ctx context.Context, epoch int32, visit func(wire.Batch) error) error {
	var chunk []byte
	p.role.RLock()
	offset, end := p.log.StartOffset(), p.log.EndOffset()
	p.role.RUnlock()
	for offset < end {
		err := ctx.Err()
		if err == nil {
			chunk, offset, err = p.readChunk(chunk[:0], offset, end, epoch)
		}
		if err == nil {
			err = eachBatch(chunk, visit)
		}
		if err != nil {
			return fmt.Errorf("replay %s before offset %d: %w", p.id, offset, err)
		}
		if len(chunk) == 0 {
			break
		}
	}
	return nil
}

func (p *Partition) readChunk(dst []byte, offset, end int64, epoch int32) (_ []byte, next int64, err error) {
	p.role.RLock()
	defer p.role.RUnlock()
	if err := p.checkWriter(epoch); err != nil {
		return dst, offset, err
	}
	slice, err := p.log.Read(offset, end, replayChunk, true)
	if err != nil {
		return dst, offset, err
	}
	defer slice.Release()
	dst, err = slice.AppendTo(dst)
	return dst, slice.NextOffset(), err
}

func eachBatch(data []byte, visit func(wire.Batch) error) error {
	for len(data) > 0 {
		batch, rest, err := wire.NextBatch(data)
		if err != nil {
			return err
		}
		if batch == nil {
			return protocol.ErrCorruptMessage
		}
		if err := visit(batch); err != nil {
			return err
		}
		data = rest
	}
	return nil
}
