package producer_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

const smallBuffer = 256 << 10

func sized(topic string, size int) ottla.Record {
	return ottla.Record{Topic: topic, Value: make([]byte, size)}
}

// fill calls enqueue until it fails, and returns how often it did not.
func fill(t *testing.T, enqueue func(context.Context) error) (taken int, err error) {
	ctx := within(t, time.Second)
	for ; taken < 1_000_000; taken++ {
		if err = enqueue(ctx); err != nil {
			return taken, err
		}
	}
	t.Fatal("the buffer has no bound")
	return 0, nil
}

func TestAFailingNodeDoesNotHoldUpTheOthers(t *testing.T) {
	for name, state := range map[string]standin.State{"silent": standin.Silent, "down": standin.Down} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, 3, producer.Config{BufferBytes: smallBuffer, DeliveryTimeout: 20 * time.Second}, func(t *testing.T, r *rig) {
				r.warm(0, 1, 2)
				r.Set(standin.Addr(1), state)
				var stuck outcomes
				taken, err := fill(t, func(ctx context.Context) error { return r.EnqueueTo(ctx, 1, sized("t", 100), stuck.note) })
				wantError(t, err, producer.ErrBufferFull, context.DeadlineExceeded, producer.ErrNotWritten, standin.Addr(1))
				if status := r.Status(); status.BufferedBytes > smallBuffer*6/10 || status.OldestAge != time.Second {
					t.Errorf("with one node failing the status is %+v", status)
				}

				start := time.Now()
				for n := range 10_000 {
					must(t, r.EnqueueTo(t.Context(), int32(n%2*2), sized("t", 100), nil))
				}
				r.warm(0, 2)
				if took := time.Since(start); took != 0 {
					t.Errorf("the healthy nodes took %v", took)
				}

				must(t, r.Flush(t.Context()))
				if len(stuck.errs) != taken || r.Status().BufferedBytes != 0 || time.Since(start) > 20*time.Second {
					t.Errorf("after %v, %d of %d stuck records had an answer and the status was %+v", time.Since(start), len(stuck.errs), taken, r.Status())
				}
				for _, err := range stuck.errs {
					wantError(t, err, producer.ErrDeliveryTimeout)
				}
			})
		})
	}
}

func TestAMissingTopicDoesNotHoldUpTheOthers(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{BufferBytes: smallBuffer}, func(t *testing.T, r *rig) {
		taken, err := fill(t, func(ctx context.Context) error { return r.Enqueue(ctx, sized("typo", 100), nil) })
		wantError(t, err, producer.ErrBufferFull, protocol.ErrUnknownTopicOrPartition, `"typo"`)
		if used := r.Status().BufferedBytes; used > smallBuffer/2 || used < smallBuffer/4 {
			t.Errorf("the missing topic holds %d bytes of %d", used, smallBuffer)
		}
		start := time.Now()
		for range 10_000 {
			must(t, r.Enqueue(t.Context(), sized("t", 100), nil))
		}
		if r.warm(0); time.Since(start) != 0 {
			t.Errorf("the healthy topic took %v", time.Since(start))
		}
		err = r.Flush(t.Context())
		wantError(t, err, producer.ErrDeliveryTimeout, producer.ErrNotWritten, protocol.ErrUnknownTopicOrPartition)
		if report := (*producer.FlushError)(nil); !errors.As(err, &report) || report.Failed != taken {
			t.Errorf("%v; want %d failures", err, taken)
		}
	})
}

func TestBatchesAwaitingARetryCountAgainstTheBuffer(t *testing.T) {
	inBubble(t, 1, 4, producer.Config{BufferBytes: smallBuffer}, func(t *testing.T, r *rig) {
		mend := r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(protocol.ErrNotEnoughReplicas) })
		taken, err := fill(t, func(ctx context.Context) error {
			if used := r.Status().BufferedBytes; used > smallBuffer {
				t.Fatalf("%d bytes are buffered", used)
			}
			return r.Enqueue(ctx, sized("t", 100), nil)
		})
		wantError(t, err, producer.ErrBufferFull, protocol.ErrNotEnoughReplicas)
		if taken*100 > smallBuffer {
			t.Errorf("it took %d records of 100 bytes", taken)
		}
		wantError(t, r.TryEnqueue(sized("t", 100_000), nil), producer.ErrBufferFull, producer.ErrNotWritten)

		time.AfterFunc(5*time.Second, mend)
		must(t, r.Enqueue(t.Context(), sized("t", 100_000), nil))
		must(t, r.Flush(t.Context()))
	})
}

