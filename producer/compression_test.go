package producer_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/producer"
)

// Past 2 MiB the callers compress batches, while the sender takes others from the same queues.
func TestABacklogToCompressArrivesWholeAndInOrder(t *testing.T) {
	const partitions, each = 2, 400
	inBubble(t, 1, partitions, producer.Config{Compression: compress.Snappy, BatchBytes: 64 << 10}, func(t *testing.T, r *rig) {
		r.warm(0, 1)
		halfway := make(chan struct{})
		release := sync.OnceFunc(func() { close(halfway) })
		r.onProduce(func(int, *brokertest.Call) { <-halfway })
		var callers sync.WaitGroup
		for partition := range int32(partitions) {
			callers.Go(func() {
				for n := range each {
					if n == each*3/4 {
						release()
					}
					if err := r.EnqueueTo(t.Context(), partition, ottla.Record{Topic: "t", Value: fmt.Appendf(nil, "%10000d", n)}, nil); err != nil {
						t.Error(err)
					}
				}
			})
		}
		callers.Wait()
		must(t, r.Close(t.Context()))
		for partition := range int32(partitions) {
			r.wantLog(partition, append([]int{0}, upTo(each)...))
		}
	})
}

// For the race detector: a batch is opened while the sender compresses the one before.
func TestABatchOpensWhileTheLastIsCompressed(t *testing.T) {
	client := connect(t, brokertest.Start(t, brokertest.Config{Topics: map[string]int{"t": 1}}).ClientConfig())
	p := newProducer(t, client, producer.Config{Compression: compress.Gzip, Linger: -1})
	record := ottla.Record{Topic: "t", Value: make([]byte, 1000)}
	for range 20 {
		_, err := p.Send(t.Context(), record)
		must(t, err)
		for range 20 {
			must(t, p.Enqueue(t.Context(), record, nil))
			runtime.Gosched()
		}
	}
	must(t, p.Close(t.Context()))
}
