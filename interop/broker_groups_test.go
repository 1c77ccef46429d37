package interop_test

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
)

// foreignMembers is a group of another client's consumers. Each notes "NAME read VALUE" once it has committed a record.
type foreignMembers struct {
	start, stop func(name string)
	lines       func() []string
}

func TestJavaConsumersShareATopicOnOurBrokerUnderBothProtocols(t *testing.T) {
	for protocol, settings := range map[string]string{
		"classic":  "group.protocol=classic heartbeat.interval.ms=100",
		"consumer": "group.protocol=consumer",
	} {
		t.Run(protocol, func(t *testing.T) {
			shareThroughARestart(t, protocol, func(cluster *testcluster.Cluster) foreignMembers {
				jvm := startJava(t, "testdata/GroupPeers.java")
				return foreignMembers{
					start: func(name string) {
						fmt.Fprintf(jvm.Stdin, "start %s orders group.id=billing bootstrap.servers=%s %s\n", name, bootstrap(cluster), settings)
					},
					stop: func(name string) {
						fmt.Fprintln(jvm.Stdin, "stop", name)
						jvm.Await(t, name+" to stop", func(lines []string) bool { return slices.Contains(lines, name+" stopped") })
					},
					lines: jvm.Lines,
				}
			})
		})
	}
}

func TestFranzConsumersShareATopicOnOurBrokerUnderBothProtocols(t *testing.T) {
	for name, opts := range map[string][]kgo.Opt{
		"classic":          {kgo.ConsumeTopics("orders"), kgo.HeartbeatInterval(100 * time.Millisecond)},
		"consumer":         {kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer()},
		"consumer/range":   {kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())},
		"consumer/pattern": {kgo.ConsumeTopics("^ord.*"), kgo.ServerSideBalancer(), kgo.ConsumeRegex()},
	} {
		t.Run(name, func(t *testing.T) {
			protocol, _, _ := strings.Cut(name, "/")
			shareThroughARestart(t, protocol, func(cluster *testcluster.Cluster) foreignMembers { return franzMembers(t, cluster, opts) })
		})
	}
}

