package consumer_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// These tests measure the whole process, the broker included, so they are not parallel.

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The clock stands still, or a slow machine would cut smaller batches and add the allocations of timers.
func TestReadingAllocatesNothingPerRecord(t *testing.T) {
	const partitions = 3
	simulate(t, partitions, func(s sim) { countAllocationsOfReading(s, partitions) })
}

func countAllocationsOfReading(r sim, partitions int32) {
	const warmUp, count = 1000, 240_000
	record := ottla.Record{
		Topic: orders, Key: []byte("k"), Value: []byte("v"), // small, since the disk and network in memory allocate by the byte
		Headers: []ottla.Header{{Key: "trace", Value: []byte("1")}, {Key: "kind", Value: []byte("order")}},
	}
	p := r.producer(producer.Config{})
	for i := range int32(count) {
		r.must(p.EnqueueTo(r.ctx, i%partitions, record, nil))
	}
	r.must(p.Close(r.ctx))

	readers := map[string]func(context.Context, *consumer.Consumer, func(consumer.Message)) error{
		"Poll": func(ctx context.Context, c *consumer.Consumer, see func(consumer.Message)) error {
			for ctx.Err() == nil {
				for m := range r.poll(c).All() {
					see(m)
				}
			}
			return nil
		},
		"Run": func(ctx context.Context, c *consumer.Consumer, see func(consumer.Message)) error {
			return c.Run(ctx, func(_ context.Context, m consumer.Message) error { see(m); return nil })
		},
	}
	for name, read := range readers {
		ctx, cancel := context.WithCancel(r.ctx)
		c := r.consumer(consumer.Config{Topics: []string{orders}})
		var seen, headers int
		var before, after uint64
		r.must(read(ctx, c, func(m consumer.Message) {
			headers += len(m.Headers)
			switch seen++; seen {
			case warmUp:
				before = mallocs()
			case count:
				after = mallocs()
				cancel()
			}
		}))
		cancel()
		r.must(c.Close(r.ctx))
		each := float64(after-before) / (count - warmUp)
		if r.Logf("%s: %.4f allocations a record", name, each); each >= 0.01 || headers != 2*count {
			r.Errorf("%s allocated too much, or saw %d headers", name, headers)
		}
	}
}

func TestTheHeapStaysWithinTheBudgetOnACompressedBacklog(t *testing.T) {
	const (
		partitions, perPartition = 100, 100 // 160 MiB in all
		budget, allowance        = 4 << 20, 2 << 20
	)
	cluster := brokertest.Start(t, brokertest.Config{DataDir: t.TempDir(), Topics: map[string]int{orders: partitions}})
	writer := newRig(t, cluster.ClientConfig())
	p, value := writer.producer(producer.Config{Compression: compress.Zstd}), make([]byte, 16<<10)
	random := rand.NewChaCha8([32]byte{})
	for i := range int32(partitions * perPartition) {
		_, _ = random.Read(value[:len(value)/100])
		writer.must(p.EnqueueTo(writer.ctx, i/perPartition, ottla.Record{Topic: orders, Value: value}, nil))
	}
	writer.must(p.Close(writer.ctx))

	r := newRig(t, spread(cluster, 3, nil))
	c := r.consumer(consumer.Config{Topics: []string{orders}, Concurrency: 8, Fetch: consumer.FetchConfig{BufferBytes: budget}})
	before := liveHeap()
	permits := make(chan struct{})
	var waiting atomic.Int64
	running := r.run(c, func(context.Context, consumer.Message) error {
		waiting.Add(1)
		<-permits
		return nil
	})
	for step := range int64(5) {
		r.await("the handlers are blocked", func() bool { return waiting.Load() == 8+step*500 })
		// A collection takes for live whatever is allocated while it runs, so fetches that are still
		// under way add to a sample. What the consumer holds stays for as long as the handlers are blocked.
		for grown := liveHeap() - before; grown > budget+allowance; grown = liveHeap() - before {
			if r.ctx.Err() != nil {
				t.Errorf("the heap has grown by %d bytes, on a budget of %d", grown, budget)
				break
			}
		}
		for range 500 {
			permits <- struct{}{}
		}
	}
	close(permits)
	r.must(running.stop())
}

// A fast Run does not copy records out of their replies, and must start to when it slows down.
func TestTheHeapStaysBoundedWhenAFastHandlerStalls(t *testing.T) {
	const partitions, budget = 100, 4 << 20 // of a backlog of 25 MiB
	simulate(t, partitions, func(s sim) {
		s.backlog(partitions, 32, 8<<10)
		c := s.reader(consumer.Config{Fetch: consumer.FetchConfig{BufferBytes: budget}})
		before := liveHeap()
		stalled, calls := make(chan struct{}), 0
		running := s.run(c, func(context.Context, consumer.Message) error {
			if calls++; calls > 20 {
				<-stalled
			}
			return nil
		})
		s.pass(30 * time.Second)
		if grown := liveHeap() - before; grown > 2*budget {
			s.Errorf("the heap has grown by %d bytes, on a budget of %d", grown, budget)
		}
		close(stalled)
		s.must(running.stop())
	})
}
