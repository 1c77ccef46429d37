package broker_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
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

// reading is one of our consumers in Run, and what it has met.
type reading struct {
	*consumer.Consumer
	stop func()

	mu       sync.Mutex
	messages []consumer.Message
	resets   []consumer.Reset
	lost     int
}

func (c trio) read(config consumer.Config) *reading {
	r := &reading{}
	note := func(change func()) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		change()
		return nil
	}
	config.Topics, config.Standalone = []string{"orders"}, config.Group == ""
	config.Hooks.Reset = func(_ context.Context, reset consumer.Reset) error {
		return note(func() { r.resets = append(r.resets, reset) })
	}
	config.Hooks.Lost = func(context.Context, []metadata.TopicPartition) error { return note(func() { r.lost++ }) }
	var err error
	r.Consumer, err = consumer.New(c.client(), config)
	check(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() {
		ended <- r.Run(ctx, func(_ context.Context, m consumer.Message) error {
			return note(func() { r.messages = append(r.messages, m) })
		})
	}()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(<-ended, r.Close(context.Background())); err != nil {
			c.t.Errorf("the consumer ended with %v", err)
		}
	})
	c.t.Cleanup(r.stop)
	return r
}

func (r *reading) values() (values []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.messages {
		values = append(values, string(m.Value))
	}
	return values
}

// settling is ample time for clients to find their way after a fault.
const settling = 10 * time.Second

func TestAnUncleanElectionLosesTheTailAndOurConsumerSaysSo(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.place("orders", []int32{0, 1}, "unclean.leader.election.enable=true", "min.insync.replicas=1")
		kept, lost, fresh := numberedValues("kept", 80), numberedValues("lost", 20), numberedValues("new", 40)
		running, committing := c.read(consumer.Config{}), c.read(consumer.Config{Group: "billing"})
		w.produce("orders", batchOf(kept...))
		time.Sleep(settling)
		c.StopNode(1)
		w.produce("orders", batchOf(lost...))
		time.Sleep(settling)
		committing.stop()
		equal(t, "what the group has read", committing.values(), slices.Concat(kept, lost))

		c.CrashNode(0)
		c.StartNode(1)
		equal(t, "the offset of the next write", c.leader().produce("orders", batchOf(fresh...)), 80)
		resumed := c.read(consumer.Config{Group: "billing"})
		time.Sleep(settling)
		for r, want := range map[*reading][]string{running: slices.Concat(kept, lost, fresh), resumed: fresh} {
			r.stop()
			equal(t, "values", r.values(), want)
			if len(r.resets) != 1 || r.resets[0].From != 100 || r.resets[0].To != 80 || !errors.Is(r.resets[0].Cause, consumer.ErrTruncated) {
				t.Errorf("the consumer reported %v", r.resets)
			}
		}

		c.StartNode(0)
		c.hasISR(0, 1)
		data, _ := c.bytesOn(0)
		values, _ := decode(t, data)
		equal(t, "what the old leader holds now", values, slices.Concat(kept, fresh))
	})
}

func TestOurConsumerReadsFromItsRack(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.produce("orders", batchOf("a"))
		var last atomic.Int32
		c.Intercept(func(call *brokertest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.Rack != "" {
				last.Store(call.Node)
			}
		})
		r := c.read(consumer.Config{Rack: "rack-2"})
		time.Sleep(settling)
		equal(t, "the node that it reads from", last.Load(), 2)
		c.CrashNode(2)
		w.produce("orders", batchOf("b"))
		time.Sleep(settling)
		equal(t, "values", r.values(), []string{"a", "b"})
	}, rackAware)
}

func (c trio) coordinatorOf(group string) int32 {
	c.t.Helper()
	return do[*kmsg.FindCoordinatorResponse](c.leader(), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group}).NodeID
}

