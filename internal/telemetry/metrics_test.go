package telemetry_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func onProduce(cluster *brokertest.Cluster, hook func(*brokertest.Call)) {
	cluster.Intercept(func(call *brokertest.Call) {
		if _, ok := call.Request.(*kmsg.ProduceRequest); ok {
			hook(call)
		}
	})
}

func TestProducerMetrics(t *testing.T) {
	simulate(t, map[string]int{"orders": 1}, func(r *rig, cluster *brokertest.Cluster) {
		var calls, size atomic.Int64
		onProduce(cluster, func(call *brokertest.Call) {
			if calls.Add(1) <= 2 {
				call.Fail(protocol.ErrNotEnoughReplicas)
				return
			}
			size.Store(int64(len(call.Request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records)))
			call.Serve().(*kmsg.ProduceResponse).ThrottleMillis = 250
		})
		must(r.client.Refresh(r.Context(), "orders"))
		p := r.producer(producer.Config{Linger: time.Minute, BufferBytes: 1 << 20})
		for range 10 {
			r.check(p.Enqueue(r.Context(), ottla.Record{Topic: "orders", Value: make([]byte, 100)}, nil))
		}
		time.Sleep(7 * time.Second)
		r.wantValue(7, "ottla.client.metadata.age")
		r.wantValue(1<<20, "ottla.producer.buffer.limit")
		if used := p.Status().BufferedBytes; used < 10*(100+1<<10) {
			t.Errorf("ten records and their spans count as %d bytes", used)
		} else {
			r.wantValue(float64(used), "ottla.producer.buffer.usage")
		}

		started := time.Now()
		r.check(p.Flush(r.Context()))
		r.wantValue(0, "ottla.producer.buffer.usage")
		r.wantValue(10, "messaging.client.sent.messages", "error.type=")
		r.wantValue(2, "ottla.producer.retries", "messaging.destination.name=orders", "error.type=NOT_ENOUGH_REPLICAS")
		r.wantValue(float64(size.Load()), "ottla.producer.batch.size")
		r.wantValue(0.25, "ottla.client.throttle.time")
		r.wantValue((7*time.Second + time.Since(started)).Seconds(), "messaging.client.operation.duration")

		r.check(p.Close(r.Context()))
		if r.read("ottla.producer.buffer.limit").series > 0 {
			t.Error("a closed producer is still reported")
		}
	})
}

func TestConsumerMetrics(t *testing.T) {
	simulate(t, map[string]int{"orders": 2}, func(r *rig, _ *brokertest.Cluster) {
		p := r.producer(producer.Config{})
		for range 10 {
			must(p.SendTo(r.Context(), 1, ottla.Record{Topic: "orders"}))
		}
		cfg := consumer.Config{Group: "billing", Topics: []string{"orders"}}
		ctx, stop := context.WithCancel(r.Context())
		done, c := make(chan error), r.consumer(cfg)
		go func() {
			done <- c.Run(ctx, func(context.Context, consumer.Message) error { time.Sleep(time.Second); return nil })
		}()
		time.Sleep(3500 * time.Millisecond)
		synctest.Wait()
		ofGroup := "messaging.consumer.group.name=billing"
		r.wantValue(7, "ottla.consumer.lag", ofGroup, "messaging.destination.name=orders", "messaging.destination.partition.id=1")
		r.wantValue(0, "ottla.consumer.lag", "messaging.destination.partition.id=0")
		r.wantValue(4, "messaging.client.consumed.messages", ofGroup)
		r.wantValue(3, "messaging.process.duration", ofGroup)
		r.wantValue(1, "ottla.consumer.rebalances", ofGroup)
		if limit := r.read("ottla.consumer.buffer.limit", ofGroup).value; limit <= r.read("ottla.consumer.buffer.usage", ofGroup).value {
			t.Errorf("the buffer's limit is %v", limit)
		}
		stop()
		r.check(<-done)

		must(c.Poll(r.Context()))
		r.wantValue(2, "ottla.consumer.rebalances", ofGroup)
		r.check(c.Close(r.Context()))
		if r.read("ottla.consumer.lag").series > 0 {
			t.Error("a closed consumer still has a lag")
		}
	})
}

func TestLabelsAreBounded(t *testing.T) {
	simulate(t, map[string]int{"wide": 501}, func(r *rig, _ *brokertest.Cluster) {
		p := r.producer(producer.Config{MaxRecordBytes: 100})
		must(r.producer(producer.Config{}).Send(r.Context(), ottla.Record{Topic: "wide"}))
		for i := range 1000 {
			_ = p.Enqueue(r.Context(), ottla.Record{Topic: fmt.Sprint("tenant-", i), Value: make([]byte, 100)}, nil)
		}
		if got := r.read("messaging.client.sent.messages"); got.value != 1001 || got.series != 201 {
			t.Errorf("1,001 topics gave %v records in %d series, want 200 series and one for the rest", got.value, got.series)
		}
		must(r.consumer(consumer.Config{Standalone: true, Topics: []string{"wide"}}).Poll(r.Context()))
		time.Sleep(10 * time.Second)
		if got := r.read("ottla.consumer.lag"); got.value != 1 || got.series != 1 {
			t.Errorf("501 partitions gave a lag of %v in %d series, want them summed", got.value, got.series)
		}
	})
}
