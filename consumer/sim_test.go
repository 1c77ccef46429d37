package consumer_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// The topic and group of every simulation.
const (
	orders  = "orders"
	billing = "billing"
)

// sim is a rig on a broker in memory, with a clock that moves only when all is quiet.
type sim struct {
	*rig
	cluster *brokertest.Cluster
}

func simulate(t *testing.T, partitions int, test func(s sim)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{orders: partitions, "dead": 1}})
		test(sim{newRig(t, cluster.ClientConfig()), cluster})
	})
}

// member returns a consumer of orders in the group billing.
func (s sim) member(cfg consumer.Config) *consumer.Consumer {
	s.Helper()
	cfg.Group, cfg.Topics = billing, []string{orders}
	return s.consumer(cfg)
}

// reader returns a standalone consumer of orders.
func (s sim) reader(cfg consumer.Config) *consumer.Consumer {
	s.Helper()
	cfg.Topics = []string{orders}
	return s.consumer(cfg)
}

// pass lets time go by, and everything settle.
func (s sim) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// do sends the broker one request, at the version that it has.
func (s sim) do(req kmsg.Request) {
	s.Helper()
	conn, err := s.cluster.Dial(s.ctx, "tcp", s.cluster.Addrs()[0])
	s.must(err)
	defer conn.Close()
	frame, err := wire.AppendRequest(nil, req, 1, "test")
	s.must(err)
	_, err = conn.Write(frame)
	s.must(err)
	_, err = wire.ReadFrame(conn, nil, 1<<20)
	s.must(err)
}

// pollFor returns the error of a Poll that must not find a message in that time.
func (s sim) pollFor(c *consumer.Consumer, d time.Duration) error {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, d)
	defer cancel()
	batch, err := c.Poll(ctx)
	if err == nil {
		s.Fatalf("Poll gave offsets %v", offsetsOf(slices.Collect(batch.All())))
	}
	return err
}

// on has f see, one at a time, the requests of one kind. It may not block, but may call Serve.
func on[Request kmsg.Request](cluster *brokertest.Cluster, f func(*brokertest.Call, Request)) (remove func()) {
	turn := make(chan struct{}, 1) // a mutex would stop the clock
	return cluster.Intercept(func(call *brokertest.Call) {
		if req, ok := call.Request.(Request); ok {
			turn <- struct{}{}
			defer func() { <-turn }()
			f(call, req)
		}
	})
}

// editFetches has edit see each partition of each fetch reply.
func (s sim) editFetches(edit func(*kmsg.FetchResponseTopicPartition)) (remove func()) {
	var mu sync.Mutex
	return s.cluster.Intercept(func(call *brokertest.Call) {
		if _, ok := call.Request.(*kmsg.FetchRequest); !ok {
			return
		}
		resp := call.Serve().(*kmsg.FetchResponse)
		mu.Lock()
		defer mu.Unlock()
		for _, topic := range resp.Topics {
			for i := range topic.Partitions {
				edit(&topic.Partitions[i])
			}
		}
	})
}

// failAll answers every request of one kind with an error.
func (s sim) failAll(key kmsg.Key, code protocol.Error) (remove func()) {
	return s.cluster.Intercept(func(call *brokertest.Call) {
		if call.Request.Key() == key.Int16() {
			call.Fail(code)
		}
	})
}

// spread makes one broker look like several nodes, which lead the partitions in turn.
// The returned config's client reaches node N at the host "node-N".
func spread(cluster *brokertest.Cluster, nodes int32, dialled func(host string)) ottla.Config {
	on(cluster, func(call *brokertest.Call, _ *kmsg.MetadataRequest) {
		resp := call.Serve().(*kmsg.MetadataResponse)
		resp.Brokers = nil
		for id := range nodes {
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: id, Host: fmt.Sprint("node-", id), Port: 9092})
		}
		for _, topic := range resp.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Leader = topic.Partitions[i].Partition % nodes
			}
		}
	})
	cfg := cluster.ClientConfig()
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if host, _, _ := net.SplitHostPort(addr); dialled != nil {
			dialled(host)
		}
		return cluster.Dial(ctx, network, cluster.Addrs()[0])
	}
	return cfg
}

// diary keeps lines that several goroutines write.
type diary struct {
	mu    sync.Mutex
	lines []string
}

func (d *diary) add(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

func (d *diary) all() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.lines)
}

func (d *diary) hooks() consumer.Hooks {
	hook := func(name string) func(context.Context, []metadata.TopicPartition) error {
		return func(_ context.Context, partitions []metadata.TopicPartition) error {
			d.add("%s %v", name, partitions)
			return nil
		}
	}
	return consumer.Hooks{Assigned: hook("assigned"), Revoked: hook("revoked"), Lost: hook("lost")}
}

func expectEqual[T comparable](r *rig, what string, got []T, want ...T) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
