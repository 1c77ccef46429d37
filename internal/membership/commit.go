package membership

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// CommitTenures stores the group's offsets for partitions that the caller has taken and
// has neither released nor lost. Tenures has the [Change].Tenure in which each
// partition's work was done, since the broker checks only the generation. Any other
// partition fails with [ErrNotOwned] and is not sent, even if it has been away and come back.
//
// Ids has the id of each topic as it was read, if that is known. A broker that takes
// ids then refuses an offset for a topic that has since been deleted and created again.
//
// It keeps trying through rebalances and moves of the coordinator until ctx
// ends. Commits run one at a time, so a retry never undoes a later commit. Any
// error is an [*group.OffsetError].
func (m *Member) CommitTenures(ctx context.Context, offsets map[metadata.TopicPartition]ottla.Offset, ids map[string]metadata.TopicID, tenures map[metadata.TopicPartition]uint64) error {
	return m.commit(ctx, offsets, func(ctx context.Context, e *offsetCall) <-chan struct{} {
		request := m.commitRequest()
		nextTurn := m.authorise(request, tenures, e)
		m.sendCommit(ctx, request, offsets, ids, e, func(code protocol.Error) bool { return isPassing(code) || isOutOfStep(code) })
		if e.blockedBy(isOutOfStep) {
			// Only a heartbeat can tell a generation that is about to arrive
			// from one that has gone on without this member.
			m.update(func(time.Time) { m.machine.pacer.makeDue() })
		}
		return nextTurn
	})
}

// CommitUnjoined stores offsets in the group's name without being in it, for
// partitions that were assigned by hand. The coordinator refuses that while the
// group has members. In all else it is like [Member.CommitTenures].
func (m *Member) CommitUnjoined(ctx context.Context, offsets map[metadata.TopicPartition]ottla.Offset, ids map[string]metadata.TopicID) error {
	return m.commit(ctx, offsets, func(ctx context.Context, e *offsetCall) <-chan struct{} {
		m.sendCommit(ctx, m.commitRequest(), offsets, ids, e, isPassing)
		for tp, err := range e.failed {
			if err == protocol.ErrUnknownMemberID {
				e.failed[tp] = fmt.Errorf("%w: the group has members, so only they may commit; use another group's name", err)
			}
		}
		return nil
	})
}

// UnansweredCommits counts the commit requests that got no response. Any of them may still reach the coordinator.
func (m *Member) UnansweredCommits() int64 { return m.unansweredCommits.Load() }

// isOutOfStep reports whether a commit was refused for its generation or epoch.
func isOutOfStep(err error) bool {
	return isEviction(err) || err == protocol.ErrRebalanceInProgress || err == protocol.ErrStaleMemberEpoch
}

func (m *Member) commit(ctx context.Context, offsets map[metadata.TopicPartition]ottla.Offset, attempt func(context.Context, *offsetCall) <-chan struct{}) error {
	e := newOffsetCall(slices.Collect(maps.Keys(offsets)))
	for tp, offset := range offsets {
		if offset.Offset < 0 {
			e.fail(tp, fmt.Errorf("the offset %d is negative", offset.Offset))
		} else if err := checkLength("the metadata", offset.Metadata); err != nil {
			e.fail(tp, fmt.Errorf("%w: %w", protocol.ErrOffsetMetadataTooLarge, err))
		}
	}
	if len(e.pending) > 0 {
		if err := m.commitTurn.Lock(ctx); err != nil {
			e.giveUp(core.WithCause(err, m.Status().LastErr))
		} else {
			m.retryOffsetCall(ctx, e, func(ctx context.Context) <-chan struct{} { return attempt(ctx, e) })
			m.commitTurn.Unlock()
		}
	}
	return e.result(m.name, "commit")
}

func (m *Member) commitRequest() *kmsg.OffsetCommitRequest {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Generation = m.name, noGeneration
	return request
}

// authorise puts the member's present generation on request, and in the same
// instant fails the offsets that the member may not commit under it.
func (m *Member) authorise(request *kmsg.OffsetCommitRequest, tenures map[metadata.TopicPartition]uint64, e *offsetCall) (nextTurn <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	request.MemberID, request.Generation = m.machine.memberID, m.machine.generation
	request.InstanceID = wire.Nullable(m.cfg.InstanceID)
	for tp, cause := range e.pending {
		if h, held := m.machine.ledger.held[tp]; !held || h.grant != tenures[tp] {
			e.fail(tp, core.WithCause(ErrNotOwned, cause))
		}
	}
	return m.nextTurn
}

func (m *Member) sendCommit(ctx context.Context, request *kmsg.OffsetCommitRequest, offsets map[metadata.TopicPartition]ottla.Offset, ids map[string]metadata.TopicID, e *offsetCall, passing func(protocol.Error) bool) {
	if len(e.pending) == 0 {
		return
	}
	for topic, numbers := range core.ByTopic(maps.Keys(e.pending)) {
		entry := kmsg.NewOffsetCommitRequestTopic()
		entry.Topic, entry.TopicID = topic, ids[topic]
		for _, number := range numbers {
			offset := offsets[metadata.TopicPartition{Topic: topic, Partition: number}]
			partition := kmsg.NewOffsetCommitRequestTopicPartition()
			partition.Partition, partition.Offset = number, offset.Offset
			partition.Metadata = &offset.Metadata
			if offset.HasEpoch {
				partition.LeaderEpoch = offset.LeaderEpoch
			}
			entry.Partitions = append(entry.Partitions, partition)
		}
		request.Topics = append(request.Topics, entry)
	}

	response, ok := m.sendOffsetCall(ctx, request, e)
	if !ok {
		m.unansweredCommits.Add(1)
		return
	}
	codes := make(map[metadata.TopicPartition]protocol.Error, len(e.pending))
	for _, topic := range response.(*kmsg.OffsetCommitResponse).Topics {
		for _, partition := range topic.Partitions {
			codes[metadata.TopicPartition{Topic: topic.Topic, Partition: partition.Partition}] = protocol.Error(partition.ErrorCode)
		}
	}
	m.refreshIfStale(codes)
	e.settle(codes, passing)
}