func TestALargeRecordIsNotStarvedBySmallOnes(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{BufferBytes: smallBuffer}, func(t *testing.T, r *rig) {
		r.warm(0)
		r.onProduce(func(int, *brokertest.Call) { time.Sleep(10 * time.Millisecond) })
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			for r.Enqueue(ctx, sized("t", 1000), nil) == nil && ctx.Err() == nil {
			}
		}()
		time.Sleep(50 * time.Millisecond)
		_, err := r.Send(within(t, time.Second), sized("t", smallBuffer-1000))
		must(t, err)
	})
}

func TestKeylessRecordsAvoidLeaderlessAndSlowPartitions(t *testing.T) {
	inBubble(t, 3, 3, producer.Config{}, func(t *testing.T, r *rig) {
		r.Elect(func(partition int32) int32 { return []int32{0, 1, -1}[partition] })
		r.onProduce(func(_ int, call *brokertest.Call) {
			if batchesOf(call)[1] != nil {
				time.Sleep(200 * time.Millisecond)
			}
		})
		var counts [3]int
		for range 3000 {
			must(t, r.Enqueue(t.Context(), sized("t", 1000), func(receipt producer.Receipt, _ error) { counts[receipt.Partition]++ }))
			time.Sleep(100 * time.Microsecond)
		}
		if must(t, r.Flush(t.Context())); counts[2] != 0 || counts[1] == 0 || counts[0] < 5*counts[1] {
			t.Errorf("the fast, slow and leaderless partitions got %v records", counts)
		}
	})
}

func TestKeysStayWhereJavaPutsThemWhileLeadersAreAway(t *testing.T) {
	places := map[string]int32{"": 9, "a": 4, "ab": 2, "abc": 3, "abcd": 8, "21": 0, "foobar": 6, "a-little-bit-long-string": 8, "\xff\xfe\xfd": 8}
	inBubble(t, 1, 12, producer.Config{}, func(t *testing.T, r *rig) {
		r.Elect(func(partition int32) int32 { return partition/11 - 1 }) // only the last has one
		answered := 0
		for key, want := range places {
			must(t, r.Enqueue(t.Context(), ottla.Record{Topic: "t", Key: []byte(key)}, func(receipt producer.Receipt, err error) {
				if answered++; err != nil || receipt.Partition != want {
					t.Errorf("key %q got partition %d and error %v, want %d", key, receipt.Partition, err, want)
				}
			}))
		}
		if receipt, err := r.Send(t.Context(), ottla.Record{Topic: "t"}); err != nil || receipt.Partition != 11 {
			t.Errorf("a nil key got %+v, %v", receipt, err)
		}
		time.Sleep(5 * time.Second)
		r.Elect(func(int32) int32 { return 0 })
		if must(t, r.Flush(t.Context())); answered != len(places) {
			t.Errorf("%d records were answered", answered)
		}
	})
}

func TestMetadataRequestsBackOffWhilePartitionsAreLeaderless(t *testing.T) {
	for _, partitions := range []int{10, 1000} {
		inBubble(t, 2, partitions, producer.Config{}, func(t *testing.T, r *rig) {
			r.Elect(func(int32) int32 { return 1 })
			r.warm(0)
			var inFlight atomic.Int32
			var mu sync.Mutex
			var asked []time.Time
			r.Intercept(func(call *brokertest.Call) {
				if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
					if inFlight.Add(1) > 1 {
						t.Error("two metadata requests are in flight")
					}
					mu.Lock()
					asked = append(asked, time.Now())
					mu.Unlock()
					time.Sleep(5 * time.Millisecond)
					inFlight.Add(-1)
				}
			})
			r.Set(standin.Addr(1), standin.Down)
			r.Elect(func(int32) int32 { return -1 })
			for n := range 5000 {
				must(t, r.EnqueueTo(t.Context(), int32(n%partitions), numbered(n), nil))
				time.Sleep(time.Millisecond)
			}
			mu.Lock()
			last := len(asked) - 1
			if last < 4 || last > 15 || asked[last].Sub(asked[last-1]) < 500*time.Millisecond {
				t.Errorf("with %d partitions, %d requests came in five seconds: %v", partitions, len(asked), asked)
			}
			mu.Unlock()
			r.Elect(func(int32) int32 { return 0 })
			must(t, r.Flush(within(t, 2*time.Second)))
		})
	}
}

