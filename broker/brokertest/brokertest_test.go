package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// service is a user's program: a client with a producer.
type service struct {
	testing.TB
	client   *ottla.Client
	producer *producer.Producer
}

func startService(t testing.TB, cluster *brokertest.Cluster) service {
	client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
	check(t, err)
	t.Cleanup(func() { client.Close() })
	p, err := producer.New(client, producer.Config{})
	check(t, err)
	return service{t, client, p}
}

func (s service) send(value string) int64 {
	s.Helper()
	receipt, err := s.producer.Send(s.Context(), ottla.Record{Topic: "orders", Value: []byte(value)})
	check(s, err)
	return receipt.Offset
}

// consume runs a member of one group until it has handled as many values as are wanted.
func (s service) consume(want ...string) {
	s.Helper()
	c, err := consumer.New(s.client, consumer.Config{Group: "billing", Topics: []string{"orders"}})
	check(s, err)
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	var got []string
	check(s, c.Run(ctx, func(_ context.Context, m consumer.Message) error {
		if got = append(got, string(m.Value)); len(got) == len(want) {
			stop()
		}
		return nil
	}))
	check(s, c.Close(s.Context()))
	if !slices.Equal(got, want) {
		s.Fatalf("consumed %q, want %q", got, want)
	}
}

func TestARecordGoesThroughADefaultCluster(t *testing.T) {
	s := startService(t, brokertest.Start(t, brokertest.Config{}))
	s.send("a")
	s.consume("a")
}

func TestADefaultClusterMakesNobodyWait(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			cluster := brokertest.Start(t, brokertest.Config{Nodes: nodes, InMemory: true})
			s := startService(t, cluster)
			s.send("a")
			s.consume("a")
			cluster.Stop()
			// A follower that hears of a partition before its leader does tries again a moment later.
			if waited := time.Since(start); waited > time.Duration(nodes-1)*5*time.Millisecond {
				t.Fatalf("with %d nodes, timers took %v", nodes, waited)
			}
		})
	}
}

func BenchmarkStartProduceConsumeStop(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				cluster := brokertest.Start(b, brokertest.Config{Nodes: nodes})
				s := startService(b, cluster)
				s.send("a")
				s.consume("a")
				s.client.Close()
				cluster.Stop()
			}
		})
	}
}

func TestAServiceCarriesOnWhileEachNodeFailsInEachWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: map[string]int{"orders": 1}})
		s := startService(t, cluster)
		for way, fail := range []func(int32){cluster.StopNode, func(node int32) { cluster.CrashNode(node) }, cluster.Isolate} {
			for node := range int32(3) {
				fail(node)
				value := fmt.Sprint(way, node)
				s.send(value)
				s.consume(value)
				cluster.StartNode(node)
				time.Sleep(time.Second) // an isolated node rejoins in its own time
			}
		}
	})
}

func TestRecordsAndCommitsOutlastFaultsAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1}})
		var writes, joins atomic.Int32
		cluster.Intercept(func(call *brokertest.Call) {
			switch call.Request.(type) {
			case *kmsg.ProduceRequest:
				switch writes.Add(1) {
				case 1:
					call.Fail(protocol.ErrNotLeaderOrFollower)
				case 2:
					call.Serve()
					call.Drop()
				case 3:
					call.Serve()
					<-call.Context().Done() // until the client gives up on the connection
				}
			case *kmsg.JoinGroupRequest:
				if joins.Add(1) == 1 {
					call.Fail(protocol.ErrNotCoordinator)
				}
			}
		})
		s := startService(t, cluster)
		if offset := s.send("a"); offset != 0 || writes.Load() != 4 {
			t.Fatalf("offset %d after %d attempts", offset, writes.Load())
		}
		s.send("b")
		s.consume("a", "b")

		cluster.Stop()
		time.AfterFunc(10*time.Second, cluster.Restart)
		s.send("c")
		s.consume("c")
	})
}

func TestWithTopicsATypoIsNotCreated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 6}}))
		s.send("a")
		_, err := s.producer.Send(t.Context(), ottla.Record{Topic: "ordrs"})
		if partitions := s.client.Cluster().Partitions("orders"); len(partitions) != 6 || !errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
			t.Fatalf("%d partitions, and for the typo: %v", len(partitions), err)
		}
	})
}

func TestHooksNestOldestFirstUntilRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		shift := func(change func(int64) int64) func(*brokertest.Call) {
			return func(call *brokertest.Call) {
				if resp, ok := call.Serve().(*kmsg.ProduceResponse); ok {
					offset := &resp.Topics[0].Partitions[0].BaseOffset
					*offset = change(*offset)
				}
			}
		}
		removeOuter := cluster.Intercept(shift(func(o int64) int64 { return o * 10 }))
		removeInner := cluster.Intercept(shift(func(o int64) int64 { return o + 5 }))
		s := startService(t, cluster)
		offsets := []int64{s.send("a")}
		removeOuter()
		offsets = append(offsets, s.send("b"))
		removeInner()
		if offsets = append(offsets, s.send("c")); !slices.Equal(offsets, []int64{50, 6, 2}) {
			t.Fatal(offsets)
		}
	})
}
