package metadata_test

import (
	"errors"
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300") // the command line can still choose others
	os.Exit(m.Run())
}

type replyTopic = kmsg.MetadataResponseTopic

func reply(topics ...replyTopic) *kmsg.MetadataResponse {
	return &kmsg.MetadataResponse{
		Version: 13, ClusterID: kmsg.StringPtr("one"), ControllerID: 1, Topics: topics,
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "::1", Port: 9093, Rack: kmsg.StringPtr("b")}, {NodeID: 0, Host: "zero", Port: 9092}},
	}
}

// topic has a partition for each leader, all under one epoch.
func topic(name string, id byte, epoch int32, leaders ...int32) replyTopic {
	t := replyTopic{Topic: &name, TopicID: [16]byte{id}}
	for number, leader := range slices.Backward(leaders) {
		t.Partitions = append(t.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: int32(number), Leader: leader, LeaderEpoch: epoch, Replicas: []int32{0, 1, 2}, ISR: []int32{0, 1}, OfflineReplicas: []int32{2},
		})
	}
	return t
}

func refused(name string, code protocol.Error) replyTopic {
	return replyTopic{Topic: &name, ErrorCode: int16(code)}
}

func keepAll(string) bool { return true }

func merged(t *testing.T, replies ...*kmsg.MetadataResponse) *metadata.Cache {
	t.Helper()
	cache := new(metadata.Cache)
	for _, r := range replies {
		if err := cache.Merge(r, keepAll); err != nil {
			t.Fatal(err)
		}
	}
	return cache
}

func leaders(partitions []metadata.Partition) []int32 {
	var ids []int32
	for _, p := range partitions {
		ids = append(ids, p.Leader)
	}
	return ids
}

func TestWithoutARuleMergeKeepsEveryTopic(t *testing.T) {
	cache := merged(t, reply(topic("old", 1, 0, 0)))
	if err := cache.Merge(reply(topic("new", 2, 0, 0)), nil); err != nil {
		t.Fatal(err)
	}
	if got := cache.Cluster().Topics(); !slices.Equal(got, []string{"new", "old"}) {
		t.Errorf("the topics are %q", got)
	}
}

