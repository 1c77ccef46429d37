package interop_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

// Java reads in the rack of node 1 and franz-go in that of node 2, while node 0 leads and then dies.
func TestJavaAndFranzReadFromTheirRacksThroughAFailoverOfOurNodes(t *testing.T) {
	ours := brokertest.Start(t, brokertest.Config{
		Nodes:        3,
		Settings:     map[string]string{"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		NodeSettings: map[int32]map[string]string{0: {"broker.rack": "rack-0"}, 1: {"broker.rack": "rack-1"}, 2: {"broker.rack": "rack-2"}},
	})
	cluster := testcluster.At(ours.Addrs())
	topic := placedTopic(t, cluster, []int32{0, 1, 2}, nil)
	var servedBy sync.Map // the last node to give records to a rack
	ours.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.Rack != "" {
			for _, topic := range call.Serve().(*kmsg.FetchResponse).Topics {
				if len(topic.Partitions[0].RecordBatches) > 0 {
					servedBy.Store(req.Rack, call.Node)
				}
			}
		}
	})
	java := startJava(t, "testdata/GroupPeers.java")
	fmt.Fprintf(java.Stdin, "start java %s group.id=billing client.rack=rack-1 bootstrap.servers=%s\n", topic, bootstrap(cluster))
	brisk := []kgo.Opt{kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(50 * time.Millisecond)}
	sender := connectFranz(t, cluster, brisk...)
	franz := connectFranz(t, cluster, append(brisk, kgo.ConsumeTopics(topic), kgo.Rack("rack-2"))...)

	var sent, franzRead, javaRead []string
	for round, fault := range []func(){func() {}, func() { ours.CrashNode(0) }, func() { ours.StartNode(0) }} {
		fault()
		var records []*kgo.Record
		for i := range 50 {
			sent = append(sent, fmt.Sprint(round, "-", i))
			records = append(records, &kgo.Record{Topic: topic, Value: []byte(sent[len(sent)-1])})
		}
		if err := sender.ProduceSync(testContext(t), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		for _, r := range pollFranzFor(testContext(t), t, franz, len(records)) {
			franzRead = append(franzRead, string(r.Value))
		}
		java.Await(t, "Java to read everything", func(lines []string) bool { return slices.Contains(lines, "java read "+sent[len(sent)-1]) })
		for rack, want := range map[string]int32{"rack-1": 1, "rack-2": 2} {
			if node, _ := servedBy.Load(rack); node != want {
				t.Errorf("in round %d, %s was served by node %v", round, rack, node)
			}
		}
	}
	for _, line := range java.Lines() {
		if value, ok := strings.CutPrefix(line, "java read "); ok {
			javaRead = append(javaRead, value)
		}
	}
	requireLines(t, "what franz-go read", franzRead, sent)
	requireLines(t, "what Java read", javaRead, sent)
}
