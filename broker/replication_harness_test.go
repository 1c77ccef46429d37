package broker_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	maxLag    = 30 * time.Second
	fetchWait = 5 * time.Second
	// moment is how long, on the test's clock, anything may take that waits for no timeout.
	moment = 20 * time.Millisecond
)

// trio is three nodes in memory, each in a rack of its own.
type trio struct {
	*brokertest.Cluster
	t *testing.T
}

// onTrio runs a test in a bubble. It takes settings as name=value.
func onTrio(t *testing.T, test func(*testing.T, trio), settings ...string) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(t, trio{t: t, Cluster: brokertest.Start(t, brokertest.Config{
			Nodes: 3, InMemory: true, Settings: pairs(append(settings, "auto.leader.rebalance.enable=false")),
			NodeSettings: map[int32]map[string]string{0: {"broker.rack": "rack-0"}, 1: {"broker.rack": "rack-1"}, 2: {"broker.rack": "rack-2"}},
		})})
	})
}

func (c trio) to(node int32) *rawClient { return connect(c.t, c.Dial, c.Addrs()[node]) }

func (c trio) crash(node int32) { c.CrashNode(node) }

func (c trio) client() *ottla.Client {
	c.t.Helper()
	config := c.ClientConfig()
	config.Logger = slog.New(slog.NewTextHandler(c.t.Output(), nil))
	client, err := ottla.Connect(c.t.Context(), config)
	check(c.t, err)
	c.t.Cleanup(func() { client.Close() })
	return client
}

// place creates a topic of one partition on some nodes, and connects to the first, which leads.
func (c trio) place(name string, replicas []int32, configs ...string) *rawClient {
	c.t.Helper()
	topic := topicRequest(name, -1, configs...)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	w := c.to(replicas[0])
	hasCode(c.t, "create "+name, w.tryCreate(topic).ErrorCode, 0)
	return w
}

// orders places the topic of that name on nodes 0, 1 and 2.
func (c trio) orders(configs ...string) *rawClient {
	c.t.Helper()
	return c.place("orders", []int32{0, 1, 2}, configs...)
}

// stall holds the fetches of some followers from now on, until resume.
func (c trio) stall(nodes ...int32) (resume func()) {
	resume, _ = c.hold(nodes...)
	return resume
}

// hold is stall, whose hook can be removed early: the fetches that it has caught stay held.
func (c trio) hold(nodes ...int32) (resume, unhook func()) {
	time.Sleep(moment) // for them to catch up
	resumed := make(chan struct{})
	unhook = c.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(*kmsg.FetchRequest); ok && slices.Contains(nodes, req.ReplicaState.ID) {
			select {
			case <-resumed:
			case <-call.Context().Done():
				call.Drop()
			}
		}
	})
	time.Sleep(fetchWait + moment) // for those that were parked
	return sync.OnceFunc(func() { unhook(); close(resumed) }), unhook
}

func (c trio) hasISR(want ...int32) {
	c.t.Helper()
	time.Sleep(moment)
	equal(c.t, "the in-sync replicas", slices.Sorted(slices.Values(c.Partition("orders", 0).InSync)), want)
}

// leader connects to the leader of orders, once a failover has had its time.
func (c trio) leader() *rawClient {
	time.Sleep(moment)
	return c.to(c.Partition("orders", 0).Leader)
}

// bytesOn returns the committed batches that a node has of orders, and the log's start.
func (c trio) bytesOn(node int32) (data []byte, start int64) {
	c.t.Helper()
	w := c.to(node)
	defer w.Close()
	for w.fetch(fetchRequest("orders", start)).ErrorCode == int16(protocol.ErrOffsetOutOfRange) {
		start++ // a follower answers no ListOffsets
	}
	for offset := start; ; {
		got := w.fetch(fetchRequest("orders", offset))
		hasCode(c.t, fmt.Sprint("fetch from node ", node), got.ErrorCode, 0)
		if len(got.RecordBatches) == 0 {
			return data, start
		}
		_, offset = decode(c.t, got.RecordBatches)
		data = append(data, got.RecordBatches...)
	}
}

// agree checks that the three nodes serve the same bytes, and returns their values.
func (c trio) agree() []string {
	c.t.Helper()
	c.hasISR(0, 1, 2)
	first, firstStart := c.bytesOn(0)
	values, _ := decode(c.t, first)
	for _, node := range []int32{1, 2} {
		if data, start := c.bytesOn(node); !bytes.Equal(data, first) || start != firstStart {
			other, _ := decode(c.t, data)
			c.t.Fatalf("node 0 has %q from offset %d, and node %d has %q from %d", values, firstStart, node, other, start)
		}
	}
	return values
}

func (w *rawClient) produceToLeaderOnly(values ...string) {
	w.t.Helper()
	for _, value := range values {
		req := produceRequest("orders", 0, batchOf(value))
		req.Acks = 1
		hasCode(w.t, "produce with acks=1", w.tryProduce(req).ErrorCode, 0)
	}
}

func sequenced(producer int64, sequence int32, value string) wire.Batch {
	return encode(wire.BatchHeader{ProducerID: producer, BaseSequence: sequence}, record{value: value})
}

func numberedValues(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}

// within fails if f takes longer than limit on the test's clock, where only waits take time.
func within(t *testing.T, limit time.Duration, what string, f func()) {
	t.Helper()
	began := time.Now()
	if f(); time.Since(began) > limit {
		t.Fatalf("%s waited for %v", what, time.Since(began))
	}
}
