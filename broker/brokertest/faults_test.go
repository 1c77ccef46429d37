package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// onTrio runs a test in a bubble, on three nodes with one partition of orders and six of events.
func onTrio(t *testing.T, test func(*testing.T, *brokertest.Cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(t, brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, Topics: map[string]int{"orders": 1, "events": 6}}))
	})
}

func records(topic string, values ...string) (all []ottla.Record) {
	for _, value := range values {
		all = append(all, ottla.Record{Topic: topic, Value: []byte(value)})
	}
	return all
}

func holds(t *testing.T, cluster *brokertest.Cluster, want ...string) {
	t.Helper()
	var got []string
	for _, m := range cluster.Read("orders") {
		got = append(got, string(m.Value))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("orders holds %q, want %q", got, want)
	}
}

func (s service) timeSend(value string) time.Duration {
	s.Helper()
	began := time.Now()
	s.send(value)
	return time.Since(began)
}

// member is a consumer of events that runs until the test ends.
type member struct{ handled, revoked, lost atomic.Int32 }

func (s service) join(membership group.Config) *member {
	m := &member{}
	count := func(n *atomic.Int32) func(context.Context, []metadata.TopicPartition) error {
		return func(_ context.Context, partitions []metadata.TopicPartition) error {
			n.Add(int32(len(partitions)))
			return nil
		}
	}
	c, err := consumer.New(s.client, consumer.Config{
		Group: "billing", Topics: []string{"events"}, Membership: membership,
		Hooks: consumer.Hooks{Revoked: count(&m.revoked), Lost: count(&m.lost)},
	})
	check(s, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(s.Context(), func(context.Context, consumer.Message) error { m.handled.Add(1); return nil }); err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(func() { running.Wait(); check(s, c.Close(context.Background())) })
	return m
}

func TestAPowerCutLosesWhatWasNotSyncedAndAKillDoesNot(t *testing.T) {
	for _, dir := range []string{"", t.TempDir()} {
		cluster := brokertest.Start(t, brokertest.Config{DataDir: dir, Topics: map[string]int{"orders": 1}})
		cluster.Seed(records("orders", "synced by the stop")...)
		cluster.Restart()
		cluster.Seed(records("orders", "not synced")...)
		cluster.CutPower(0)
		cluster.StartNode(0)
		holds(t, cluster, "synced by the stop")

		cluster.Seed(records("orders", "written")...)
		cluster.CrashNode(0)
		cluster.StartNode(0)
		holds(t, cluster, "synced by the stop", "written")
	}
}

func TestReplicasMakeUpForAPowerCutThatSparesOne(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		cluster.Seed(records("orders", "a", "b")...)
		cluster.CutPower(0, 1)
		cluster.StartNode(0)
		cluster.StartNode(1)
		cluster.CrashNode(2)
		holds(t, cluster, "a", "b")
	})
}

func TestANodeThatIsAwayRefusesConnectionsAndKeepsItsPort(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{Nodes: 2})
	for _, away := range []func(int32){cluster.StopNode, cluster.Isolate, func(node int32) { cluster.CrashNode(node) }} {
		away(1)
		if socket, err := net.Dial("tcp", cluster.Addrs()[1]); err == nil {
			socket.Close()
			t.Fatal("a node that is away accepted a connection")
		}
		cluster.StartNode(1)
		client, err := ottla.Connect(t.Context(), ottla.Config{Brokers: cluster.Addrs()[1:]})
		check(t, err)
		client.Close()
	}
}

func TestLeadersMoveRoundTheReplicas(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		s, led := startService(t, cluster), map[int32]bool{}
		for _, value := range []string{"a", "b", "c"} {
			to := cluster.MoveLeader("orders", 0)
			if led[to] || cluster.Partition("orders", 0).Leader != to {
				t.Fatalf("moved to %d after %v: %+v", to, led, cluster.Partition("orders", 0))
			}
			led[to] = true
			s.send(value)
		}
		holds(t, cluster, "a", "b", "c")
	})
}

