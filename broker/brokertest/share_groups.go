package brokertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func configureGroups(c *Cluster, settings map[string]map[string]string) error {
	for _, group := range slices.Sorted(maps.Keys(settings)) {
		resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
		for name, value := range settings[group] {
			resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
		}
		req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
		resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](context.Background(), c, 0, req)
		if err != nil {
			return fmt.Errorf("the settings of group %q: %w", group, err)
		}
		if result := resp.Resources[0]; result.ErrorMessage != nil {
			return fmt.Errorf("the settings of group %q: %s", group, *result.ErrorMessage)
		}
	}
	return nil
}

// describeShareGroup calls a group settled only once records that are written next are sure to reach it.
func describeShareGroup(ctx context.Context, c *Cluster, group string) (groupState, error) {
	resp, err := askCoordinator[*kmsg.ShareGroupDescribeResponse](ctx, c, group, &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{group}})
	if err != nil {
		return groupState{}, err
	}
	got := resp.Groups[0]
	if got.ErrorCode != 0 {
		return groupState{}, protocol.Error(got.ErrorCode)
	}
	starts, err := shareStarts(ctx, c, group)
	if err != nil {
		return groupState{}, err
	}
	atEnd, err := startsAtEnd(ctx, c, group)
	g := groupState{state: got.GroupState, kind: shareGroup}
	for _, described := range got.Members {
		m := Member{ID: described.MemberID, ClientID: described.ClientID}
		for _, topic := range described.Assignment.TopicPartitions {
			m.own(topic.Topic, topic.Partitions)
		}
		for _, tp := range m.Partitions {
			if _, started := starts[tp]; atEnd && !started {
				g.state = fmt.Sprintf("yet to fetch from %v", tp)
			}
		}
		if described.MemberEpoch != got.GroupEpoch {
			g.state = "Reconciling"
		}
		g.members, g.topics = append(g.members, m), append(g.topics, described.SubscribedTopicNames...)
	}
	return g, err
}

func startsAtEnd(ctx context.Context, c *Cluster, group string) (bool, error) {
	resp, err := askCoordinator[*kmsg.DescribeConfigsResponse](ctx, c, group, &kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{"share.auto.offset.reset"}},
	}})
	if err != nil {
		return false, err
	}
	isLatest := func(config kmsg.DescribeConfigsResponseResourceConfig) bool { return *config.Value == "latest" }
	return slices.ContainsFunc(resp.Resources[0].Configs, isLatest), nil
}

// shareStarts returns the start offsets of a share group, and none for any other group.
func shareStarts(ctx context.Context, c *Cluster, group string) (map[metadata.TopicPartition]int64, error) {
	req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}}
	resp, err := askCoordinator[*kmsg.DescribeShareGroupOffsetsResponse](ctx, c, group, req)
	if err != nil {
		return nil, err
	}
	starts := map[metadata.TopicPartition]int64{}
	for _, topic := range resp.Groups[0].Topics {
		for _, p := range topic.Partitions {
			if p.StartOffset >= 0 {
				starts[metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p.StartOffset
			}
		}
	}
	return starts, protocol.ErrorFor(resp.Groups[0].ErrorCode)
}

func shareHeartbeat(ctx context.Context, c *Cluster, req *kmsg.ShareGroupHeartbeatRequest) (epoch int32, err error) {
	req.Version = 1
	resp, err := askCoordinator[*kmsg.ShareGroupHeartbeatResponse](ctx, c, req.GroupID, req)
	if err != nil {
		return 0, err
	}
	return resp.MemberEpoch, protocol.ErrorFor(resp.ErrorCode)
}

// share is the one step of a share group's member.
func (v *visitor) share(ctx context.Context) error {
	v.id = cmp.Or(v.id, rand.Text())
	epoch, err := shareHeartbeat(ctx, v.cluster, &kmsg.ShareGroupHeartbeatRequest{GroupID: v.group, MemberID: v.id, MemberEpoch: v.epoch, SubscribedTopicNames: v.found.topics})
	if err == nil {
		v.epoch = epoch
	}
	return err
}
