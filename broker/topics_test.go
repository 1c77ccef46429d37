package broker_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func TestFirstUseCreatesATopicWithLeadersOnlyWhenAllowed(t *testing.T) {
	r, w := startRig(t, "num.partitions=3", "broker.rack=east")
	for version := range int16(14) {
		name := fmt.Sprint("v", version)
		req := metadataRequest(version, name, name, "bad name")
		if version >= 4 {
			hasCode(t, "without the flag", do[*kmsg.MetadataResponse](w, req).Topics[0].ErrorCode, protocol.ErrUnknownTopicOrPartition)
		}
		req.AllowAutoTopicCreation = true
		resp := do[*kmsg.MetadataResponse](w, req)
		equal(t, name, []int{len(resp.Topics), len(resp.Topics[0].Partitions), int(resp.Topics[0].Partitions[2].Leader)}, []int{2, 3, 0})
		hasCode(t, "bad name", resp.Topics[1].ErrorCode, protocol.ErrInvalidTopic)
		w.produce(name, batchOf("at once"))
	}
	all := do[*kmsg.MetadataResponse](w, metadataRequest(13))
	equal(t, "cluster", []any{len(all.Topics), *all.ClusterID, all.ControllerID, *all.Brokers[0].Rack}, []any{14, r.ClusterID(), int32(0), "east"})
	equal(t, "v0, where empty means all", len(do[*kmsg.MetadataResponse](w, metadataRequest(0)).Topics), 14)
	none := do[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{}})
	equal(t, "no topics", len(none.Topics), 0)

	byID := do[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: all.Topics[0].TopicID}, {TopicID: [16]byte{1}}}})
	equal(t, "by id", byID.Topics[0].Topic, all.Topics[0].Topic)
	hasCode(t, "unknown id", byID.Topics[1].ErrorCode, protocol.ErrUnknownTopicID)

	_, w = startRig(t, "auto.create.topics.enable=false")
	hasCode(t, "turned off", do[*kmsg.MetadataResponse](w, metadataRequest(3, "t")).Topics[0].ErrorCode, protocol.ErrUnknownTopicOrPartition)
}

func TestClientsThatRaceToCreateATopicAllGetTheSameOne(t *testing.T) {
	r, w := startRig(t)
	ids := make([][16]byte, 8)
	var clients sync.WaitGroup
	for i := range ids {
		w := r.connect()
		clients.Go(func() {
			req := metadataRequest(13, "t")
			req.AllowAutoTopicCreation = true
			ids[i] = do[*kmsg.MetadataResponse](w, req).Topics[0].TopicID
			w.produce("t", batchOf("v"))
		})
	}
	clients.Wait()
	for _, id := range ids {
		equal(t, "id", id, w.describe("t").TopicID)
	}
	equal(t, "records", len(w.values("t")), len(ids))
}

func TestCreateTopicsExplainsEachRefusal(t *testing.T) {
	_, w := startRig(t)
	w.create("taken", 1)
	assigned := func(partition int32, nodes ...int32) kmsg.CreateTopicsRequestTopic {
		topic := topicRequest("t", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: partition, Replicas: nodes}}
		return topic
	}
	for _, test := range []struct {
		topic   kmsg.CreateTopicsRequestTopic
		code    protocol.Error
		message string
	}{
		{topicRequest("taken", 1), protocol.ErrTopicAlreadyExists, "taken"},
		{topicRequest("../escape", 1), protocol.ErrInvalidTopic, "../escape"},
		{topicRequest(strings.Repeat("\x00", 32_000), 1), protocol.ErrInvalidTopic, `\x00`},
		{topicRequest("__consumer_offsets", 1), protocol.ErrInvalidRequest, "only the broker"},
		{topicRequest("t", 0), protocol.ErrInvalidPartitions, "not 0"},
		{topicRequest("t", 1<<31-1), protocol.ErrPolicyViolation, "10000"},
		{topicRequest("t", 1, "retention.msec=1"), protocol.ErrInvalidConfig, "retention.msec"},
		{topicRequest("t", 1, "retention.ms=soon"), protocol.ErrInvalidConfig, "soon"},
		{kmsg.CreateTopicsRequestTopic{Topic: "t", NumPartitions: 1, ReplicationFactor: 3}, protocol.ErrInvalidReplicationFactor, "number of nodes, 1"},
		{assigned(0, 7), protocol.ErrInvalidReplicaAssignment, "node 7"},
		{assigned(0), protocol.ErrInvalidReplicaAssignment, "0 replicas"},
		{assigned(1, 0), protocol.ErrInvalidReplicaAssignment, "from 0"},
	} {
		got := w.tryCreate(test.topic)
		hasCode(t, test.message, got.ErrorCode, test.code)
		mentions(t, got.ErrorMessage, test.message)
	}
	hasCode(t, "named twice", w.tryCreate(topicRequest("t", 1), topicRequest("t", 2)).ErrorCode, protocol.ErrInvalidRequest)
	dry := do[*kmsg.CreateTopicsResponse](w, &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{topicRequest("t", 4)}})
	equal(t, "dry run", dry.Topics[0].NumPartitions, 4)
	hasCode(t, "after all that", w.describe("t").ErrorCode, protocol.ErrUnknownTopicOrPartition)
	hasCode(t, "a good assignment", w.tryCreate(assigned(0, 0)).ErrorCode, 0)
	w.create(strings.Repeat("n", 249), 1)
	hasCode(t, "deleting the longest name", w.delete(strings.Repeat("n", 249)), 0)
}