func TestAGroupOutlastsAMoveOfItsCoordinator(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		m := startService(t, cluster).join(group.Config{})
		cluster.WaitForGroup("billing", 1)
		if first, second := cluster.MoveCoordinator("billing"), cluster.MoveCoordinator("billing"); first == second {
			t.Fatalf("moved to node %d twice", first)
		}
		cluster.Seed(records("events", "a", "b", "c")...)
		cluster.WaitForCatchUp("billing", "events")
		if m.handled.Load() != 3 || m.lost.Load() != 0 {
			t.Fatalf("%d handled, %d partitions lost", m.handled.Load(), m.lost.Load())
		}
	})
}

func TestAFollowerThatCannotCopyHoldsUpWritesUntilItIsOutOfSync(t *testing.T) {
	for name, fault := range map[string]func(c *brokertest.Cluster, leader, follower int32) *brokertest.Fault{
		"held": func(c *brokertest.Cluster, _, follower int32) *brokertest.Fault { return c.HoldFollower(follower) },
		"cut off": func(c *brokertest.Cluster, leader, follower int32) *brokertest.Fault {
			return c.CutLink(leader, follower)
		},
		"full disk": func(c *brokertest.Cluster, _, follower int32) *brokertest.Fault { return c.FillDisk(follower) },
	} {
		t.Run(name, func(t *testing.T) {
			onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
				s, p := startService(t, cluster), cluster.Partition("orders", 0)
				s.send("a")
				f := fault(cluster, p.Leader, p.Replicas[1])
				if took, inSync := s.timeSend("b"), cluster.Partition("orders", 0).InSync; took < 30*time.Second || len(inSync) != 2 {
					t.Fatalf("the write took %v, and %v are in sync", took, inSync)
				}
				f.End()
				time.Sleep(5 * time.Second)
				if to := cluster.MoveLeader("orders", 0); to != p.Replicas[1] {
					t.Fatalf("the follower did not get back in sync: node %d leads", to)
				}
				holds(t, cluster, "a", "b")
			})
		})
	}
}

func TestAWriteWaitsAtACutAndIsStoredOnce(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		s := startService(t, cluster)
		s.send("a")
		cut := cluster.CutClients(cluster.Partition("orders", 0).Leader)
		cluster.Seed(records("orders", "seeded")...)
		time.AfterFunc(time.Minute, cut.End)
		if took := s.timeSend("b"); took < time.Minute {
			t.Fatalf("a write crossed the cut in %v", took)
		}
		holds(t, cluster, "a", "seeded", "b")
	})
}

func TestADelayHoldsUpEachReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		s := startService(t, cluster)
		s.send("a")
		slow := cluster.Delay(0, time.Second)
		during := s.timeSend("b")
		slow.End()
		if after := s.timeSend("c"); during != time.Second || after != 0 {
			t.Fatalf("a write took %v with the delay and %v without", during, after)
		}
	})
}

func TestRequestsFailAndResponsesDropAsOftenAsAsked(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		s := startService(t, cluster)
		dropped := cluster.DropResponses("Produce", 2)
		failed := cluster.FailRequests("Produce", protocol.ErrNotEnoughReplicas, 3)
		if offset := s.send("a"); offset != 0 || dropped.Hits() != 2 || failed.Hits() != 3 {
			t.Fatalf("offset %d after %d drops and %d errors", offset, dropped.Hits(), failed.Hits())
		}
		cluster.FailRequests("Produce", protocol.ErrTopicAuthorizationFailed, 1)
		if _, err := s.producer.Send(t.Context(), records("orders", "refused")[0]); !errors.Is(err, protocol.ErrTopicAuthorizationFailed) {
			t.Fatal(err)
		}
		fetches := cluster.FailRequests("Fetch", protocol.ErrNotLeaderOrFollower, 1)
		s.send("b")
		if holds(t, cluster, "a", "b"); fetches.Hits() != 0 {
			t.Fatal("a follower or Read hit a fault that is for clients")
		}
		s.consume("a", "b")
		fetches.Wait()
	})
}

func TestALeaderWithAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1}})
		s := startService(t, cluster)
		full := cluster.FillDisk(0)
		if _, err := s.producer.Send(t.Context(), records("orders", "a")[0]); !errors.Is(err, protocol.ErrKafkaStorageError) {
			t.Fatal(err)
		}
		full.End()
		s.send("b")
		holds(t, cluster, "b")
	})
}

