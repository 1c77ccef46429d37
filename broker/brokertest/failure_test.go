package brokertest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/protocol"
)

func TestAFailureNamesEveryEntryOfItsRequest(t *testing.T) {
	const code = protocol.ErrNotCoordinator
	cluster := brokertest.Start(t, brokertest.Config{})
	cluster.Intercept(func(call *brokertest.Call) {
		if call.Request.Key() != int16(kmsg.ApiVersions) {
			call.Fail(code)
		}
	})
	client := testcluster.At(cluster.Addrs())

	offsets := client.Do(t, &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{
		{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{3, 4}}}},
	}}).(*kmsg.OffsetFetchResponse).Groups[0]
	offset := offsets.Topics[0].Partitions[1]
	fetch := client.Do(t, &kmsg.FetchRequest{Version: 13, Topics: []kmsg.FetchRequestTopic{
		{TopicID: [16]byte{9}, Partitions: []kmsg.FetchRequestTopicPartition{{Partition: 2}}},
	}}).(*kmsg.FetchResponse)
	fetched := fetch.Topics[0].Partitions[0]
	coordinator := client.Do(t, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"g"}}).(*kmsg.FindCoordinatorResponse).Coordinators[0]
	deleted := client.Do(t, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}}).(*kmsg.DeleteTopicsResponse).Topics[0]

	failed := int16(code)
	for name, pair := range map[string][2][]any{
		"OffsetFetch": {
			{offsets.Group, offsets.ErrorCode, offsets.Topics[0].Topic, offset.Partition, offset.Offset, offset.ErrorCode},
			{"g", failed, "t", int32(4), int64(-1), failed},
		},
		"Fetch": {
			{fetch.ErrorCode, fetch.Topics[0].TopicID, fetched.Partition, fetched.ErrorCode, fetched.PreferredReadReplica, fetched.RecordBatches},
			{int16(0), [16]byte{9}, int32(2), failed, int32(-1), []byte{}},
		},
		"FindCoordinator": {{coordinator.Key, coordinator.NodeID, coordinator.ErrorCode}, {"g", int32(-1), failed}},
		"DeleteTopics":    {{*deleted.Topic, deleted.ErrorCode}, {"t", failed}},
	} {
		if diff := cmp.Diff(pair[1], pair[0]); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