func TestATopicGrowsAndNeverShrinks(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 2)
	w.produce("t", batchOf("kept"))
	grow := func(topic string, count int32, dryRun bool) int16 {
		req := &kmsg.CreatePartitionsRequest{Version: 3, ValidateOnly: dryRun, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
		return do[*kmsg.CreatePartitionsResponse](w, req).Topics[0].ErrorCode
	}
	hasCode(t, "dry run", grow("t", 9, true), 0)
	hasCode(t, "grow", grow("t", 5, false), 0)
	hasCode(t, "shrink", grow("t", 4, false), protocol.ErrInvalidPartitions)
	hasCode(t, "unknown", grow("u", 4, false), protocol.ErrUnknownTopicOrPartition)
	hasCode(t, "produce", w.tryProduce(produceRequest("t", 4, batchOf("v"))).ErrorCode, 0)
	w = r.restart()
	equal(t, "after a restart", []any{len(w.describe("t").Partitions), w.values("t")}, []any{5, []string{"kept"}})
}

func TestDeleteTopicsByNameAndByID(t *testing.T) {
	r, w := startRig(t)
	w.create("a", 1)
	byID := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: w.create("b", 2)}}}
	hasCode(t, "by name", w.delete("a"), 0)
	hasCode(t, "by name again", w.delete("a"), protocol.ErrUnknownTopicOrPartition)
	equal(t, "by id", *do[*kmsg.DeleteTopicsResponse](w, byID).Topics[0].Topic, "b")
	hasCode(t, "by id again", do[*kmsg.DeleteTopicsResponse](w, byID).Topics[0].ErrorCode, protocol.ErrUnknownTopicID)
	equal(t, "topics after a restart", len(do[*kmsg.MetadataResponse](r.restart(), metadataRequest(13)).Topics), 0)

	_, w = startRig(t, "delete.topic.enable=false")
	w.create("a", 1)
	hasCode(t, "turned off", w.delete("a"), protocol.ErrTopicDeletionDisabled)
}

func (w *rawClient) config(kind kmsg.ConfigResourceType, resource, name string) kmsg.DescribeConfigsResponseResourceConfig {
	w.t.Helper()
	described := do[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}},
	}}).Resources[0]
	hasCode(w.t, "describe", described.ErrorCode, 0)
	equal(w.t, "settings named "+name, len(described.Configs), 1)
	return described.Configs[0]
}

func (w *rawClient) alter(kind kmsg.ConfigResourceType, resource string, op kmsg.IncrementalAlterConfigOp, name, value string) int16 {
	w.t.Helper()
	return do[*kmsg.IncrementalAlterConfigsResponse](w, &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}}},
	}}).Resources[0].ErrorCode
}

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
	opSet    = kmsg.IncrementalAlterConfigOpSet
	opDelete = kmsg.IncrementalAlterConfigOpDelete
)

