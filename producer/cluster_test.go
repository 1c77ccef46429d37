package producer_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// onRealNodes is inBubble with nodes that replicate and elect, in place of stand-ins.
func onRealNodes(t *testing.T, cluster brokertest.Config, cfg producer.Config, test func(*testing.T, *brokertest.Cluster, *ottla.Client, *producer.Producer)) {
	synctest.Test(t, func(t *testing.T) {
		cluster.InMemory = true
		nodes := brokertest.Start(t, cluster)
		clientCfg := nodes.ClientConfig()
		clientCfg.Logger = slog.New(slog.DiscardHandler)
		client := connect(t, clientCfg)
		p := newProducer(t, client, cfg)
		_, err := p.SendTo(t.Context(), 0, numbered(0))
		must(t, err)
		test(t, nodes, client, p)
	})
}

func isProduce(call *brokertest.Call) bool { return call.Request.Key() == int16(kmsg.Produce) }

func TestOrderSurvivesARealChangeOfLeader(t *testing.T) {
	cluster := brokertest.Config{Nodes: 3, Topics: map[string]int{"t": 1}}
	onRealNodes(t, cluster, producer.Config{}, func(t *testing.T, nodes *brokertest.Cluster, client *ottla.Client, p *producer.Producer) {
		leader, release := nodes.Partition("t", 0).Leader, make(chan struct{})
		var refused atomic.Bool
		nodes.Intercept(func(call *brokertest.Call) {
			if isProduce(call) && !refused.Swap(true) {
				<-release
				call.Fail(protocol.ErrNotLeaderOrFollower)
			}
		})
		var got outcomes
		for n := 1; n < 100; n++ {
			must(t, p.Enqueue(t.Context(), numbered(n), got.note))
			if time.Sleep(6 * time.Millisecond); n == 20 {
				close(release)
				synctest.Wait()
				nodes.StopNode(leader)
			}
		}
		must(t, p.Flush(t.Context()))
		got.wantOffsetsFrom(t, 1, 99)
		if log := numbersIn(readLog(t, client, "t", 0)); !slices.Equal(log, upTo(100)) || nodes.Partition("t", 0).Leader == leader {
			t.Errorf("node %d leads, and holds %v", nodes.Partition("t", 0).Leader, log)
		}
	})
}

// A consumer can read a batch in the moment between its replication and its answer.
func TestARecordWhoseTopicIsDeletedAfterItsAppendMayBeWritten(t *testing.T) {
	cluster := brokertest.Config{Nodes: 3, Topics: map[string]int{"t": 1}}
	onRealNodes(t, cluster, producer.Config{DeliveryTimeout: 5 * time.Second}, func(t *testing.T, nodes *brokertest.Cluster, client *ottla.Client, p *producer.Producer) {
		nodes.HoldFollower((nodes.Partition("t", 0).Leader + 1) % 3).Optional()
		time.Sleep(time.Second) // The follower's last fetch ends.
		must(t, p.Enqueue(t.Context(), numbered(1), nil))
		time.Sleep(time.Second)
		operator := admin.New(client)
		defer operator.Close()
		must(t, operator.DeleteTopics(t.Context(), "t"))
		wantError(t, p.Flush(t.Context()), producer.ErrMaybeWritten)
	})
}

func TestARealNodeThatStopsAnsweringHoldsUpOnlyItsOwnRecords(t *testing.T) {
	cluster := brokertest.Config{Nodes: 3, Topics: map[string]int{"t": 3}}
	cfg := producer.Config{BufferBytes: smallBuffer, DeliveryTimeout: 20 * time.Second}
	onRealNodes(t, cluster, cfg, func(t *testing.T, nodes *brokertest.Cluster, _ *ottla.Client, p *producer.Producer) {
		silent := nodes.Partition("t", 1).Leader
		nodes.Intercept(func(call *brokertest.Call) {
			if isProduce(call) && call.Node == silent {
				stall(call)
			}
		})
		var stuck outcomes
		taken, err := fill(t, func(ctx context.Context) error { return p.EnqueueTo(ctx, 1, sized("t", 100), stuck.note) })
		wantError(t, err, producer.ErrBufferFull)
		healthy := within(t, time.Second)
		for n := range 200 {
			_, err := p.SendTo(healthy, int32(n%2*2), sized("t", 1000))
			must(t, err)
		}
		if must(t, p.Flush(within(t, 20*time.Second))); len(stuck.errs) != taken || p.Status().BufferedBytes != 0 {
			t.Fatalf("%d of %d stuck records have an answer, and the status is %+v", len(stuck.errs), taken, p.Status())
		}
		wantError(t, stuck.errs[0], producer.ErrDeliveryTimeout, producer.ErrMaybeWritten)
	})
}

func TestMetadataRequestsBackOffWhileARealNodeIsAway(t *testing.T) {
	const partitions = 2000
	cluster := brokertest.Config{Nodes: 2, Topics: map[string]int{"t": partitions}, Settings: map[string]string{"default.replication.factor": "1"}}
	onRealNodes(t, cluster, producer.Config{}, func(t *testing.T, nodes *brokertest.Cluster, client *ottla.Client, p *producer.Producer) {
		var requests atomic.Int32
		nodes.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == int16(kmsg.Metadata) {
				requests.Add(1)
			}
		})
		nodes.StopNode(1)
		for n := range partitions {
			must(t, p.EnqueueTo(t.Context(), int32(n), numbered(n), nil))
			time.Sleep(5 * time.Second / partitions)
		}
		if available := len(client.Cluster().AvailablePartitions("t")); available != partitions/2 || requests.Load() > 16 {
			t.Errorf("%d partitions have a leader, after %d requests in five seconds", available, requests.Load())
		}
		nodes.StartNode(1)
		must(t, p.Flush(within(t, 2*time.Second)))
	})
}