func TestAnUnauthorizedTopicFailsOnlyItsOwnCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, nil)
		client := connect(t, cluster.Config())
		p := newProducer(t, client, producer.Config{})
		allow := cluster.Intercept(func(call *brokertest.Call) {
			if resp, ok := call.Serve().(*kmsg.MetadataResponse); ok {
				if i := slices.IndexFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == "secret" }); i >= 0 {
					resp.Topics[i].ErrorCode, resp.Topics[i].Partitions = int16(protocol.ErrTopicAuthorizationFailed), nil
				}
			}
		})
		start := time.Now()
		for range 2 {
			_, err := p.Send(t.Context(), sized("secret", 1))
			wantError(t, err, protocol.ErrTopicAuthorizationFailed, producer.ErrNotWritten, `"secret"`)
		}
		_, err := p.Send(t.Context(), sized("open", 1))
		must(t, err)
		if got := client.Cluster().UnauthorizedTopics(); !slices.Equal(got, []string{"secret"}) || time.Since(start) > time.Second {
			t.Errorf("after %v the unauthorized topics are %v", time.Since(start), got)
		}
		allow()
		_, err = client.Refresh(t.Context())
		must(t, err)
		_, err = p.Send(t.Context(), sized("secret", 1))
		must(t, err)
	})
}

// slowWriter holds large writes until its gate is closed.
type slowWriter struct {
	net.Conn
	gate chan struct{}
}

func (w slowWriter) Write(b []byte) (int, error) {
	if len(b) >= 4<<10 {
		<-w.gate
	}
	return w.Conn.Write(b)
}

func TestRecordsBehindAWriteFailSoonWhenTheirTopicIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, gate := standin.Start(t, 1, map[string]int{"t": 1}), make(chan struct{})
		cfg := cluster.Config()
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			c, err := cluster.Config().Dial(ctx, network, addr)
			return slowWriter{c, gate}, err
		}
		client := connect(t, cfg)
		p := newProducer(t, client, producer.Config{})
		errs := make(chan error, 2)
		for _, size := range []int{8 << 10, 1} {
			go func() {
				_, err := p.Send(t.Context(), sized("t", size))
				errs <- err
			}()
			time.Sleep(time.Second)
		}
		cluster.Intercept(func(call *brokertest.Call) {
			if resp, ok := call.Serve().(*kmsg.MetadataResponse); ok {
				resp.Topics[0].ErrorCode, resp.Topics[0].Partitions = int16(protocol.ErrTopicAuthorizationFailed), nil
			}
		})
		_, _ = client.Refresh(t.Context())
		synctest.Wait()
		close(gate)
		start := time.Now()
		wantError(t, errors.Join(<-errs, <-errs), protocol.ErrTopicAuthorizationFailed, producer.ErrNotWritten)
		if took := time.Since(start); took > 5*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestNothingIsWrittenToAnotherClusterAtTheSameAddress(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.warm(0)
		r.Intercept(func(call *brokertest.Call) {
			switch resp := call.Serve().(type) {
			case *kmsg.MetadataResponse:
				resp.ClusterID = kmsg.StringPtr("another")
			case *kmsg.DescribeClusterResponse:
				resp.ClusterID = "another"
			case *kmsg.ProduceResponse:
				t.Error("a record reached the other cluster")
			}
		})
		r.Restart()
		synctest.Wait()
		for range 2 {
			_, err := r.Send(t.Context(), numbered(1))
			wantError(t, err, metadata.ErrClusterChanged, producer.ErrNotWritten, "another")
		}
	})
}

func TestAnAdvertisedAddressThatIsDownIsExplained(t *testing.T) {
	inBubble(t, 2, 2, producer.Config{}, func(t *testing.T, r *rig) {
		r.Set(standin.Addr(1), standin.Down)
		_, err := r.SendTo(within(t, 3*time.Second), 1, numbered(0))
		wantError(t, err, context.DeadlineExceeded, "node 1", standin.Addr(1), standin.Addr(0), "refused", "advertised.listeners")
	})
}

func TestARefusedProducerIDFailsRecordsAtOnce(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.InitProducerIDRequest); ok {
				call.Fail(protocol.ErrClusterAuthorizationFailed)
			}
		})
		_, err := r.Send(within(t, time.Second), numbered(0))
		wantError(t, err, protocol.ErrClusterAuthorizationFailed, producer.ErrNotWritten)
	})
}
