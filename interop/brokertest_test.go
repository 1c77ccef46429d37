package interop_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/broker/brokertest"
)

// By default franz-go fails its records if a new connection closes before the first reply.
func TestFranzGoWaitsOutAStoppedTestCluster(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 1}})
	cluster.Stop()
	refusals := make(refusalHook, 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.WithHooks(refusals), kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stored := make(chan error, 1)
	client.Produce(ctx, &kgo.Record{Topic: "orders"}, func(_ *kgo.Record, err error) { stored <- err })
	select {
	case <-refusals:
	case err := <-stored:
		t.Fatalf("before the restart: %v", err)
	}
	cluster.Restart()
	if err := <-stored; err != nil || len(cluster.Read("orders")) != 1 {
		t.Fatalf("%d records are stored: %v", len(cluster.Read("orders")), err)
	}
}

type refusalHook chan struct{}

func (h refusalHook) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil {
		select {
		case h <- struct{}{}:
		default:
		}
	}
}

// Rebalance and the waits have to understand other clients' subscriptions and assignments.
func TestATestClusterRebalancesAGroupOfFranzGo(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Config{Topics: map[string]int{"orders": 4}})
	var revoked atomic.Int32
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"),
		kgo.HeartbeatInterval(50*time.Millisecond), kgo.DisableAutoCommit(),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
			revoked.Add(int32(len(gone["orders"])))
		}))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	cluster.Rebalance("billing")
	if members := cluster.WaitForGroup("billing", 1); revoked.Load() != 2 || len(members[0].Partitions) != 4 {
		t.Fatalf("%d partitions were revoked, and the members are %v", revoked.Load(), members)
	}
}
