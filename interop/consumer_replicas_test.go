package interop_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// These share one cluster, since it needs racks and a brisk cleaner and is slow to start.
func TestTheConsumerOnThreeKafkaNodes(t *testing.T) {
	cluster, nodes := privateKafka(t, kafkatest.Config{
		Nodes: 3,
		Settings: map[string]string{
			"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
			"log.cleaner.enable":     "true",
			"log.cleaner.backoff.ms": "100",
		},
		NodeSettings: func(id int) map[string]string { return map[string]string{"broker.rack": fmt.Sprint("rack-", id)} },
	})
	t.Run("reads from the follower in its rack", func(t *testing.T) { readFromAFollower(t, cluster, nodes) })
	t.Run("shares partitions by rack with other clients", func(t *testing.T) { assignByRack(t, cluster) })
	t.Run("a producer keeps to its rack", func(t *testing.T) { produceByRack(t, cluster) })
	t.Run("has no lag on a compacted topic", func(t *testing.T) { readACompactedTopic(t, cluster) })
	t.Run("goes on from where a new leader truncated", func(t *testing.T) { surviveTruncation(t, cluster, nodes) })
	t.Run("resumes after every node restarts", func(t *testing.T) { surviveAFullRestart(t, cluster, nodes) })
}

// placedTopic creates a topic of one partition on these nodes, of which the first leads.
func placedTopic(t *testing.T, cluster *testcluster.Cluster, replicas []int32, settings map[string]string) string {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: cluster.Name(t), NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}
	for name, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	if err := protocol.ErrorFor(cluster.Do(t, req).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode); err != nil {
		t.Fatal(err)
	}
	cluster.AwaitTopic(t, topic.Topic, 1)
	return topic.Topic
}

func readFromAFollower(t *testing.T, cluster *testcluster.Cluster, nodes *kafkatest.Cluster) {
	topic := placedTopic(t, cluster, []int32{0, 1, 2}, nil)
	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "", 10))
	client, tap := connectTapped(t, cluster)
	r := runConsumer(t, client, consumer.Config{Topics: []string{topic}, Rack: "rack-2"})
	r.awaitEnd(10)
	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "", 10))
	r.awaitEnd(20)

	fetches := tap.all()
	if first, last := fetches[0].addr, fetches[len(fetches)-1].addr; first != nodes.Node(0).Addr() || last != nodes.Node(2).Addr() {
		t.Errorf("fetched first from %s and last from %s, of %v", first, last, nodes.Addrs())
	}
	if got := r.offsets(); len(got) != 20 || !slices.IsSorted(got) {
		t.Errorf("read %v", got)
	}
}

func readACompactedTopic(t *testing.T, cluster *testcluster.Cluster) {
	topic := cluster.Topic(t, 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	client := connectOttla(t, cluster)
	// Each round has the same keys, and rolls the segment before it, which can then be cleaned.
	for end, deadline := int64(10), time.Now().Add(patience); time.Now().Before(deadline); end += 10 {
		sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "", 10))
		r := runConsumer(t, client, consumer.Config{Topics: []string{topic}})
		r.awaitEnd(end)
		r.stop()
		if got := r.offsets(); int64(len(got)) < end {
			if !slices.IsSorted(got) || len(got) < 10 || got[len(got)-10] != end-10 {
				t.Errorf("read %v, which should end with the last ten of %d", got, end)
			}
			return
		}
	}
	t.Fatal("Kafka never compacted the topic")
}

func surviveTruncation(t *testing.T, cluster *testcluster.Cluster, nodes *kafkatest.Cluster) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	topic := placedTopic(t, cluster, []int32{0, 1}, map[string]string{"min.insync.replicas": "1", "unclean.leader.election.enable": "true"})
	client := connectOttla(t, cluster)
	inGroup := consumer.Config{Group: cluster.Group(t), Topics: []string{topic}}
	running, committing := runConsumer(t, client, consumer.Config{Topics: []string{topic}}), runConsumer(t, client, inGroup)

	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "kept", 80))
	committing.awaitEnd(80) // by which time the offsets topic exists, as it needs all three nodes to
	must(nodes.Node(1).Stop(testContext(t)))
	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "lost", 20))
	running.awaitEnd(100)
	committing.awaitEnd(100)
	committing.stop()

	must(nodes.Node(0).Stop(testContext(t)))
	must(nodes.Node(1).Start(testContext(t)))
	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "new", 40))

	for name, r := range map[string]*runningConsumer{"running": running, "from the commit": runConsumer(t, client, inGroup)} {
		r.awaitEnd(120)
		messages, resets := r.seen()
		if len(resets) != 1 || resets[0].From != 100 || resets[0].To != 80 || !errors.Is(resets[0].Cause, consumer.ErrTruncated) {
			t.Errorf("%s: reported %v", name, resets)
		}
		if name == "running" {
			messages = messages[100:]
		}
		if len(messages) != 40 || messages[0].Offset != 80 || string(messages[0].Value) != "new0" {
			t.Errorf("%s: read %v", name, r.offsets())
		}
	}
}

func surviveAFullRestart(t *testing.T, cluster *testcluster.Cluster, nodes *kafkatest.Cluster) {
	const partitions, count = 6, 300
	if err := nodes.StartAll(testContext(t)); err != nil {
		t.Fatal(err)
	}
	topic := cluster.Topic(t, partitions)
	r := runConsumer(t, connectOttla(t, cluster), consumer.Config{
		Group: cluster.Group(t), Topics: []string{topic}, Concurrency: 4, CommitInterval: 50 * time.Millisecond,
		Membership: group.Config{HeartbeatInterval: 200 * time.Millisecond},
	})
	writeAndCommit := func(records []ottla.Record, end int64) {
		sendWithOttla(t, cluster, producer.Config{}, records)
		r.awaitEnd(end)
		r.await("all is committed", func(status consumer.Status) bool {
			return !slices.ContainsFunc(status.Partitions, func(p consumer.PartitionStatus) bool { return p.Committed != p.End })
		})
	}
	writeAndCommit(countingRecords(topic, "before", count), count)

	for id := range 3 {
		nodes.Node(id).Kill()
	}
	r.await("the outage shows", func(status consumer.Status) bool { return !status.Ready })
	if err := nodes.StartAll(testContext(t)); err != nil {
		t.Fatal(err)
	}
	writeAndCommit(countingRecords(topic, "after", count), 2*count)

	messages, resets := r.seen()
	values := map[string]bool{}
	for _, m := range messages {
		values[string(m.Value)] = true
	}
	if len(messages) != 2*count || len(values) != 2*count || len(resets) > 0 {
		t.Errorf("handled %d messages with %d values, and reported %v", len(messages), len(values), resets)
	}
}