func onBothProtocols(t *testing.T, test func(*testing.T, trio, consumer.Config)) {
	t.Parallel()
	for name, protocol := range map[string]group.Protocol{"classic": group.Classic, "consumer": group.Consumer} {
		t.Run(name, func(t *testing.T) {
			onTrio(t, func(t *testing.T, c trio) {
				test(t, c, consumer.Config{Group: "billing", CommitInterval: time.Second, Membership: group.Config{Protocol: protocol}})
			})
		})
	}
}

func TestAGroupMovesWithItsPartitionOfTheOffsetsTopic(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, c trio, config consumer.Config) {
		c.orders()
		r, values := c.read(config), numberedValues("v", 6)
		for i, value := range values {
			c.leader().produce("orders", batchOf(value))
			time.Sleep(settling)
			old, down, up := c.coordinatorOf("billing"), c.crash, c.StartNode
			switch i % 3 {
			case 1:
				down = c.StopNode
			case 2:
				down, up = c.Isolate, c.Heal
			}
			down(old)
			if now := c.coordinatorOf("billing"); now == old || now < 0 {
				t.Fatalf("the coordinator went from node %d to %d", old, now)
			}
			orders := metadata.TopicPartition{Topic: "orders"}
			committed, err := r.Committed(t.Context(), orders)
			check(t, err)
			equal(t, "the offset at the new coordinator", committed[orders].Offset, int64(i+1))
			up(old)
			time.Sleep(settling)
		}
		r.stop()
		equal(t, "values", r.values(), values)
		equal(t, "times that the member lost its partitions", r.lost, 0)
	})
}

func TestACommitIsAcknowledgedOnlyOnceItIsReplicated(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		c.orders()
		old := c.coordinatorOf("billing")
		commit := func(w *rawClient, offset int64) int16 {
			return do[*kmsg.OffsetCommitResponse](w, &kmsg.OffsetCommitRequest{Version: 8, Group: "billing", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
				{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
			}}).Topics[0].Partitions[0].ErrorCode
		}
		time.Sleep(moment)
		hasCode(t, "a commit", commit(c.to(old), 1), 0)
		hasCode(t, "a commit to another node", commit(c.to((old+1)%3), 2), protocol.ErrNotCoordinator)
		resume := c.stall(0, 1, 2)
		hasCode(t, "a commit that no follower has", commit(c.to(old), 3), protocol.ErrCoordinatorNotAvailable)
		c.CrashNode(old)
		resume()
		fetched := do[*kmsg.OffsetFetchResponse](c.to(c.coordinatorOf("billing")), &kmsg.OffsetFetchRequest{Version: 7, Group: "billing"})
		equal(t, "the offset at the new coordinator", fetched.Topics[0].Partitions[0].Offset, 1)
	})
}

func (c trio) producer(config producer.Config) *producer.Producer {
	p, err := producer.New(c.client(), config)
	check(c.t, err)
	c.t.Cleanup(func() { _ = p.Close(context.Background()) })
	return p
}

func TestAGroupResumesEveryPartitionAfterAllNodesRestart(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, c trio, config consumer.Config) {
		c.to(0).create("orders", 6)
		p, first, second := c.producer(producer.Config{}), c.read(config), c.read(config)
		time.Sleep(2 * settling)
		var want []string
		for round := range 3 {
			for partition := range int32(6) {
				want = append(want, fmt.Sprint(round, "-", partition))
				_, err := p.SendTo(t.Context(), partition, ottla.Record{Topic: "orders", Value: []byte(want[len(want)-1])})
				check(t, err)
			}
			time.Sleep(settling)
			equal(t, "values", slices.Sorted(slices.Values(slices.Concat(first.values(), second.values()))), want)
			for node := range int32(3) {
				[]func(int32){c.StopNode, c.crash}[round%2](node)
			}
			for node := range int32(3) { // errors about leaders and coordinators last until the last is back
				time.Sleep(3 * time.Second)
				c.StartNode(node)
			}
		}
	})
}

// written is what a producer was told of each value.
type written struct {
	mu       sync.Mutex
	receipts map[string]producer.Receipt
	failed   map[string]bool // certainly not written
}

