package ottla_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, cfg ottla.Config) *ottla.Client {
	t.Helper()
	client, err := ottla.Connect(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %v does not contain %q", err, part)
		}
	}
}

func onMetadata(cluster *standin.Cluster, hook func(*kmsg.MetadataRequest, *brokertest.Call)) (remove func()) {
	return cluster.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(*kmsg.MetadataRequest); ok {
			hook(req, call)
		}
	})
}

func TestBehaviourTheSnapshotDescribesTheCluster(t *testing.T) {
	cluster := testcluster.Start(t)
	topic, unused, missing := cluster.Topic(t, 3), cluster.Topic(t, 1), cluster.Name(t)
	cfg := cluster.Config()
	cfg.Brokers = []string{" PLAINTEXT://" + strings.Join(cfg.Brokers, " , ") + ","}
	client := connect(t, cfg)
	before := client.Cluster()
	if _, ok := before.Controller(); !ok || before.ID() == "" || !slices.Contains(cluster.Addrs(), before.Nodes()[0].Addr()) {
		t.Errorf("cluster %q has nodes %v", before.ID(), before.Nodes())
	}
	for range 2 { // asking does not create it
		_, err := client.Refresh(t.Context(), topic, missing)
		if wantText(t, err, missing); !errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
			t.Errorf("got %v", err)
		}
	}
	after := client.Cluster()
	id, _ := after.TopicID(topic)
	if name, _ := after.TopicName(id); name != topic && cluster.Has(t, testcluster.TopicIDs) || after.PartitionCount(unused) != 0 || len(before.Topics()) != 0 {
		t.Errorf("the snapshots hold %v and then %v, where id %s is %q", before.Topics(), after.Topics(), id, name)
	}
	available := after.AvailablePartitions(topic)
	if len(available) != 3 || available[2].LeaderEpoch < 0 || !slices.Contains(available[2].InSync, available[2].Leader) {
		t.Errorf("the available partitions are %+v", available)
	}
}

func TestBehaviourANewTopicIsListedAtOnceWithLeaders(t *testing.T) {
	cluster := testcluster.Start(t)
	name := cluster.Topic(t, 3, "max.message.bytes=4096")
	if other := cluster.Name(t); other == name {
		t.Fatalf("the name %s came twice", name)
	}

	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	partitions := cluster.Do(t, req).(*kmsg.MetadataResponse).Topics[0].Partitions
	if len(partitions) != 3 {
		t.Fatalf("%s has %d partitions, want 3", name, len(partitions))
	}
	for _, p := range partitions {
		if p.Leader < 0 {
			t.Errorf("partition %d has no leader", p.Partition)
		}
	}
}

func TestBehaviourExpiryFindsNewPartitions(t *testing.T) {
	cluster := testcluster.Start(t)
	topic, cfg := cluster.Topic(t, 1), cluster.Config()
	cfg.Metadata = metadata.Config{RefreshBackoff: time.Millisecond, Expiry: 20 * time.Millisecond}
	client := connect(t, cfg)
	must(client.Refresh(t.Context(), topic))
	// Kafka's controller drops a request whose timeout is 0.
	grow := &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 4}}}
	if err := protocol.ErrorFor(cluster.Do(t, grow).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for snapshot := range client.Watch(ctx) {
		if snapshot.PartitionCount(topic) == 4 {
			return
		}
	}
	t.Error("the new partitions were never seen")
}

func TestOnlyTopicsInUseAreAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topics := map[string]int{}
		for n := range 5000 {
			topics[fmt.Sprint("t", n)] = 1
		}
		cluster := standin.Start(t, 1, topics)
		var requests atomic.Int32
		onMetadata(cluster, func(req *kmsg.MetadataRequest, _ *brokertest.Call) {
			if requests.Add(1); req.Topics == nil || len(req.Topics) > 1 {
				t.Errorf("a request asks for %+v", req.Topics)
			}
		})
		cfg := cluster.Config()
		cfg.Metadata.Expiry = time.Second
		client := connect(t, cfg)
		must(must(producer.New(client, producer.Config{})).Send(t.Context(), ottla.Record{Topic: "t7"}))
		time.Sleep(3500 * time.Millisecond)
		if got := client.Cluster().Topics(); !slices.Equal(got, []string{"t7"}) || requests.Load() != 5 {
			t.Errorf("after %d requests the snapshot holds %v", requests.Load(), got)
		}
	})
}

func TestDeadSeedsCostLittleAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, nil)
		cfg := cluster.Config()
		cfg.Brokers = []string{"down.test:1", "silent.test:1", "works.test:1"}
		cluster.Set("down.test:1", standin.Down)
		cluster.Set("silent.test:1", standin.Silent)
		start := time.Now()
		client := connect(t, cfg)
		connected := time.Since(start)
		cluster.Restart()
		must(client.Refresh(t.Context()))
		must(must(producer.New(client, producer.Config{})).Send(t.Context(), ottla.Record{Topic: "t"}))
		if dials := cluster.Dials("down.test:1") + cluster.Dials("silent.test:1"); connected > 300*time.Millisecond || dials != 2 {
			t.Errorf("Connect took %v, and the dead seeds were dialled %d times", connected, dials)
		}
	})
}

func TestConnectSaysWhyEachAddressFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, nil)
		cluster.Set("down.test:1", standin.Down)
		cluster.Set("silent.test:1", standin.Silent)
		cfg := cluster.Config()
		cfg.Brokers = []string{"down.test:1"}
		start := time.Now()
		_, err := ottla.Connect(t.Context(), cfg)
		if wantText(t, err, "down.test:1", "refused"); time.Since(start) > time.Second {
			t.Errorf("a refusal took %v", time.Since(start))
		}

		cfg.Brokers = []string{"down.test:1", "silent.test:1"}
		_, err = ottla.Connect(t.Context(), cfg)
		wantText(t, err, "down.test:1", "refused", "silent.test:1: no answer within 10s")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = ottla.Connect(ctx, cfg)
		if wantText(t, err, "down.test:1", "refused", "silent.test:1: no answer"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestNewDoesNoIOAndWaitsForTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, nil)
		cluster.Set(standin.Addr(0), standin.Down)
		client := must(ottla.New(cluster.Config()))
		defer client.Close()
		p := must(producer.New(client, producer.Config{}))
		if time.Sleep(time.Hour); cluster.Dials(standin.Addr(0)) != 0 {
			t.Error("it dialled before any use")
		}
		time.AfterFunc(time.Minute, func() {
			wantText(t, client.MetadataStatus().LastErr, standin.Addr(0), "refused")
			cluster.Set(standin.Addr(0), standin.Up)
		})
		must(p.Send(t.Context(), ottla.Record{Topic: "t"}))
	})
}

func TestTheSeedsAreTriedAgainWhenNoKnownNodeAnswers(t *testing.T) {
	for name, state := range map[string]standin.State{"down": standin.Down, "silent": standin.Silent} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := standin.Start(t, 1, nil)
				cfg := cluster.Config()
				cfg.Brokers = []string{"seed.test:1"}
				client := connect(t, cfg)
				cluster.Restart() // so that it moves from the seed to the node
				p := must(producer.New(client, producer.Config{}))
				must(p.Send(t.Context(), ottla.Record{Topic: "t"}))

				cluster.Set(standin.Addr(0), state)
				cluster.Advertise(0, "moved.test")
				must(p.Send(t.Context(), ottla.Record{Topic: "t"}))
				if cluster.Dials("seed.test:1") != 2 || cluster.Dials("moved.test:9092") != 1 {
					t.Errorf("the seed was dialled %d times and the new address %d", cluster.Dials("seed.test:1"), cluster.Dials("moved.test:9092"))
				}
			})
		})
	}
}

func TestABrokerCanSendTheClientBackToItsSeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 3, nil)
		cfg := cluster.Config()
		cfg.Brokers = []string{"seed.test:1"}
		client := connect(t, cfg)
		var told atomic.Bool
		onMetadata(cluster, func(_ *kmsg.MetadataRequest, call *brokertest.Call) {
			if !told.Swap(true) {
				call.Fail(protocol.ErrRebootstrapRequired)
			}
		})
		if must(client.Refresh(t.Context())); cluster.Dials("seed.test:1") != 2 {
			t.Errorf("the seed was dialled %d times", cluster.Dials("seed.test:1"))
		}
	})
}

