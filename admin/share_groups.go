package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const shareGroup = "share"

// describeShareGroups adds to groups those that were not found as consumer groups, and are share groups.
func describeShareGroups(ctx context.Context, x *exchange[string, Group], groups map[string]Group) error {
	rest := slices.DeleteFunc(slices.Clone(x.keys), func(id string) bool { return !errors.Is(x.failed[id], protocol.ErrGroupIDNotFound) })
	if len(rest) == 0 {
		return nil
	}
	resp, err := send[*kmsg.ShareGroupDescribeResponse](ctx, x, &kmsg.ShareGroupDescribeRequest{GroupIDs: rest})
	if errors.Is(err, protocol.ErrUnsupportedVersion) {
		return nil
	} else if err != nil {
		for _, id := range rest { // It is not known yet that they are missing.
			x.failed[id] = err
		}
		return nil
	}
	for _, g := range resp.Groups {
		switch protocol.Error(g.ErrorCode) {
		case 0:
		case protocol.ErrGroupIDNotFound, protocol.ErrUnsupportedVersion:
			continue
		default:
			x.failed[g.GroupID] = brokerError(g.ErrorCode, g.ErrorMessage)
			continue
		}
		group := Group{ID: g.GroupID, Type: shareGroup, State: g.GroupState, Assignor: g.Assignor}
		for _, m := range g.Members {
			member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}
			for _, topic := range m.Assignment.TopicPartitions {
				member.Partitions = appendPartitions(member.Partitions, topic.Topic, topic.Partitions)
			}
			group.Members = append(group.Members, member)
		}
		delete(x.failed, g.GroupID)
		groups[g.GroupID] = group
	}
	return nil
}

// unknownShareLag stands, until measureLag, for the lag of a partition whose state the coordinator could not give.
const unknownShareLag = -2

// listShareOffsets fills in a share group's Offsets, with the coordinator's figure for each lag.
func listShareOffsets(ctx context.Context, x *exchange[string, Group], g *Group) error {
	req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: g.ID}}}
	resp, err := send[*kmsg.DescribeShareGroupOffsetsResponse](ctx, x, req)
	if err != nil {
		return err
	}
	if len(resp.Groups) != 1 {
		return errUnanswered
	}
	starts, lags := map[metadata.TopicPartition]int64{}, map[metadata.TopicPartition]int64{}
	for _, topic := range resp.Groups[0].Topics {
		for _, p := range topic.Partitions {
			tp := partitionOf(topic.Topic, p.Partition)
			starts[tp], lags[tp] = p.StartOffset, max(p.Lag, -1)
			if p.ErrorCode != 0 {
				starts[tp], lags[tp] = -1, unknownShareLag
			}
		}
	}
	g.listAssigned(starts)
	for i, o := range g.Offsets {
		if lag, listed := lags[o.TopicPartition]; listed {
			g.Offsets[i].Lag = lag
		}
	}
	return brokerError(resp.Groups[0].ErrorCode, resp.Groups[0].ErrorMessage)
}

func alterShareOffsets(ctx context.Context, x *exchange[metadata.TopicPartition, none], group string, offsets map[metadata.TopicPartition]int64) error {
	req := &kmsg.AlterShareGroupOffsetsRequest{GroupID: group}
	for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
		topic := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: number, StartOffset: offsets[partitionOf(name, number)]})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := send[*kmsg.AlterShareGroupOffsetsResponse](ctx, x, req)
	if err != nil {
		return err
	} else if resp.ErrorCode != 0 {
		return brokerError(resp.ErrorCode, resp.ErrorMessage)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			x.setResult(partitionOf(topic.Topic, p.Partition), none{}, brokerError(p.ErrorCode, p.ErrorMessage))
		}
	}
	return nil
}

func deleteShareOffsets(ctx context.Context, x *exchange[string, none], group string) error {
	req := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group}
	for _, name := range x.keys {
		req.Topics = append(req.Topics, kmsg.DeleteShareGroupOffsetsRequestTopic{Topic: name})
	}
	resp, err := send[*kmsg.DeleteShareGroupOffsetsResponse](ctx, x, req)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		x.setResult(topic.Topic, none{}, brokerError(topic.ErrorCode, topic.ErrorMessage))
	}
	return brokerError(resp.ErrorCode, resp.ErrorMessage)
}
