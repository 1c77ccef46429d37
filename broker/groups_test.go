package broker_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/protocol"
)

// askCoordinator sends one request on a connection of its own, at the version set in it.
func askCoordinator[R kmsg.Response](t *testing.T, cluster *brokertest.Cluster, req kmsg.Request) R {
	t.Helper()
	resp := req.ResponseKind()
	conn, err := cluster.Dial(context.Background(), "tcp", cluster.Addrs()[0])
	if err != nil {
		t.Error(err)
		return resp.(R)
	}
	defer conn.Close()
	frame, err := protocol.AppendRequest(nil, req, 1, "tester")
	if err == nil {
		_, err = conn.Write(frame)
	}
	if err == nil {
		frame, err = protocol.ReadFrame(conn, nil, 1<<20)
	}
	if err == nil {
		err = protocol.ParseResponse(frame, resp, 1)
	}
	if err != nil {
		t.Errorf("%s: %v", kmsg.NameForKey(req.Key()), err)
	}
	return resp.(R)
}

// joinAlone makes a group of one, with no retry, and returns the member's id.
func joinAlone(t *testing.T, cluster *brokertest.Cluster, group string) string {
	t.Helper()
	found := askCoordinator[*kmsg.FindCoordinatorResponse](t, cluster, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	joined := askCoordinator[*kmsg.JoinGroupResponse](t, cluster, &kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	})
	synced := askCoordinator[*kmsg.SyncGroupResponse](t, cluster, &kmsg.SyncGroupRequest{Group: group, Generation: 1, MemberID: joined.MemberID})
	if found.ErrorCode != 0 || joined.ErrorCode != 0 || synced.ErrorCode != 0 {
		t.Errorf("group %s: find, join and sync gave the codes %d, %d and %d", group, found.ErrorCode, joined.ErrorCode, synced.ErrorCode)
	}
	return joined.MemberID
}

func commitOrders(t *testing.T, cluster *brokertest.Cluster, group, member string, offset int64) error {
	t.Helper()
	resp := askCoordinator[*kmsg.OffsetCommitResponse](t, cluster, &kmsg.OffsetCommitRequest{
		Version: 9, Group: group, Generation: 1, MemberID: member,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	})
	return protocol.ErrorFor(resp.Topics[0].Partitions[0].ErrorCode)
}

func committedOrders(t *testing.T, cluster *brokertest.Cluster, group string) int64 {
	t.Helper()
	return askCoordinator[*kmsg.OffsetFetchResponse](t, cluster, &kmsg.OffsetFetchRequest{
		Version: 1, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].Offset
}

func TestTheFirstGroupsOfABrokerNeitherWaitNorRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1}})
		start := time.Now()
		var groups sync.WaitGroup
		for _, group := range strings.Fields("a b c d e f g h") {
			groups.Go(func() {
				if err := commitOrders(t, cluster, group, joinAlone(t, cluster, group), 1); err != nil {
					t.Errorf("group %s: %v", group, err)
				}
			})
		}
		groups.Wait()
		if waited := time.Since(start); waited != 0 {
			t.Errorf("they waited %v", waited)
		}
		if listed := askCoordinator[*kmsg.ListGroupsResponse](t, cluster, &kmsg.ListGroupsRequest{}).Groups; len(listed) != 8 {
			t.Errorf("the groups of all partitions are %v, want 8", listed)
		}
	})
}

func TestGroupsAndCommitsSurviveARestartAndThenExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{
			InMemory: true, Topics: map[string]int{"orders": 1}, Settings: map[string]string{"offsets.retention.minutes": "30"},
		})
		member := joinAlone(t, cluster, "billing")
		for offset := range int64(3) {
			if err := commitOrders(t, cluster, "billing", member, offset); err != nil {
				t.Fatalf("after %d restarts: %v", offset, err)
			}
			cluster.Restart()
			if got := committedOrders(t, cluster, "billing"); got != offset {
				t.Fatalf("the offset is %d after a restart, want %d", got, offset)
			}
		}
		time.Sleep(11 * time.Second)
		if err := commitOrders(t, cluster, "billing", member, 9); err != protocol.ErrUnknownMemberID {
			t.Errorf("a commit after the session gave %v", err)
		}
		time.Sleep(time.Hour)
		cluster.Restart()
		if got := committedOrders(t, cluster, "billing"); got != -1 {
			t.Errorf("the offset is %d after its retention", got)
		}
	})
}

func TestCommitsSurviveCompactionOfTheOffsetsTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1}, Settings: map[string]string{
			"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": "1048576",
		}})
		if err := commitOrders(t, cluster, "quiet", joinAlone(t, cluster, "quiet"), 7); err != nil {
			t.Fatal(err)
		}
		busy := strings.Repeat("b", 30_000) // so that a few commits fill a segment
		member := joinAlone(t, cluster, busy)
		for offset := range int64(100) {
			if err := commitOrders(t, cluster, busy, member, offset); err != nil {
				t.Fatal(err)
			}
		}
		size := func() int64 {
			dirs := askCoordinator[*kmsg.DescribeLogDirsResponse](t, cluster, &kmsg.DescribeLogDirsRequest{Version: 1}).Dirs
			i := slices.IndexFunc(dirs[0].Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return t.Topic == "__consumer_offsets" })
			return dirs[0].Topics[i].Partitions[0].Size
		}
		before := size()
		time.Sleep(5 * time.Minute)
		if after := size(); after > before/2 {
			t.Fatalf("the topic was not compacted: it had %d bytes and has %d", before, after)
		}
		cluster.Restart()
		if quiet, last := committedOrders(t, cluster, "quiet"), committedOrders(t, cluster, busy); quiet != 7 || last != 99 {
			t.Errorf("the offsets are %d and %d, want 7 and 99", quiet, last)
		}
	})
}

func TestFindCoordinatorSaysWhyThereIsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Settings: map[string]string{"offsets.topic.replication.factor": "3"}})
		for _, test := range []struct {
			keyType int8
			code    protocol.Error
			message string
		}{
			{0, protocol.ErrCoordinatorNotAvailable, "offsets.topic.* settings"},
			{1, protocol.ErrInvalidRequest, "not transactions"},
		} {
			req := &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: test.keyType, CoordinatorKeys: []string{"a", "b"}}
			found := askCoordinator[*kmsg.FindCoordinatorResponse](t, cluster, req).Coordinators
			if len(found) != 2 || protocol.Error(found[1].ErrorCode) != test.code || !strings.Contains(*found[1].ErrorMessage, test.message) {
				t.Errorf("key type %d: got %+v, want %v and %q", test.keyType, found, test.code, test.message)
			}
		}
	})
}
