package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Member is a member of a consumer group, as its coordinator knows it.
type Member struct {
	ID       string
	ClientID string
	// Partitions are those that it has been assigned, in order.
	Partitions []metadata.TopicPartition
}

// Members returns a group's members now, settled or not.
func (c *Cluster) Members(group string) []Member {
	c.t.Helper()
	var g groupState
	c.must(fmt.Sprintf("Members(%q)", group), func(ctx context.Context) (err error) {
		g, err = c.describeGroup(ctx, group)
		return err
	})
	return g.members
}

// WaitForGroup waits until a group has exactly so many members and has settled:
// no rebalance is under way, and each partition of its topics has an owner.
func (c *Cluster) WaitForGroup(group string, members int) []Member {
	c.t.Helper()
	var g groupState
	c.must(fmt.Sprintf("WaitForGroup(%q, %d)", group, members), func(ctx context.Context) (err error) {
		g, err = c.describeGroup(ctx, group)
		if err == nil && (len(g.members) != members || !g.settled()) {
			err = fmt.Errorf("the group is %v", g)
		}
		return err
	})
	return g.members
}

// Committed returns a group's committed offsets. Each is that of the next record to read.
func (c *Cluster) Committed(group string) (offsets map[metadata.TopicPartition]int64) {
	c.t.Helper()
	c.must(fmt.Sprintf("Committed(%q)", group), func(ctx context.Context) (err error) {
		offsets, err = c.committed(ctx, group)
		return err
	})
	return offsets
}

// WaitForCatchUp waits until a group has committed every record of some topics,
// and no open transaction hides more. Consumers commit every few seconds by
// default, so outside testing/synctest give them a shorter interval.
func (c *Cluster) WaitForCatchUp(group, topic string, more ...string) {
	c.t.Helper()
	topics := append([]string{topic}, more...)
	c.must(fmt.Sprintf("WaitForCatchUp(%q, %q)", group, topics), func(ctx context.Context) error {
		behind, err := c.lagging(ctx, group, topics)
		if err != nil || len(behind) == 0 {
			return err
		}
		g, err := c.describeGroup(ctx, group)
		return cmp.Or(err, fmt.Errorf("the group is behind:\n  %s\nit is %v", strings.Join(behind, "\n  "), g))
	})
}

// lagging describes each partition in which a group is behind.
func (c *Cluster) lagging(ctx context.Context, group string, topics []string) (behind []string, err error) {
	offsets, err := c.committed(ctx, group)
	for i := 0; i < len(topics) && err == nil; i++ {
		var partitions []metadata.Partition
		partitions, err = c.partitions(topics[i])
		for _, p := range partitions {
			offset, has := offsets[p.TopicPartition]
			left, err := c.readPartition(ctx, p, offset, 1)
			switch {
			case err != nil:
				return nil, err
			case len(left.messages) > 0 && has:
				behind = append(behind, fmt.Sprintf("%v ends at %d, and %d is committed", p.TopicPartition, left.end, offset))
			case len(left.messages) > 0:
				behind = append(behind, fmt.Sprintf("%v ends at %d, and nothing is committed", p.TopicPartition, left.end))
			case left.hidden:
				behind = append(behind, fmt.Sprintf("%v has an open transaction or new records at %d", p.TopicPartition, left.end))
			}
		}
	}
	return behind, err
}

func (c *Cluster) committed(ctx context.Context, group string) (map[metadata.TopicPartition]int64, error) {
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
	return offsets, protocol.ErrorFor(resp.ErrorCode)
}

// The kinds of coordinator, as FindCoordinator numbers them.
const (
	ofGroup       int8 = 0
	ofTransaction int8 = 1
)

func (c *Cluster) findCoordinator(ctx context.Context, kind int8, key string) (int32, error) {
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
	node, err := c.findCoordinator(ctx, ofGroup, group)
	if err != nil {
		return resp, err
	}
	return ask[R](ctx, c, node, req)
}

// groupState is a group of either protocol.
type groupState struct {
	state    string // Kafka's name for it
	members  []Member
	topics   []string // that members subscribe to
	unowned  []metadata.TopicPartition
	assignor string // of a classic group
	classic  bool
	// subscription is that of a member of a settled classic group.
	subscription kmsg.ConsumerMemberMetadata
}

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

func (c *Cluster) describeGroup(ctx context.Context, group string) (groupState, error) {
	g, err := c.describeClassic(ctx, group)
	if errors.Is(err, protocol.ErrGroupIDNotFound) {
		g, err = c.describeConsumerGroup(ctx, group)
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

func (c *Cluster) describeClassic(ctx context.Context, group string) (groupState, error) {
	resp, err := askCoordinator[*kmsg.DescribeGroupsResponse](ctx, c, group, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{group}})
	if err != nil {
		return groupState{}, err
	}
	got := resp.Groups[0]
	g := groupState{state: got.State, assignor: got.Protocol, classic: true}
	for _, described := range got.Members {
		m := Member{ID: described.MemberID, ClientID: described.ClientID}
		// Members that are not consumers, or not settled, have nothing that parses.
		var assignment kmsg.ConsumerMemberAssignment
		if got.ProtocolType == consumerProtocolType && assignment.ReadFrom(described.MemberAssignment) == nil {
			for _, topic := range assignment.Topics {
				m.own(topic.Topic, topic.Partitions)
			}
		}
		var subscription kmsg.ConsumerMemberMetadata
		if got.ProtocolType == consumerProtocolType && subscription.ReadFrom(described.ProtocolMetadata) == nil {
			g.subscription, g.topics = subscription, append(g.topics, subscription.Topics...)
		}
		g.members = append(g.members, m)
	}
	return g, protocol.ErrorFor(got.ErrorCode)
}

func (c *Cluster) describeConsumerGroup(ctx context.Context, group string) (groupState, error) {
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
