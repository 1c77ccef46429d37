package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// The functions here ask a group's coordinator, whatever the type of group.

// The kinds of coordinator, as FindCoordinator numbers them.
const (
	ofGroup       int8 = 0
	ofTransaction int8 = 1
)

func findCoordinator(ctx context.Context, c *Cluster, kind int8, key string) (int32, error) {
	node, err := c.liveNode()
	if err != nil {
		return node, err
	}
	resp, err := ask[*kmsg.FindCoordinatorResponse](ctx, c, node, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind, CoordinatorKey: key})
	if err == nil && resp.ErrorCode != 0 {
		err = fmt.Errorf("there is no coordinator: %s", *cmp.Or(resp.ErrorMessage, new(protocol.Error(resp.ErrorCode).Error())))
	}
	if err != nil {
		return -1, err
	}
	return resp.NodeID, nil
}

func askCoordinator[R kmsg.Response](ctx context.Context, c *Cluster, group string, req kmsg.Request) (resp R, err error) {
	node, err := findCoordinator(ctx, c, ofGroup, group)
	if err != nil {
		return resp, err
	}
	return ask[R](ctx, c, node, req)
}

// groupState is a group of any type.
type groupState struct {
	state    string // Kafka's name for it
	members  []Member
	topics   []string // that members subscribe to
	unowned  []metadata.TopicPartition
	assignor string // of a classic group
	kind     groupKind
	// subscription is that of a member of a settled classic group.
	subscription kmsg.ConsumerMemberMetadata
}

type groupKind int

const (
	consumerGroup groupKind = iota
	classicGroup
	shareGroup
)

const missingGroup = "unknown to its coordinator"

func (g groupState) settled() bool {
	return len(g.members) == 0 || g.state == "Stable" && len(g.unowned) == 0
}

func (g groupState) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, with %d members", g.state, len(g.members))
	for _, m := range g.members {
		fmt.Fprintf(&text, "\n  %q has %v", m.ID, m.Partitions)
	}
	if len(g.unowned) > 0 {
		fmt.Fprintf(&text, "\n  nobody has %v", g.unowned)
	}
	return text.String()
}

func describeGroup(ctx context.Context, c *Cluster, group string) (groupState, error) {
	g, err := describeClassic(ctx, c, group)
	if errors.Is(err, protocol.ErrGroupIDNotFound) {
		g, err = describeConsumerGroup(ctx, c, group)
	}
	if errors.Is(err, protocol.ErrGroupIDNotFound) {
		g, err = describeShareGroup(ctx, c, group)
	}
	if errors.Is(err, protocol.ErrGroupIDNotFound) {
		return groupState{state: missingGroup}, nil
	}
	owned := map[metadata.TopicPartition]bool{}
	for _, m := range g.members {
		slices.SortFunc(m.Partitions, func(a, b metadata.TopicPartition) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
		for _, tp := range m.Partitions {
			owned[tp], g.topics = true, append(g.topics, tp.Topic) // a pattern names no topics
		}
	}
	g.topics = slices.Compact(slices.Sorted(slices.Values(g.topics)))
	for _, topic := range g.topics {
		partitions, _ := c.partitions(topic) // a topic that is missing has none to own
		for _, p := range partitions {
			if !owned[p.TopicPartition] {
				g.unowned = append(g.unowned, p.TopicPartition)
			}
		}
	}
	return g, err
}

func (m *Member) own(topic string, partitions []int32) {
	for _, index := range partitions {
		m.Partitions = append(m.Partitions, metadata.TopicPartition{Topic: topic, Partition: index})
	}
}

func describeClassic(ctx context.Context, c *Cluster, group string) (groupState, error) {
	resp, err := askCoordinator[*kmsg.DescribeGroupsResponse](ctx, c, group, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{group}})
	if err != nil {
		return groupState{}, err
	}
	got := resp.Groups[0]
	g := groupState{state: got.State, assignor: got.Protocol, kind: classicGroup}
	for _, described := range got.Members {
		m := Member{ID: described.MemberID, ClientID: described.ClientID}
		// Members that are not consumers, or not settled, have nothing that parses.
		var assignment kmsg.ConsumerMemberAssignment
		if got.ProtocolType == consumerProtocolType && assignment.ReadFrom(described.MemberAssignment) == nil {
			for _, topic := range assignment.Topics {
				m.own(topic.Topic, topic.Partitions)
			}
		}
		subscription, err := membership.ReadSubscription(described.ProtocolMetadata)
		if got.ProtocolType == consumerProtocolType && err == nil {
			g.subscription, g.topics = subscription, append(g.topics, subscription.Topics...)
		}
		g.members = append(g.members, m)
	}
	return g, protocol.ErrorFor(got.ErrorCode)
}

func describeConsumerGroup(ctx context.Context, c *Cluster, group string) (groupState, error) {
	resp, err := askCoordinator[*kmsg.ConsumerGroupDescribeResponse](ctx, c, group, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}})
	if err != nil {
		return groupState{}, err
	}
	got := resp.Groups[0]
	g := groupState{state: got.State}
	for _, described := range got.Members {
		m := Member{ID: described.MemberID, ClientID: described.ClientID}
		for _, topic := range described.Assignment.TopicPartitions {
			m.own(topic.Topic, topic.Partitions)
		}
		g.members, g.topics = append(g.members, m), append(g.topics, described.SubscribedTopics...)
	}
	return g, protocol.ErrorFor(got.ErrorCode)
}

func committed(ctx context.Context, c *Cluster, group string) (map[metadata.TopicPartition]int64, error) {
	resp, err := askCoordinator[*kmsg.OffsetFetchResponse](ctx, c, group, &kmsg.OffsetFetchRequest{Version: 7, Group: group})
	if err != nil {
		return nil, err
	}
	offsets := map[metadata.TopicPartition]int64{}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			offsets[metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p.Offset
		}
	}
	if resp.ErrorCode == 0 && len(offsets) == 0 {
		return shareStarts(ctx, c, group)
	}
	return offsets, protocol.ErrorFor(resp.ErrorCode)
}

func removeMember(ctx context.Context, c *Cluster, group string, kind groupKind, memberID string) error {
	if kind == shareGroup {
		_, err := shareHeartbeat(ctx, c, &kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: memberID, MemberEpoch: -1})
		return err
	}
	resp, err := askCoordinator[*kmsg.LeaveGroupResponse](ctx, c, group, &kmsg.LeaveGroupRequest{Version: 2, Group: group, MemberID: memberID})
	if err != nil {
		return err
	}
	return protocol.ErrorFor(resp.ErrorCode)
}
