package interop_test

import (
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/banktest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

// Half of the workers use each transaction protocol.
func TestEachTransferIsBookedOnceThroughKillsOfWorkersAndKafkaNodes(t *testing.T) {
	cluster, nodes := threeNodeKafka(t)
	client := cluster.Config()
	older := testcluster.OlderTransactions.Apply(client)
	banktest.Run(t, banktest.Config{
		Seed: 1, Client: client, Workers: []ottla.Config{client, older, older, client},
		Transfers: cluster.Topic(t, 6), Entries: cluster.Topic(t, 4), WorkerKills: 3,
		Membership: group.Config{SessionTimeout: 2 * time.Second, HeartbeatInterval: 100 * time.Millisecond},
		Victims:    []int{1, 2},
		Kill:       func(node int) { nodes.Node(node).Kill() },
		Start: func(node int) {
			ctx := testContext(t)
			if err := nodes.Node(node).Start(ctx); err != nil {
				t.Fatal(err)
			}
			for !allReplicasInSync(t, cluster) {
				if ctx.Err() != nil {
					t.Fatalf("node %d did not catch up", node)
				}
				time.Sleep(50 * time.Millisecond)
			}
		},
	})
}
