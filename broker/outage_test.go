package broker_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/producer"
)

// outages is a process of four nodes that ends at any change to its disk, with the topic t on three of them.
type outages struct {
	*rig
	random    *rand.Rand
	powerCuts bool
	nodes     seam.Nodes
}

func (o *outages) tryStart() error {
	ctx := o.build()
	seams := seam.From(ctx)
	seams.Started = func(nodes seam.Nodes) { o.nodes = nodes }
	return o.Start(seam.With(ctx, seams))
}

// doom makes the disk take only so many more operations, at most.
func (o *outages) doom(most int) {
	left := o.random.IntN(most)
	o.disk.SetFault(func(vfs.Op, string) error {
		if left--; left < 0 {
			return errors.New("the process has ended")
		}
		return nil
	})
}

func (o *outages) end() {
	if o.powerCuts && o.random.IntN(2) == 0 {
		o.cutPower(o.random.Uint64())
	} else {
		o.kill()
	}
}

// round takes a node away and moves the partition, and ends the process amid what follows.
func (o *outages) round() {
	pause := func() { time.Sleep(time.Duration(o.random.IntN(100)) * time.Millisecond) }
	pause()
	victim := o.random.IntN(4)
	o.nodes.CrashNodes(victim)
	pause()
	var replicas []int32
	for _, node := range o.random.Perm(4)[:3] {
		replicas = append(replicas, int32(node))
	}
	hasCode(o.t, "reassign", o.node(int32(victim+1)%4).reassign(replicas...), 0)
	o.doom(600)
	_ = o.nodes.StartNode(victim) // as far as the disk lasts
	pause()
	o.end()
	if o.random.IntN(2) == 0 {
		o.doom(1000)
		_ = o.tryStart()
		o.end()
	}
	check(o.t, o.tryStart())
}

// copyOn returns the batches that a node serves.
func (o *outages) copyOn(node int32) (data []byte) {
	w := o.node(node)
	for offset := int64(0); ; {
		got := w.fetch(fetchRequest("t", offset))
		if hasCode(o.t, "fetch", got.ErrorCode, 0); len(got.RecordBatches) == 0 {
			return data
		}
		_, offset = decode(o.t, got.RecordBatches)
		data = append(data, got.RecordBatches...)
	}
}

func TestNoAcknowledgedRecordIsLostWhenTheWholeProcessEnds(t *testing.T) {
	t.Parallel()
	for seed := range *faultSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { testOutages(t, seed) })
		})
	}
}

func testOutages(t *testing.T, seed uint64) {
	o := &outages{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), powerCuts: seed%2 == 1}
	o.config.Nodes = 4
	check(t, o.tryStart())
	topic := topicRequest("t", -1, "segment.bytes=2000")
	if o.powerCuts {
		topic = topicRequest("t", -1, "segment.bytes=2000", "flush.messages=1")
	}
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1, 2}}}
	hasCode(t, "create", o.connect().tryCreate(topic).ErrorCode, 0)
	client, err := ottla.Connect(t.Context(), ottla.Config{Brokers: o.Addrs(), Dial: o.network.Dial, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	check(t, err)

	history := &written{receipts: map[string]producer.Receipt{}, failed: map[string]bool{}}
	var over atomic.Bool
	var writing sync.WaitGroup
	stop := func() { over.Store(true); writing.Wait() }
	defer stop()
	writing.Go(func() {
		for i := 0; !over.Load(); i++ {
			value := fmt.Sprint(i)
			note := func(receipt producer.Receipt, err error) { history.note(value, receipt, err) }
			if err := p.EnqueueTo(t.Context(), 0, ottla.Record{Topic: "t", Value: []byte(value)}, note); err != nil {
				t.Error(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	for range 6 {
		time.Sleep(time.Second) // for the producer to find its way back
		o.round()
	}
	stop()
	check(t, p.Close(t.Context()))
	time.Sleep(settling)

	state, _ := o.nodes.Partition("t", 0)
	equal(t, "replicas, and those in sync", []int{len(state.Replicas), len(state.InSync)}, []int{3, 3})
	data := o.copyOn(state.Leader)
	values, _ := decode(t, data)
	equal(t, "records", values, numberedValues("", len(history.receipts)))
	for _, node := range state.Replicas {
		equal(t, "a replica has the leader's bytes", string(o.copyOn(node)) == string(data), true)
	}
}