func TestClusterAnswersEveryQuestion(t *testing.T) {
	offsets := topic("__offsets", 2, 0, 1)
	offsets.IsInternal = true
	c := merged(t, reply(topic("orders", 1, 5, 1, -1, 0, 9), offsets, refused("bad", protocol.ErrInvalidTopic),
		refused("secret", protocol.ErrTopicAuthorizationFailed), refused("gone", protocol.ErrUnknownTopicOrPartition))).Cluster()

	one := metadata.Node{ID: 1, Host: "::1", Port: 9093, Rack: "b"}
	first := metadata.Partition{
		TopicPartition: metadata.TopicPartition{Topic: "orders"}, Leader: 1, LeaderEpoch: 5,
		Replicas: []int32{0, 1, 2}, InSync: []int32{0, 1}, Offline: []int32{2},
	}
	all := func(values ...any) []any { return values }
	scribbled := c.Partitions("orders")
	scribbled[0].Leader, scribbled[0].Replicas[0], c.Nodes()[0].Host = 8, 8, "scribble"
	for name, pair := range map[string][2]any{
		"id":           {c.ID(), "one"},
		"controller":   {all(c.Controller()), all(one, true)},
		"nodes":        {c.Nodes(), []metadata.Node{{Host: "zero", Port: 9092}, one}},
		"no such node": {all(c.Node(9)), all(metadata.Node{}, false)},
		"address":      {one.Addr(), "[::1]:9093"},
		"topics":       {all(c.Topics(), c.InternalTopics()), all([]string{"__offsets", "orders"}, []string{"__offsets"})},
		"refused":      {all(c.InvalidTopics(), c.UnauthorizedTopics()), all([]string{"bad"}, []string{"secret"})},
		"errors":       {all(c.TopicErr("gone"), c.TopicErr("orders"), c.TopicErr("unasked")), all(protocol.ErrUnknownTopicOrPartition, nil, nil)},
		"topic id":     {all(c.TopicID("orders")), all(metadata.TopicID{1}, true)},
		"topic name":   {all(c.TopicName(metadata.TopicID{2})), all("__offsets", true)},
		"leaders":      {leaders(c.Partitions("orders")), []int32{1, -1, 0, -1}},
		"available":    {leaders(c.AvailablePartitions("orders")), []int32{1, 0}},
		"by node":      {all(len(c.PartitionsLedBy(1)), c.PartitionsLedBy(1)[1]), all(2, first)},
		"partition":    {all(c.Partition("orders", 0)), all(first, true)},
		"leader":       {all(c.Leader(first.TopicPartition)), all(one, int32(5), true)},
		"no leader":    {all(c.Leader(metadata.TopicPartition{Topic: "orders", Partition: 4})), all(metadata.Node{}, int32(-1), false)},
	} {
		if diff := cmp.Diff(pair[1], pair[0]); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestWhichReplyWins(t *testing.T) {
	old := func(r *kmsg.MetadataResponse) *kmsg.MetadataResponse { r.Version = 8; return r }
	gone := reply(refused("t", protocol.ErrUnknownTopicOrPartition))
	withoutNode1 := reply(topic("t", 1, 4, 0, 0))
	withoutNode1.Brokers = withoutNode1.Brokers[1:]
	holed := topic("t", 1, 5, 1, 1, 1)
	holed.Partitions = holed.Partitions[:2]
	known := reply(topic("t", 1, 5, 1, 1))
	for name, c := range map[string]struct {
		replies []*kmsg.MetadataResponse
		want    []int32
	}{
		"a newer epoch":                     {[]*kmsg.MetadataResponse{known, reply(topic("t", 1, 6, 0, 0))}, []int32{0, 0}},
		"the same epoch":                    {[]*kmsg.MetadataResponse{known, reply(topic("t", 1, 5, -1, 1))}, []int32{-1, 1}},
		"an older epoch":                    {[]*kmsg.MetadataResponse{known, reply(topic("t", 1, 4, 0, 0, 0))}, []int32{1, 1, 0}},
		"fewer partitions":                  {[]*kmsg.MetadataResponse{known, reply(topic("t", 1, 5, 1))}, []int32{1, 1}},
		"stale, and unaware of the leader":  {[]*kmsg.MetadataResponse{known, withoutNode1}, []int32{1, 1}},
		"stale, after a denial":             {[]*kmsg.MetadataResponse{known, gone, reply(topic("t", 1, 4, 0, 0))}, []int32{1, 1}},
		"a new topic id":                    {[]*kmsg.MetadataResponse{known, reply(topic("t", 2, 0, 0))}, []int32{0}},
		"made anew, on brokers without ids": {[]*kmsg.MetadataResponse{reply(topic("t", 0, 5, 1, 1)), gone, reply(topic("t", 0, 0, 0))}, []int32{0}},
		"epochs that cannot be trusted":     {[]*kmsg.MetadataResponse{known, old(reply(topic("t", 0, 4, 0, 0)))}, []int32{0, 0}},
		"a reply about another topic":       {[]*kmsg.MetadataResponse{known, reply(topic("u", 3, 0, 0))}, []int32{1, 1}},
		"a topic listed in part":            {[]*kmsg.MetadataResponse{reply(holed)}, nil},
	} {
		if got := leaders(merged(t, c.replies...).Cluster().Partitions("t")); !slices.Equal(got, c.want) {
			t.Errorf("%s: the leaders are %v, want %v", name, got, c.want)
		}
	}
}

func TestARefusedOrRepeatedReplyChangesNothing(t *testing.T) {
	cache := merged(t, reply(topic("t", 1, 0, 0)))
	before := cache.Cluster()
	other, empty := reply(), reply()
	other.ClusterID, empty.Brokers = kmsg.StringPtr("two"), nil
	otherErr, emptyErr, sameErr := cache.Merge(other, keepAll), cache.Merge(empty, keepAll), cache.Merge(reply(topic("t", 1, 0, 0)), keepAll)
	if !errors.Is(otherErr, metadata.ErrClusterChanged) || emptyErr == nil || sameErr != nil || cache.Cluster() != before {
		t.Errorf("got %v; %v; %v; same snapshot: %v", otherErr, emptyErr, sameErr, cache.Cluster() == before)
	}
}

func TestOnlyAStrictlyNewerHintIsTaken(t *testing.T) {
	cache := merged(t, reply(topic("t", 1, 5, 1)))
	before, tp := cache.Cluster(), metadata.TopicPartition{Topic: "t"}
	hint := func(leader, epoch int32, nodes ...metadata.Node) bool {
		return cache.Hint([]metadata.LeaderHint{{TopicPartition: tp, Leader: leader, LeaderEpoch: epoch}}, nodes)
	}
	seven := metadata.Node{ID: 7, Host: "seven", Port: 1}
	if hint(0, 5) || hint(7, 6) || !hint(7, 6, seven) {
		t.Error("want only the hint with a newer epoch and an address to be taken")
	}
	if err := cache.Merge(reply(topic("t", 1, 5, 1)), keepAll); err != nil {
		t.Fatal(err)
	}
	if leader, epoch, _ := cache.Cluster().Leader(tp); leader != seven || epoch != 6 || before.Partitions("t")[0].Leader != 1 {
		t.Errorf("after a stale reply the leader is %+v at epoch %d, and the old snapshot has %+v", leader, epoch, before.Partitions("t"))
	}
}
