package replica

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// errNotFollowing means that a fetcher has no more to do with a partition.
var errNotFollowing = errors.New("the replica does not follow this leader")

// position returns what to ask of leader next.
func (p *Partition) position(leader int32) (want kmsg.FetchRequestTopicPartition, err error) {
	err = p.ensureOpen()
	p.role.RLock()
	defer p.role.RUnlock()
	if p.failure != nil || p.state.Leader != leader {
		return want, errNotFollowing
	} else if err != nil {
		return want, err
	}
	want.Default()
	want.Partition, want.CurrentLeaderEpoch = p.id.Partition, p.state.LeaderEpoch
	want.FetchOffset = p.log.EndOffset()
	want.LastFetchedEpoch = p.log.LastRecordEpoch()
	want.LogStartOffset = p.log.StartOffset()
	want.PartitionMaxBytes = p.manager.settings.FetchBytes
	return want, nil
}

// isAt reports whether an answer to want still applies. The caller holds role.
func (p *Partition) isAt(leader int32, want *kmsg.FetchRequestTopicPartition) bool {
	return p.failure == nil && p.state.Leader == leader && p.state.LeaderEpoch == want.CurrentLeaderEpoch && p.log.EndOffset() == want.FetchOffset
}

// processPartitionData acts on the leader's answer to want.
func (p *Partition) processPartitionData(leader int32, want *kmsg.FetchRequestTopicPartition, got *kmsg.FetchResponseTopicPartition) error {
	code := protocol.Error(got.ErrorCode)
	switch {
	case code != 0 && code != protocol.ErrOffsetOutOfRange:
		return code
	case code != 0 || got.DivergingEpoch.EndOffset >= 0:
		return p.truncateToLeader(leader, want, got)
	case beginsInsideBatch(want, got):
		if err := p.truncateToLeader(leader, want, got); err != nil {
			return err
		}
		// The batch has to go in now, as the leader refuses a fetch from below its start.
		want.FetchOffset = wire.Batch(got.RecordBatches).Header().BaseOffset
	}
	p.role.RLock()
	defer p.role.RUnlock()
	if !p.isAt(leader, want) {
		return nil
	}
	if len(got.RecordBatches) > 0 {
		if err := p.log.AppendAsFollower(got.RecordBatches, want.CurrentLeaderEpoch); err != nil {
			return err
		}
	}
	p.matchesLeader.Store(true)
	p.commit(min(got.HighWatermark, p.log.EndOffset()))
	moved, err := p.log.FollowStart(got.LogStartOffset)
	if moved {
		p.startMoved.Store(true)
		p.wake()
	}
	return err
}

// beginsInsideBatch reports whether a log with nothing worth keeping ends inside
// one of the leader's batches, where DeleteRecords can put the start of either log.
func beginsInsideBatch(want *kmsg.FetchRequestTopicPartition, got *kmsg.FetchResponseTopicPartition) bool {
	return want.FetchOffset <= max(want.LogStartOffset, got.LogStartOffset) && len(got.RecordBatches) >= wire.BatchHeaderSize &&
		wire.Batch(got.RecordBatches).Header().BaseOffset < want.FetchOffset
}

// truncateToLeader cuts or empties a log that the leader cannot go on from. The next fetch shows whether that was enough.
func (p *Partition) truncateToLeader(leader int32, want *kmsg.FetchRequestTopicPartition, got *kmsg.FetchResponseTopicPartition) error {
	defer p.wake()
	p.role.Lock()
	defer p.role.Unlock()
	if !p.isAt(leader, want) {
		return nil
	}
	logs, end := p.manager.logs, want.FetchOffset
	logger := p.manager.logger.With("topic", p.id.Topic, "partition", p.id.Partition, "leader", leader)
	switch {
	case got.ErrorCode == 0 && got.DivergingEpoch.EndOffset < 0:
		return logs.RestartAt(p.id, wire.Batch(got.RecordBatches).Header().BaseOffset)
	case got.ErrorCode != 0 && got.LogStartOffset >= 0 && got.LogStartOffset != end && (end < got.LogStartOffset || want.LastFetchedEpoch < 0):
		logger.Info("starting the replica again at the start of its leader's log", "end", end, "start", got.LogStartOffset)
		return logs.RestartAt(p.id, got.LogStartOffset)
	case got.ErrorCode != 0:
		return protocol.ErrOffsetOutOfRange
	}
	cut := got.DivergingEpoch.EndOffset
	if _, ownEnd := p.log.EndOfEpoch(got.DivergingEpoch.Epoch); ownEnd >= 0 {
		cut = min(cut, ownEnd)
	}
	if cut >= end {
		return fmt.Errorf("the leader says that the logs part at offset %d, and this one ends at %d", cut, end)
	}
	if committed := p.log.HighWatermark(); cut < committed {
		logger.Warn("cutting committed records that the leader lacks, as after an unclean election", "from", cut, "high_watermark", committed, "end", end)
	} else {
		logger.Info("cutting records that were never committed", "from", cut, "end", end)
	}
	return logs.Truncate(p.id, cut)
}
