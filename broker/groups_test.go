package broker_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func joinRequest(group string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
}

// joinAlone makes a group of one, with no retry, and returns the member's id.
func (w *rawClient) joinAlone(group string) string {
	w.t.Helper()
	hasCode(w.t, "find", do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: group}).ErrorCode, 0)
	joined := do[*kmsg.JoinGroupResponse](w, joinRequest(group))
	hasCode(w.t, "join", joined.ErrorCode, 0)
	hasCode(w.t, "sync", do[*kmsg.SyncGroupResponse](w, &kmsg.SyncGroupRequest{Group: group, Generation: 1, MemberID: joined.MemberID}).ErrorCode, 0)
	return joined.MemberID
}

func (w *rawClient) commitOrders(group, member string, offset int64) int16 {
	w.t.Helper()
	return do[*kmsg.OffsetCommitResponse](w, &kmsg.OffsetCommitRequest{
		Version: 9, Group: group, Generation: 1, MemberID: member,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (w *rawClient) committedOrders(group string) int64 {
	w.t.Helper()
	p := do[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{
		Version: 1, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	hasCode(w.t, "fetching the offset", p.ErrorCode, 0)
	return p.Offset
}

func TestTheFirstGroupsOfABrokerNeitherWaitNorRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("orders", 1)
		start := time.Now()
		var groups sync.WaitGroup
		for _, group := range strings.Fields("a b c d e f g h") {
			own := r.connect()
			groups.Go(func() { hasCode(t, "commit", own.commitOrders(group, own.joinAlone(group), 1), 0) })
		}
		groups.Wait()
		equal(t, "time waited", time.Since(start), 0)
		equal(t, "groups of all partitions", len(do[*kmsg.ListGroupsResponse](w, &kmsg.ListGroupsRequest{}).Groups), 8)
	})
}

func TestGroupsAndCommitsSurviveAStopAndAKillAndThenExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "offsets.retention.minutes=30")
		w.create("orders", 1)
		member := w.joinAlone("billing")
		for i, end := range []func(){r.stop, r.kill, r.stop} {
			hasCode(t, "commit", w.commitOrders("billing", member, int64(i)), 0)
			end()
			w = r.start()
			equal(t, "offset", w.committedOrders("billing"), int64(i))
		}
		time.Sleep(11 * time.Second)
		hasCode(t, "a commit after the session", w.commitOrders("billing", member, 9), protocol.ErrUnknownMemberID)
		mentions(t, r.logged, "group member removed", "its session timed out")
		time.Sleep(time.Hour)
		equal(t, "offset after its retention", r.restart().committedOrders("billing"), -1)
	})
}

func TestAParkedJoinDoesNotHoldUpAShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.joinAlone("billing")
		r.connect().send(joinRequest("billing"))
		synctest.Wait()
		start := time.Now()
		r.stop()
		equal(t, "time waited", time.Since(start), 0)
	})
}

func TestCommitsSurviveCompactionOfTheOffsetsTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "offsets.topic.num.partitions=1", "offsets.topic.segment.bytes=1048576")
		w.create("orders", 1)
		hasCode(t, "commit", w.commitOrders("quiet", w.joinAlone("quiet"), 7), 0)
		busy := strings.Repeat("b", 30_000) // so that a few commits fill a segment
		member := w.joinAlone(busy)
		for offset := range int64(100) {
			hasCode(t, "commit", w.commitOrders(busy, member, offset), 0)
		}
		size := func() int64 {
			topics := do[*kmsg.DescribeLogDirsResponse](w, &kmsg.DescribeLogDirsRequest{Version: 1}).Dirs[0].Topics
			i := slices.IndexFunc(topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return t.Topic == "__consumer_offsets" })
			return topics[i].Partitions[0].Size
		}
		before := size()
		time.Sleep(5 * time.Minute)
		if after := size(); after > before/2 {
			t.Fatalf("the topic was not compacted: it had %d bytes and has %d", before, after)
		}
		w = r.restart()
		equal(t, "offsets", []int64{w.committedOrders("quiet"), w.committedOrders(busy)}, []int64{7, 99})
	})
}

func TestACommitAboveTheUsualBatchLimitIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("orders", 1)
		req := &kmsg.OffsetCommitRequest{Version: 9, Group: "billing", Generation: 1, MemberID: w.joinAlone("billing")}
		large := kmsg.OffsetCommitRequestTopicPartition{Offset: 5, Metadata: new(strings.Repeat("x", 4096))}
		req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: slices.Repeat([]kmsg.OffsetCommitRequestTopicPartition{large}, 500)}}
		hasCode(t, "commit", do[*kmsg.OffsetCommitResponse](w, req).Topics[0].Partitions[0].ErrorCode, 0)
		equal(t, "offset", r.restart().committedOrders("billing"), 5)
	})
}

func TestFindCoordinatorSaysWhyThereIsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := startRig(t, "offsets.topic.replication.factor=3", "transaction.state.log.replication.factor=3")
		find := func(keyType int8) kmsg.FindCoordinatorResponseCoordinator {
			req := &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: keyType, CoordinatorKeys: []string{"a", "b"}}
			return do[*kmsg.FindCoordinatorResponse](w, req).Coordinators[1]
		}
		group, transaction := find(0), find(1)
		hasCode(t, "a group", group.ErrorCode, protocol.ErrCoordinatorNotAvailable)
		mentions(t, group.ErrorMessage, "offsets.topic.* settings", "INVALID_REPLICATION_FACTOR")
		hasCode(t, "a transaction", transaction.ErrorCode, protocol.ErrCoordinatorNotAvailable)
		mentions(t, transaction.ErrorMessage, "transaction.state.log.* settings", "INVALID_REPLICATION_FACTOR")
		hasCode(t, "a share group", find(2).ErrorCode, protocol.ErrInvalidRequest)

		w.send(&kmsg.FindCoordinatorRequest{Version: 6, CoordinatorKeys: make([]string, 100_001)})
		w.expectClosed()
	})
}

func TestACommitThatTheDiskRefusesIsNeitherAcknowledgedNorShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("orders", 1)
		member := w.joinAlone("billing")
		hasCode(t, "commit", w.commitOrders("billing", member, 5), 0)
		r.disk.SetCapacity(0)
		hasCode(t, "commit on a full disk", w.commitOrders("billing", member, 6), protocol.ErrCoordinatorNotAvailable)
		synctest.Wait() // the reply goes out before the log line
		mentions(t, r.logged, "this partition has no coordinator")
		r.disk.SetCapacity(-1)
		time.Sleep(time.Second)
		equal(t, "offset", w.committedOrders("billing"), 5)
		hasCode(t, "commit", w.commitOrders("billing", member, 7), 0)
	})
}

func TestClientsThatRetryForAMissingCoordinatorDoNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "offsets.topic.replication.factor=3")
		for range 5 {
			found := do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "g"})
			hasCode(t, "FindCoordinator", found.ErrorCode, protocol.ErrCoordinatorNotAvailable)
		}
		equal(t, "warnings", strings.Count(r.logged.String(), "there is no coordinator"), 1)
	})
}