func (w *written) note(value string, receipt producer.Receipt, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.receipts[value] = receipt
	} else if errors.Is(err, producer.ErrNotWritten) {
		w.failed[value] = true
	}
}

func TestNoAcknowledgedRecordIsLostWhileLeadersAreKilledAndCutOff(t *testing.T) {
	t.Parallel()
	for seed := range *faultSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onTrio(t, func(t *testing.T, c trio) {
				c.to(0).create("orders", 3, "segment.bytes=5000")
				readers := []*reading{c.read(consumer.Config{}), c.read(consumer.Config{Rack: "rack-1"})}
				p := c.producer(producer.Config{DeliveryTimeout: 3 * time.Second})
				history := &written{receipts: map[string]producer.Receipt{}, failed: map[string]bool{}}
				var faults sync.WaitGroup
				var over atomic.Bool
				faults.Go(func() { c.misbehave(rand.New(rand.NewPCG(seed, 0))); over.Store(true) })
				for i := 0; !over.Load(); i++ {
					value := fmt.Sprint(i)
					check(t, p.EnqueueTo(t.Context(), int32(i%3), ottla.Record{Topic: "orders", Value: []byte(value)},
						func(receipt producer.Receipt, err error) { history.note(value, receipt, err) }))
					time.Sleep(time.Duration(i%7) * 20 * time.Millisecond)
				}
				faults.Wait()
				check(t, p.Close(t.Context()))
				readers = append(readers, c.read(consumer.Config{}))
				time.Sleep(2 * maxLag)
				for _, r := range readers {
					r.stop()
					history.check(t, r)
					equal(t, "what two readers saw", r.byPlace(), readers[0].byPlace())
				}
				c.agree()
			}, rackAware, "replica.lag.time.max.ms=2000", "replica.fetch.wait.max.ms=500")
		})
	}
}

var faultSeeds = flag.Uint64("fault-seeds", 3, "runs of the test that kills leaders and cuts them off")

// misbehave takes leaders away, each with some records that its followers have not fetched.
func (c trio) misbehave(random *rand.Rand) {
	var slow atomic.Bool
	defer c.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(*kmsg.FetchRequest); ok && req.ReplicaState.ID >= 0 && slow.Load() {
			call.Serve()
			time.Sleep(time.Duration(1+req.ReplicaState.ID) * 150 * time.Millisecond)
		}
	})()
	pause := func(limit time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(limit)))) }
	for range 8 {
		time.Sleep(time.Second)
		slow.Store(true)
		pause(time.Second)
		victim, down, up := max(c.Partition("orders", random.Int32N(3)).Leader, 0), c.crash, c.StartNode
		if random.IntN(2) == 0 {
			down, up = c.Isolate, c.Heal
		}
		down(victim)
		slow.Store(false)
		if pause(2 * time.Second); random.IntN(3) == 0 { // too few are left, and writes fail
			c.CrashNode((victim + 1) % 3)
			pause(5 * time.Second)
			c.StartNode((victim + 1) % 3)
		}
		up(victim)
	}
}

func (r *reading) byPlace() map[producer.Receipt]string {
	places := map[producer.Receipt]string{}
	for _, m := range r.messages {
		places[producer.Receipt{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset}] = string(m.Value)
	}
	return places
}

func (w *written) check(t *testing.T, r *reading) {
	t.Helper()
	places, seen := r.byPlace(), map[string]bool{}
	if len(w.receipts) < 50 || len(r.resets) > 0 {
		t.Errorf("%d writes were acknowledged, and the consumer reported %v", len(w.receipts), r.resets)
	}
	for _, value := range r.values() {
		if seen[value] || w.failed[value] {
			t.Errorf("read %s again (%t) or after it had certainly failed (%t)", value, seen[value], w.failed[value])
		}
		seen[value] = true
	}
	for value, receipt := range w.receipts {
		if places[receipt] != value {
			t.Errorf("%s was acknowledged at %+v, where %q was read", value, receipt, places[receipt])
		}
	}
}