func TestAHookThatWatchesLeavesWritesPipelined(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		s := startService(t, cluster)
		p, err := producer.New(s.client, producer.Config{Linger: -1})
		check(t, err)
		_, err = p.Send(t.Context(), records("orders", "first")[0])
		check(t, err)
		var writes atomic.Int32
		cluster.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == int16(kmsg.Produce) {
				writes.Add(1)
			}
		})
		held := cluster.HoldFollower(cluster.Partition("orders", 0).Replicas[1])
		for _, record := range records("orders", "a", "b", "c") {
			check(t, p.Enqueue(t.Context(), record, nil))
			time.Sleep(time.Second)
		}
		if writes.Load() != 3 {
			t.Errorf("the broker took %d of 3 writes while the first waited for a follower", writes.Load())
		}
		held.End()
		check(t, p.Close(t.Context()))
		holds(t, cluster, "first", "a", "b", "c")
	})
}

func TestPartitionsMoveInARebalanceAndAreLostOnExpiry(t *testing.T) {
	for name, membership := range map[string]group.Config{
		"cooperative": {}, "eager": {Assignors: []group.Assignor{group.Range()}}, "KIP-848": {Protocol: group.Consumer},
	} {
		t.Run(name, func(t *testing.T) {
			onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
				s := startService(t, cluster)
				a, b := s.join(membership), s.join(membership)
				cluster.WaitForGroup("billing", 2)
				before := a.revoked.Load() + b.revoked.Load()
				cluster.Rebalance("billing")
				members := cluster.Members("billing")
				if revoked := a.revoked.Load() + b.revoked.Load() - before; revoked < 2 || len(members) != 2 || len(members[0].Partitions) != 3 {
					t.Fatalf("%d partitions were revoked, and the members are %v", revoked, members)
				}

				time.Sleep(10 * time.Second) // for both to take up what they were assigned
				cluster.ExpireMember("billing", members[0].ID)
				cluster.WaitForGroup("billing", 2)
				if lost := a.lost.Load() + b.lost.Load(); lost != 3 {
					t.Fatalf("%d partitions were lost", lost)
				}
				cluster.Seed(records("events", "0", "1", "2", "3", "4", "5")...)
				cluster.WaitForCatchUp("billing", "events")
				if got := fmt.Sprint(cluster.Committed("billing")); got != "map[events-0:1 events-1:1 events-2:1 events-3:1 events-4:1 events-5:1]" {
					t.Fatal(got)
				}
			})
		})
	}
}

func TestFailingMetadataOnANodeThatIsEndingClosesTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		s := startService(t, cluster)
		s.send("a")
		var failed atomic.Bool
		remove := cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
				<-call.Context().Done()
				call.Fail(protocol.ErrLeaderNotAvailable)
				failed.Store(true)
			}
		})
		go func() { _, _ = s.client.Refresh(t.Context()) }()
		time.Sleep(time.Second)
		cluster.CrashNode(0)
		if remove(); !failed.Load() {
			t.Fatal("the hook did not get to its end")
		}
	})
}

func TestReadsAndWaitsSeeOnlyCommittedTransactions(t *testing.T) {
	onTrio(t, func(t *testing.T, cluster *brokertest.Cluster) {
		s := startService(t, cluster)
		p, err := producer.NewTransactional(t.Context(), s.client, "till", producer.Config{})
		check(t, err)
		defer p.Close(t.Context())
		begin := func(value string) *producer.Tx {
			tx, err := p.Begin(t.Context())
			check(t, err)
			_, err = tx.Send(t.Context(), records("orders", value)[0])
			check(t, err)
			return tx
		}
		check(t, begin("aborted").Abort(t.Context()))
		check(t, begin("committed").Commit(t.Context()))
		open := begin("open")
		cluster.Seed(records("orders", "behind")...)
		holds(t, cluster, "committed")
		s.consume("committed")

		if first, second := cluster.MoveTransactionCoordinator("till"), cluster.MoveTransactionCoordinator("till"); first == second {
			t.Fatalf("moved to node %d twice", first)
		}
		began := time.Now()
		var late sync.WaitGroup
		defer late.Wait()
		late.Go(func() {
			time.Sleep(10 * time.Second)
			check(t, open.Commit(t.Context()))
			s.consume("open", "behind")
		})
		if cluster.WaitForCatchUp("billing", "orders"); time.Since(began) < 10*time.Second {
			t.Fatal("the group counted as caught up behind an open transaction")
		}
		holds(t, cluster, "committed", "open", "behind")
	})
}
