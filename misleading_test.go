package ottla_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// editMetadata has edit change each description of a topic that a chosen node gives.
func editMetadata(cluster *brokertest.Cluster, chosen func(node int32) bool, edit func(*kmsg.MetadataResponse, *kmsg.MetadataResponseTopic)) (remove func()) {
	return cluster.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(*kmsg.MetadataRequest); ok && len(req.Topics) > 0 && chosen(call.Node) {
			resp := call.Serve().(*kmsg.MetadataResponse)
			edit(resp, &resp.Topics[0])
		}
	})
}

func TestOneMisleadingAnswerIsOutlived(t *testing.T) {
	for name, lie := range map[string]func(*kmsg.MetadataResponse, *kmsg.MetadataResponseTopic){
		"too high an epoch": func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			topic.Partitions[0].LeaderEpoch += 3
		},
		"and another leader": func(resp *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			p := &topic.Partitions[0]
			p.Leader, p.LeaderEpoch = (p.Leader+1)%int32(len(resp.Brokers)), p.LeaderEpoch+3
		},
		"and no leader": func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			topic.Partitions[0].Leader, topic.Partitions[0].LeaderEpoch = -1, 9
		},
		"and a node that does not exist": func(resp *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: 99, Host: "nowhere.test", Port: 1})
			topic.Partitions[0].Leader, topic.Partitions[0].LeaderEpoch = 99, 9
		},
	} {
		for _, nodes := range []int{1, 2, 5} {
			for _, call := range []string{"Send", "Poll"} {
				withCluster(t, brokertest.Config{Nodes: nodes}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
					cluster.Seed(ottla.Record{Topic: "t"})
					var told atomic.Bool
					editMetadata(cluster, func(int32) bool { return !told.Swap(true) }, lie)
					ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
					defer cancel()
					if err := testcluster.Uses()[call](ctx, connect(t, cfg), "t"); err != nil {
						t.Errorf("%s, on %d nodes: %s: %v", name, nodes, call, err)
					}
				})
			}
		}
	}
}

func TestAMisleadingHintIsOutlived(t *testing.T) {
	withCluster(t, brokertest.Config{Nodes: 3}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		cluster.Seed(ottla.Record{Topic: "t"})
		var told atomic.Bool
		cluster.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.ReplicaState.ID < 0 && !told.Swap(true) {
				p := &call.Serve().(*kmsg.FetchResponse).Topics[0].Partitions[0]
				p.ErrorCode, p.RecordBatches = int16(protocol.ErrNotLeaderOrFollower), []byte{}
				p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = (call.Node+1)%3, 9
			}
		})
		began, s := time.Now(), startService(t, cfg, group.Classic)
		s.awaitHandled(t, 20*time.Second, 1)
		if time.Since(began) < 10*time.Second {
			t.Error("the hint was never believed")
		}
		must(0, s.stop())
	})
}

func TestPartitionsThatNeverExistedAreForgotten(t *testing.T) {
	withCluster(t, brokertest.Config{Nodes: 3}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		var told atomic.Bool
		editMetadata(cluster, func(int32) bool { return !told.Swap(true) }, func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			topic.Partitions = append(topic.Partitions, topic.Partitions[0])
			topic.Partitions[1].Partition = 1
		})
		client := connect(t, cfg)
		p := must(producer.New(client, producer.Config{Partitioner: producer.RoundRobin()}))
		for range 2 {
			must(0, p.Enqueue(t.Context(), ottla.Record{Topic: "t"}, func(producer.Receipt, error) {}))
		}
		within(t, time.Second, "the misleading answer", func() bool { return client.Cluster().PartitionCount("t") == 2 })
		within(t, 20*time.Second, "forgetting it", func() bool { return client.Cluster().PartitionCount("t") == 1 })
		for range 2 {
			must(p.Send(t.Context(), ottla.Record{Topic: "t"}))
		}
	})
}

func TestOneNodeThatLagsIsNeverBelieved(t *testing.T) {
	withCluster(t, brokertest.Config{Nodes: 3}, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
		stale := cluster.Partition("t", 0)
		cluster.MoveLeader("t", 0)
		// The client reaches only the node that lags, by its own address and by a seed's.
		var cutOff atomic.Bool
		routes := map[string]string{"seed.test:1": cluster.Addrs()[0], cluster.Addrs()[1]: closed, cluster.Addrs()[2]: closed}
		cfg.Brokers, cfg.Dial = []string{"seed.test:1"}, detour(cfg.Dial, routes)
		editMetadata(cluster, func(int32) bool { return cutOff.Load() }, func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			topic.Partitions[0].Leader, topic.Partitions[0].LeaderEpoch = stale.Leader, stale.LeaderEpoch
		})
		client := connect(t, cfg)
		_, want, _ := must(client.Refresh(t.Context(), "t")).Leader(metadata.TopicPartition{Topic: "t"})
		cutOff.Store(true)
		for began := time.Now(); time.Since(began) < time.Minute; {
			if _, epoch, _ := must(client.Refresh(t.Context(), "t")).Leader(metadata.TopicPartition{Topic: "t"}); epoch != want || want == stale.LeaderEpoch {
				t.Fatalf("the epoch went from %d to %d", want, epoch)
			}
		}
	})
}

func TestBehaviourACommitWithTooHighAnEpochIsReadFrom(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	topic, name, client := cluster.Topic(t, 1), cluster.Group(t), connect(t, cluster.Config())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p := must(producer.New(client, producer.Config{}))
	for range 2 {
		must(p.Send(ctx, ottla.Record{Topic: topic}))
	}
	poll := func(then func(*consumer.Consumer)) (first int64) {
		c := must(consumer.New(client, consumer.Config{Group: name, Topics: []string{topic}}))
		for m := range must(c.Poll(ctx)).All() {
			first = m.Offset
			break
		}
		then(c)
		must(0, c.Close(ctx))
		return first
	}
	poll(func(c *consumer.Consumer) {
		must(0, c.CommitOffsets(ctx, map[metadata.TopicPartition]ottla.Offset{{Topic: topic}: {Offset: 1, LeaderEpoch: 99, HasEpoch: true}}))
	})
	if first := poll(func(*consumer.Consumer) {}); first != 1 {
		t.Errorf("it began at offset %d", first)
	}
}