func TestARefreshThatLosesItsNodeAsksAnotherAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 2, nil)
		client := connect(t, cluster.Config())
		var dropped atomic.Bool
		onMetadata(cluster, func(_ *kmsg.MetadataRequest, call *brokertest.Call) {
			if !dropped.Swap(true) {
				call.Drop()
			}
		})
		start := time.Now()
		if must(client.Refresh(t.Context())); time.Since(start) != 0 || cluster.Dials(standin.Addr(1)) != 1 {
			t.Errorf("it took %v, and the other node was dialled %d times", time.Since(start), cluster.Dials(standin.Addr(1)))
		}
	})
}

func TestCallsSucceedAfterTheBrokerClosesIdleConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		client := connect(t, cluster.ClientConfig())
		p := must(producer.New(client, producer.Config{}))
		c := must(consumer.New(client, consumer.Config{Group: "g", Topics: []string{"t"}}))
		for want := range int64(3) {
			receipt := must(p.Send(t.Context(), ottla.Record{Topic: "t"}))
			batch := must(c.Poll(t.Context()))
			if got := slices.Collect(batch.All()); receipt.Offset != want || len(got) != 1 || got[0].Offset != want {
				t.Errorf("sent at %d and got %+v, want offset %d", receipt.Offset, got, want)
			}
			cluster.Restart()
			synctest.Wait()
			if err := c.Commit(t.Context(), batch); err != nil {
				t.Error(err)
			}
			must((*core.Client)(client).DoAny(t.Context(), kmsg.NewPtrListGroupsRequest()))
			cluster.Restart()
		}
	})
}

func TestManyCallersShareARequestAndItsFatalError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": 1})
		client := connect(t, cluster.Config())
		var requests atomic.Int32
		var swapped atomic.Bool
		onMetadata(cluster, func(_ *kmsg.MetadataRequest, call *brokertest.Call) {
			requests.Add(1)
			if time.Sleep(time.Second); swapped.Load() {
				call.Serve().(*kmsg.MetadataResponse).ClusterID = kmsg.StringPtr("another")
			}
		})
		refreshAll := func(want error) {
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() {
					if _, err := client.Refresh(t.Context(), "t"); !errors.Is(err, want) {
						t.Errorf("got %v, want %v", err, want)
					}
				})
			}
			callers.Wait()
		}
		// Those who come after the first request has left share the second.
		if refreshAll(nil); requests.Load() > 2 {
			t.Errorf("a hundred callers caused %d requests", requests.Load())
		}
		id := client.Cluster().ID()
		swapped.Store(true)
		if refreshAll(metadata.ErrClusterChanged); client.Cluster().ID() != id {
			t.Errorf("the cluster id became %q", client.Cluster().ID())
		}
	})
}

func TestASlowWatcherHoldsNobodyUpAndSeesTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 3, map[string]int{"t": 1})
		client := must(ottla.New(cluster.Config()))
		seen := make(chan string, 10)
		go func() {
			defer close(seen)
			for snapshot := range client.Watch(t.Context()) {
				p, _ := snapshot.Partition("t", 0)
				seen <- fmt.Sprint(snapshot.ID() != "", p.Leader)
				time.Sleep(time.Minute)
			}
		}()
		synctest.Wait()
		start := time.Now()
		for leader := range int32(3) {
			cluster.Elect(func(int32) int32 { return leader })
			must(client.Refresh(t.Context(), "t"))
		}
		took := time.Since(start)
		time.Sleep(2 * time.Minute)
		_ = client.Close()
		var got []string
		for s := range seen {
			got = append(got, s)
		}
		if !slices.Equal(got, []string{"true -1", "true 2"}) || took > time.Second {
			t.Errorf("the refreshes took %v and the watcher saw %q", took, got)
		}
		if _, err := client.Refresh(t.Context()); !errors.Is(err, ottla.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	one := []string{"a.test:1"}
	for want, cfg := range map[string]ottla.Config{
		"Brokers (bootstrap.servers) is empty": {Brokers: []string{" "}},
		`"a.test" is not`:                      {Brokers: []string{"a.test"}},
		`"a.test:99999"`:                       {Brokers: []string{"a.test:99999"}},
		`"SSL://"`:                             {Brokers: []string{"SSL://a.test:1"}},
		"ClientID":                             {Brokers: one, ClientID: strings.Repeat("x", 40_000)},
		"RequestTimeout":                       {Brokers: one, RequestTimeout: -1},
		"Expiry":                               {Brokers: one, Metadata: metadata.Config{Expiry: -1}},
	} {
		_, err := ottla.New(cfg)
		wantText(t, err, want)
	}
}