func TestSettingsChangeWhileRunningAndPersist(t *testing.T) {
	r, w := startRig(t, "message.max.bytes=4000")
	w.create("t", 1)
	limitIs := func(limit int, source kmsg.ConfigSource) {
		t.Helper()
		config := w.config(ofTopic, "t", "max.message.bytes")
		equal(t, "described", []any{*config.Value, config.Source}, []any{fmt.Sprint(limit), source})
		w.produce("t", batchOf(strings.Repeat("x", limit-100)))
		hasCode(t, "over the limit", w.tryProduce(produceRequest("t", 0, batchOf(strings.Repeat("x", limit)))).ErrorCode, protocol.ErrMessageTooLarge)
	}
	limitIs(4000, kmsg.ConfigSourceStaticBrokerConfig)
	hasCode(t, "all brokers", w.alter(ofBroker, "", opSet, "message.max.bytes", "3000"), 0)
	limitIs(3000, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	hasCode(t, "one broker", w.alter(ofBroker, "0", opSet, "message.max.bytes", "2000"), 0)
	limitIs(2000, kmsg.ConfigSourceDynamicBrokerConfig)
	hasCode(t, "topic", w.alter(ofTopic, "t", opSet, "max.message.bytes", "1000"), 0)
	limitIs(1000, kmsg.ConfigSourceDynamicTopicConfig)
	equal(t, "synonyms", len(w.config(ofTopic, "t", "max.message.bytes").ConfigSynonyms), 5)

	r.cutPower(1)
	w = r.start()
	limitIs(1000, kmsg.ConfigSourceDynamicTopicConfig)
	hasCode(t, "delete", w.alter(ofTopic, "t", opDelete, "max.message.bytes", ""), 0)
	limitIs(2000, kmsg.ConfigSourceDynamicBrokerConfig)

	hasCode(t, "threads", w.alter(ofBroker, "0", opSet, "background.threads", "2"), 0)
	threads := w.config(ofBroker, "0", "background.threads")
	equal(t, "threads", []any{*threads.Value, threads.ReadOnly, w.config(ofBroker, "0", "num.partitions").ReadOnly}, []any{"2", false, true})
}

func TestListSettingsTakeAppendAndSubtract(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 1)
	hasCode(t, "append", w.alter(ofTopic, "t", kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact"), 0)
	mentions(t, w.config(ofTopic, "t", "cleanup.policy").Value, "compact", "delete")
	hasCode(t, "subtract", w.alter(ofTopic, "t", kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", "delete"), 0)
	equal(t, "policy", *w.config(ofTopic, "t", "cleanup.policy").Value, "compact")
}

func TestBadSettingChangesAreRefused(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1, "max.compaction.lag.ms=10")
	hasCode(t, "unknown name", w.alter(ofTopic, "t", opSet, "retention.msec", "1"), protocol.ErrInvalidConfig)
	hasCode(t, "bad value", w.alter(ofTopic, "t", opSet, "retention.ms", "x"), protocol.ErrInvalidConfig)
	hasCode(t, "append to a number", w.alter(ofTopic, "t", kmsg.IncrementalAlterConfigOpAppend, "retention.ms", "1"), protocol.ErrInvalidConfig)
	hasCode(t, "unknown topic", w.alter(ofTopic, "u", opSet, "retention.ms", "1"), protocol.ErrUnknownTopicOrPartition)
	hasCode(t, "unknown broker", w.alter(ofBroker, "1", opSet, "log.retention.ms", "1"), protocol.ErrInvalidRequest)
	hasCode(t, "static setting", w.alter(ofBroker, "0", opSet, "num.partitions", "2"), protocol.ErrInvalidRequest)
	hasCode(t, "no threads", w.alter(ofBroker, "0", opSet, "background.threads", "0"), protocol.ErrInvalidRequest)
	hasCode(t, "default at odds with a topic", w.alter(ofBroker, "", opSet, "log.cleaner.min.compaction.lag.ms", "20"), protocol.ErrInvalidConfig)
	equal(t, "after a restart", r.restart().config(ofTopic, "t", "retention.ms").Source, kmsg.ConfigSourceDefaultConfig)
}

func TestPagesOfPartitionsShowEachOnceAndNoHiddenTopic(t *testing.T) {
	r, root := startGuarded(t, []string{"ann"}, "max.request.partition.size.limit=2")
	for name, partitions := range map[string]int32{"a-hidden": 1, "seen-1": 3, "seen-1-hidden": 2, "seen-2": 1, "seen-3": 2, "z-hidden": 1} {
		root.create(name, partitions)
		if !strings.HasSuffix(name, "hidden") {
			root.grant(kmsg.CreateACLsRequestCreation{
				ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: "User:ann", Host: "*", Operation: kmsg.ACLOperationDescribe, PermissionType: kmsg.ACLPermissionTypeAllow,
			})
		}
	}
	var listed []string
	w, req := r.as("ann"), kmsg.NewPtrDescribeTopicPartitionsRequest()
	for page := 1; ; page++ {
		resp := do[*kmsg.DescribeTopicPartitionsResponse](w, req)
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				listed = append(listed, fmt.Sprint(page, " ", *topic.Topic, ":", p.Partition))
			}
		}
		if resp.NextCursor == nil {
			break
		}
		omits(t, resp.NextCursor.Topic, "hidden")
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
	equal(t, "pages", listed, []string{"1 seen-1:0", "1 seen-1:1", "2 seen-1:2", "2 seen-2:0", "3 seen-3:0", "3 seen-3:1"})
}

func TestACommitByIDNeverLandsOnALaterTopicOfTheSameName(t *testing.T) {
	_, w := startRig(t)
	do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	commit := func(id [16]byte, offset int64) int16 {
		return do[*kmsg.OffsetCommitResponse](w, &kmsg.OffsetCommitRequest{Version: 10, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
		}}).Topics[0].Partitions[0].ErrorCode
	}
	old := w.create("t", 1)
	hasCode(t, "commit", commit(old, 5), 0)
	hasCode(t, "delete", w.delete("t"), 0)
	id := w.create("t", 1)
	hasCode(t, "commit", commit(id, 1), 0)
	hasCode(t, "a late commit", commit(old, 6), protocol.ErrUnknownTopicID)
	all := do[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberEpoch: -1}}}).Groups[0].Topics
	equal(t, "committed", []any{len(all), all[0].TopicID, all[0].Partitions[0].Offset}, []any{1, id, int64(1)})
}