func franzMembers(t *testing.T, cluster *testcluster.Cluster, opts []kgo.Opt) foreignMembers {
	output, stops := newTranscript(), map[string]func(){}
	start := func(name string) {
		client := connectFranz(t, cluster, append(opts, kgo.ConsumerGroup("billing"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(50*time.Millisecond))...)
		ctx, cancel := context.WithCancel(t.Context())
		var polling sync.WaitGroup
		polling.Go(func() {
			for ctx.Err() == nil {
				records := client.PollFetches(ctx).Records()
				if err := client.CommitRecords(ctx, records...); err != nil && ctx.Err() == nil {
					t.Errorf("%s: committing: %v", name, err)
				}
				for _, r := range records {
					fmt.Fprintf(output, "%s read %s\n", name, r.Value)
				}
			}
		})
		stops[name] = func() { cancel(); polling.Wait(); client.Close() }
		t.Cleanup(stops[name])
	}
	return foreignMembers{start: start, stop: func(name string) { stops[name]() }, lines: func() []string { return splitLines(output.String()) }}
}

// shareThroughARestart has two members split six partitions, carry on through a restart of the broker
// without a rebalance, and hand over to one. Every record must be read once.
func shareThroughARestart(t *testing.T, protocol string, members func(*testcluster.Cluster) foreignMembers) {
	ours := brokertest.Start(t, brokertest.Config{
		Topics: map[string]int{"orders": 6}, Settings: map[string]string{"group.consumer.heartbeat.interval.ms": "100"},
	})
	cluster := testcluster.At(ours.Addrs())
	group := members(cluster)
	sender := connectFranz(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var sent []string
	round := func(label string, want map[string]int) {
		t.Helper()
		for partition := range int32(6) {
			sent = append(sent, fmt.Sprint(label, partition))
			if err := sender.ProduceSync(testContext(t), &kgo.Record{Topic: "orders", Partition: partition, Value: []byte(sent[len(sent)-1])}).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
		for name, count := range want {
			awaitBroker(t, fmt.Sprintf("%s to read %d records %s", name, count, label), func() bool {
				return strings.Count(strings.Join(group.lines(), "\n"), name+" read "+label) == count
			})
		}
	}

	group.start("a")
	round("alone", map[string]int{"a": 6})
	group.start("b")
	generation := awaitSettledGroup(t, cluster, protocol, 2)
	round("shared", map[string]int{"a": 3, "b": 3})
	ours.Restart()
	round("restarted", map[string]int{"a": 3, "b": 3})
	if after := awaitSettledGroup(t, cluster, protocol, 2); after != generation {
		t.Errorf("the restart changed the group from %s to %s", generation, after)
	}
	group.stop("a")
	round("handed-over", map[string]int{"b": 6})

	var read []string
	for _, line := range group.lines() {
		if _, value, ok := strings.Cut(line, " read "); ok {
			read = append(read, value)
		}
	}
	requireLines(t, "the records read", sortedLines(read), sortedLines(sent))
}

// awaitSettledGroup waits until the group is of one type, and each of so many members has partitions. It returns who has what.
func awaitSettledGroup(t *testing.T, cluster *testcluster.Cluster, protocol string, members int) string {
	t.Helper()
	var shares []string
	awaitBroker(t, "the group to settle", func() bool {
		shares = nil
		if protocol == "consumer" {
			g := cluster.Do(t, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"billing"}}).(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
			for _, m := range g.Members {
				if len(m.Assignment.TopicPartitions) > 0 {
					shares = append(shares, fmt.Sprint(m.MemberID, m.MemberEpoch, m.Assignment.TopicPartitions[0].Partitions))
				}
			}
			return g.State == "Stable" && len(shares) == members
		}
		g := cluster.Do(t, &kmsg.DescribeGroupsRequest{Groups: []string{"billing"}}).(*kmsg.DescribeGroupsResponse).Groups[0]
		for _, m := range g.Members {
			var share kmsg.ConsumerMemberAssignment
			if share.ReadFrom(m.MemberAssignment) == nil && len(share.Topics) > 0 && len(share.Topics[0].Partitions) > 0 {
				shares = append(shares, fmt.Sprint(m.MemberID, share.Topics[0].Partitions))
			}
		}
		return g.State == "Stable" && len(shares) == members
	})
	return strings.Join(shares, " ")
}

// joinAndCommit makes a franz-go member read the three records of the topic, and commit them.
func joinAndCommit(t *testing.T, cluster *testcluster.Cluster, group string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	member := connectFranz(t, cluster, append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.ClientID(group+"-client"), kgo.DisableAutoCommit())...)
	if err := member.CommitRecords(testContext(t), pollFranzFor(testContext(t), t, member, 3)...); err != nil {
		t.Fatal(err)
	}
	return member
}

func sendThreeOrders(t *testing.T, cluster *testcluster.Cluster) {
	t.Helper()
	for range 3 {
		if err := connectFranz(t, cluster).ProduceSync(testContext(t), &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
}

func requireMatches(t *testing.T, what, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("%s: nothing matches %s in:\n%s", what, pattern, text)
		}
	}
}

func TestKafkasConsumerGroupsToolManagesGroupsOnOurBroker(t *testing.T) {
	cluster := ottlaBroker(t)
	cluster.CreateTopic(t, "orders", 1)
	sendThreeOrders(t, cluster)
	old, modern := joinAndCommit(t, cluster, "old"), joinAndCommit(t, cluster, "modern", kgo.ServerSideBalancer())
	sendThreeOrders(t, cluster)
	tool := func(args string, patterns ...string) {
		t.Helper()
		out := runJava(t, "", kafkatest.ConsumerGroups, append(strings.Fields(args), "--bootstrap-server", bootstrap(cluster))...)
		requireMatches(t, args, out, patterns...)
	}

	tool("--list --type --state", `old +Classic +Stable`, `modern +Consumer +Stable`)
	tool("--describe --all-groups", `old +orders +0 +3 +6 +3 +old-client-\S+ +/127.0.0.1 +old-client`, `modern +orders +0 +3 +6 +3 +\S+ +/127.0.0.1 +modern-client`)
	tool("--describe --group modern --state --verbose", `modern .* uniform +Stable +2 +2 +1`)
	old.Close()
	modern.Close()
	tool("--reset-offsets --all-groups --topic orders --to-offset 1 --execute", `old +orders +0 +1`, `modern +orders +0 +1`)
	tool("--delete-offsets --group old --topic orders", `orders +0 +Successful`)
	tool("--describe --all-groups", `modern +orders +0 +1 +6 +5`)
	tool("--delete --group old --group modern", `was successful`)
	if left := cluster.Do(t, &kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups; len(left) > 0 {
		t.Errorf("groups are left: %v", left)
	}
}

func TestKafkaDecodesOurOffsetsTopic(t *testing.T) {
	dir := t.TempDir()
	ours, err := broker.New(broker.Config{Listen: "127.0.0.1:0", DataDir: dir, Settings: map[string]string{"offsets.topic.num.partitions": "1"}})
	if err == nil {
		err = ours.Start(testContext(t))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ours.Shutdown(context.Background()) })
	cluster := testcluster.At(ours.Addrs())
	cluster.CreateTopic(t, "orders", 1)
	sendThreeOrders(t, cluster)
	joinAndCommit(t, cluster, "old").Close()
	joinAndCommit(t, cluster, "modern", kgo.ServerSideBalancer(), kgo.Rack("north")).Close()
	cluster.Do(t, &kmsg.DeleteGroupsRequest{Groups: []string{"old", "modern"}})

	segment := filepath.Join(dir, "node-0", "__consumer_offsets-0", "00000000000000000000.log")
	dump := runJava(t, "", kafkatest.DumpLogSegments, "--offsets-decoder", "--files", segment)
	if slices.ContainsFunc([]string{"Error", "Unknown", "isvalid: false"}, func(s string) bool { return strings.Contains(dump, s) }) {
		t.Errorf("Kafka could not decode it all:\n%s", dump)
	}
	requireMatches(t, "the dump", dump,
		`"type":"1","data":{"group":"old","topic":"orders","partition":0}.*"offset":3,"leaderEpoch":0,.*"topicId":"[\w-]{22}"`,
		`"type":"2","data":{"group":"old"}.*"protocol":"cooperative-sticky".*"clientId":"old-client".*"assignedPartitions":\[{"topic":"orders","partitions":\[0\]`,
		`"type":"3","data":{"groupId":"modern"}.*"epoch":2,"metadataHash":-?\d+`,
		`"type":"5".*"rackId":"north","clientId":"modern-client","clientHost":"/127.0.0.1","subscribedTopicNames":\["orders"\].*"serverAssignor":"uniform"`,
		`"type":"6".*"assignmentEpoch":2`,
		`"type":"7".*"topicPartitions":\[{"topicId":"[\w-]{22}","partitions":\[0\]`,
		`"type":"8".*"memberEpoch":2,"previousMemberEpoch":0,"state":0,"assignedPartitions":.*"assignmentEpochs":\[2\]`,
		`"type":"2".*payload: <DELETE>`, `"type":"3".*payload: <DELETE>`)
}
