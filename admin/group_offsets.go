package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// SetOffsets sets where a group will next read, and creates the group if need be.
// While the group has members it fails with protocol.ErrNonEmptyGroup.
func (a *Admin) SetOffsets(ctx context.Context, group string, offsets map[metadata.TopicPartition]int64) error {
	return call[metadata.TopicPartition, none]{
		route: rejectingNegative(offsets, toCoordinatorOf[metadata.TopicPartition](group)),
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
			req := kmsg.NewPtrOffsetCommitRequest()
			req.Group = group
			for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
				topic := kmsg.OffsetCommitRequestTopic{Topic: name}
				for _, number := range numbers {
					p := kmsg.NewOffsetCommitRequestTopicPartition()
					p.Partition, p.Offset = number, offsets[partitionOf(name, number)]
					topic.Partitions = append(topic.Partitions, p)
				}
				req.Topics = append(req.Topics, topic)
			}
			resp, err := send[*kmsg.OffsetCommitResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					x.setResult(partitionOf(topic.Topic, p.Partition), none{}, commitError(p.ErrorCode))
				}
			}
			return nil
		},
	}.change(ctx, a, fmt.Sprintf("set offsets of group %.300q", group), keysOf(offsets))
}

// commitError says what it means when a commit from outside a group is taken for an unknown member's.
func commitError(code int16) error {
	switch protocol.Error(code) {
	case protocol.ErrUnknownMemberID, protocol.ErrRebalanceInProgress, protocol.ErrIllegalGeneration:
		return messageError{protocol.ErrNonEmptyGroup, "the group has members; stop them first"}
	}
	return protocol.ErrorFor(code)
}

// DeleteOffsets makes a group forget its offsets in partitions. It fails with
// protocol.ErrGroupSubscribedToTopic for a topic that a member still reads.
func (a *Admin) DeleteOffsets(ctx context.Context, group string, partitions ...metadata.TopicPartition) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	deleted := a.watchDeletion(ctx, []string{group}) // A group may go with its last offset.
	return call[metadata.TopicPartition, none]{
		route: toCoordinatorOf[metadata.TopicPartition](group),
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
			req := &kmsg.OffsetDeleteRequest{Group: group}
			for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
				topic := kmsg.OffsetDeleteRequestTopic{Topic: name}
				for _, number := range numbers {
					topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: number})
				}
				req.Topics = append(req.Topics, topic)
			}
			resp, err := send[*kmsg.OffsetDeleteResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					x.setResult(partitionOf(topic.Topic, p.Partition), none{}, protocol.ErrorFor(cmp.Or(resp.ErrorCode, p.ErrorCode)))
				}
			}
			return protocol.ErrorFor(resp.ErrorCode)
		},
		applied: func(_ metadata.TopicPartition, err error) bool { return deleted(group, err) },
	}.change(ctx, a, fmt.Sprintf("delete offsets of group %.300q", group), partitions)
}

// fetchCommitted returns all of a group's offsets. It fills in and reads both the shape of v8 and the older one.
func fetchCommitted(ctx context.Context, x *exchange[string, Group], group string) (map[metadata.TopicPartition]int64, error) {
	entry := kmsg.NewOffsetFetchRequestGroup()
	entry.Group = group
	resp, err := send[*kmsg.OffsetFetchResponse](ctx, x, &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{entry}})
	if err != nil {
		return nil, err
	}
	offsets, code := map[metadata.TopicPartition]int64{}, resp.ErrorCode
	add := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
		code = cmp.Or(code, p.ErrorCode)
		if p.Offset >= 0 {
			offsets[partitionOf(topic, p.Partition)] = p.Offset
		}
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			add(topic.Topic, p)
		}
	}
	for _, g := range resp.Groups {
		code = cmp.Or(code, g.ErrorCode)
		for _, topic := range g.Topics {
			for _, p := range topic.Partitions {
				add(topic.Topic, kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	return offsets, protocol.ErrorFor(code)
}
