package interop_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func TestKafkasToolsMoveLeadersAndReplicasAmongOurNodes(t *testing.T) {
	ours := brokertest.Start(t, brokertest.Config{Nodes: 3, DataDir: t.TempDir()})
	cluster, ctx := testcluster.At(ours.Addrs()), testContext(t)
	tool := func(class, arguments, want string, more ...string) {
		t.Helper()
		out := runJava(t, "", "org.apache.kafka.tools."+class, slices.Concat(strings.Fields(arguments), more, []string{"--bootstrap-server", bootstrap(cluster)})...)
		if !strings.Contains(out, want) {
			t.Fatalf("%s %s does not print %q:\n%s", class, arguments, want, out)
		}
	}
	tool("TopicCommand", "--create --topic t --replica-assignment 0:1", "Created topic t")
	client := connectFranz(t, cluster, kgo.ConsumeTopics("t"))
	requireError(t, "produce", client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: []byte("v")}).FirstErr(), nil)
	client.Close()

	ours.StopNode(0)
	ours.StartNode(0)
	awaitBroker(t, "node 0 to be in sync", func() bool { return len(ours.Partition("t", 0).InSync) == 2 })
	tool("LeaderElectionCommand", "--election-type preferred --all-topic-partitions", "Successfully completed leader election (PREFERRED) for partitions t-0")

	plan := filepath.Join(t.TempDir(), "plan.json")
	requireError(t, "plan", os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]}]}`), 0o600), nil)
	const reassign = "reassign.ReassignPartitionsCommand"
	tool(reassign, "--execute --throttle 1000000 --reassignment-json-file", "Successfully started partition reassignment for t-0", plan)
	awaitBroker(t, "the move", func() bool { return len(ours.Partition("t", 0).Replicas) == 2 })
	tool(reassign, "--verify --reassignment-json-file", "Reassignment of partition t-0 is completed", plan)
	tool("TopicCommand", "--describe --topic t", "Leader: 2\tReplicas: 2,1\tIsr: 2,1")
	if got := pollFranzFor(ctx, t, connectFranz(t, cluster, kgo.ConsumeTopics("t")), 1); string(got[0].Value) != "v" {
		t.Fatalf("read %q", got[0].Value)
	}
}
