package admin_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestBehaviourAShareGroupIsDescribedResetAndDeleted(t *testing.T) {
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.ShareGroups)
	client, a := connect(t, cluster.Config())
	ctx, group, topic := t.Context(), cluster.Group(t), cluster.Topic(t, 1)
	jobs := tp(topic, 0)
	fill(t, client, jobs, 10, time.Now())
	describe := func() admin.Group {
		groups, _ := a.DescribeGroups(ctx, group)
		return append(groups, admin.Group{})[0]
	}
	fails := func(err error, want protocol.Error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}

	scope := admin.GroupScope(group)
	must(t, a.AlterConfigs(ctx, admin.ConfigChange{Scope: scope, Set: map[string]string{"share.record.lock.duration.ms": "50000"}}))
	eventually(t, true, func() bool {
		described, _ := a.DescribeConfigs(ctx, scope)
		return slices.Contains(described[scope], admin.ConfigEntry{Name: "share.record.lock.duration.ms", Value: "50000", Source: "group"})
	})

	// Kafka's coordinator may hear of the topic a moment after its leader.
	eventually(t, "<nil>", func() string {
		return fmt.Sprint(a.SetShareOffsets(ctx, group, map[metadata.TopicPartition]int64{jobs: 2}))
	})
	eventually(t, []admin.GroupOffset{{TopicPartition: jobs, Committed: 2, End: 10, Lag: 8}}, func() []admin.GroupOffset { return describe().Offsets })
	fails(a.SetOffsets(ctx, group, map[metadata.TopicPartition]int64{jobs: 0}), protocol.ErrGroupIDNotFound)

	leave := acceptOutOfOrder(t, a, group, jobs)
	eventually(t, []admin.GroupOffset{{TopicPartition: jobs, Committed: 3, End: 10, Lag: 4, Member: "worker"}}, func() []admin.GroupOffset { return describe().Offsets })
	described := describe()
	same(t, []string{described.Type, described.State, described.Members[0].ID}, []string{"share", "Stable", "worker"})
	same(t, described.Members[0].Partitions, []metadata.TopicPartition{jobs})
	fails(a.SetShareOffsets(ctx, group, map[metadata.TopicPartition]int64{jobs: 0}), protocol.ErrNonEmptyGroup)
	fails(a.DeleteShareOffsets(ctx, group, topic), protocol.ErrNonEmptyGroup)
	fails(a.DeleteGroups(ctx, group), protocol.ErrNonEmptyGroup)

	leave()
	must(t, a.DeleteShareOffsets(ctx, group, topic))
	same(t, describe().Offsets, nil)
	fails(a.DeleteShareOffsets(ctx, group, topic), protocol.ErrUnknownTopicOrPartition)
	must(t, a.DeleteGroups(ctx, group))
	_, err := a.DescribeGroups(ctx, group)
	fails(err, protocol.ErrGroupIDNotFound)
}

// acceptOutOfOrder has the member "worker" acquire the offsets from 2 to 9, and accept 2, 5, 6 and 7.
func acceptOutOfOrder(t *testing.T, a *admin.Admin, group string, jobs metadata.TopicPartition) (leave func()) {
	member, epoch := "worker", int32(0)
	heartbeat := func() *kmsg.ShareGroupHeartbeatResponse {
		req := &kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: []string{jobs.Topic}}
		resp, err := a.RequestTo(t.Context(), admin.ToGroupCoordinator(group), req)
		must(t, err)
		return resp.(*kmsg.ShareGroupHeartbeatResponse)
	}
	var topicID [16]byte
	eventually(t, true, func() bool {
		resp := heartbeat()
		epoch = resp.MemberEpoch
		if resp.Assignment != nil && len(resp.Assignment.TopicPartitions) > 0 {
			topicID = resp.Assignment.TopicPartitions[0].TopicID
		}
		return topicID != [16]byte{}
	})
	_, err := a.RequestTo(t.Context(), admin.ToLeader(jobs), &kmsg.ShareFetchRequest{
		GroupID: &group, MemberID: &member, MaxWaitMillis: 20_000, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 100, BatchSize: 100,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	})
	must(t, err)
	// Kafka stores the start offset as it was before an acknowledgement, so the first one goes alone.
	for i, run := range [][2]int64{{2, 2}, {5, 7}} {
		_, err = a.RequestTo(t.Context(), admin.ToLeader(jobs), &kmsg.ShareAcknowledgeRequest{
			GroupID: &group, MemberID: &member, ShareSessionEpoch: int32(i + 1),
			Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
				AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{FirstOffset: run[0], LastOffset: run[1], AcknowledgeTypes: []int8{1}}},
			}}}},
		})
		must(t, err)
	}
	return func() {
		epoch = -1
		same(t, heartbeat().ErrorCode, 0)
	}
}
