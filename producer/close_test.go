package producer_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestCloseReturnsOnTimeAndAnswersEveryRecord(t *testing.T) {
	inBubble(t, 1, 6, producer.Config{}, func(t *testing.T, r *rig) {
		r.warm(0)
		r.onProduce(func(_ int, call *brokertest.Call) { stall(call) })
		calls := make([]int, 100_000)
		for n := range calls {
			must(t, r.Enqueue(t.Context(), numbered(n), nil))
			must(t, r.Enqueue(t.Context(), numbered(n), func(_ producer.Receipt, err error) {
				if errors.Is(err, ottla.ErrClosed) {
					calls[n]++
				}
			}))
		}
		start := time.Now()
		err := r.Close(within(t, time.Second))
		wantError(t, err, context.DeadlineExceeded, "100000 records failed", "no answer")
		if took := time.Since(start); took != time.Second {
			t.Errorf("Close took %v", took)
		}
		for n, count := range calls {
			if count != 1 {
				t.Fatalf("callback %d was told of the close %d times", n, count)
			}
		}
		must(t, r.Close(t.Context()))
	})
}

func TestCloseFromManyGoroutinesWhileSendsFail(t *testing.T) {
	inBubble(t, 2, 4, producer.Config{BufferBytes: 16 << 10}, func(t *testing.T, r *rig) {
		r.onProduce(func(n int, call *brokertest.Call) {
			if time.Sleep(time.Millisecond); n%2 == 0 {
				call.Drop()
			} else if n%3 == 0 {
				call.Fail(protocol.ErrNotLeaderOrFollower)
			}
		})
		var all sync.WaitGroup
		for _, call := range []func() error{
			func() error { _, err := r.Send(t.Context(), numbered(0)); return err },
			func() error { return r.Enqueue(t.Context(), sized("t", 500), func(producer.Receipt, error) {}) },
			func() error { time.Sleep(time.Millisecond); return r.Flush(t.Context()) },
		} {
			for range 3 {
				all.Go(func() {
					for !errors.Is(call(), ottla.ErrClosed) {
					}
				})
			}
		}
		time.Sleep(time.Second)
		for n := range 4 {
			ctx := within(t, time.Duration(n)*time.Millisecond)
			all.Go(func() { _ = r.Close(ctx) })
			all.Go(func() { _ = r.client.Close() })
		}
		all.Wait()
		wantError(t, r.TryEnqueue(numbered(0), nil), ottla.ErrClosed, producer.ErrNotWritten)
		_, err := producer.New(r.client, producer.Config{})
		wantError(t, err, ottla.ErrClosed)
	})
}

func TestClosingTheClientFailsWhatItsProducerHolds(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{Linger: time.Hour}, func(t *testing.T, r *rig) {
		var got outcomes
		r.enqueueEach(0, 1, &got)
		must(t, r.Enqueue(t.Context(), numbered(1), nil))
		must(t, r.client.Close())
		wantError(t, got.errs[0], ottla.ErrClosed, producer.ErrNotWritten)
		wantError(t, r.Close(t.Context()), "1 record failed")
	})
}

func TestACallbackCannotHangTheProducer(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{BufferBytes: 16 << 10}, func(t *testing.T, r *rig) {
		ran := false
		must(t, r.Enqueue(t.Context(), numbered(0), func(producer.Receipt, error) {
			ran = true
			wantError(t, r.Flush(t.Context()), "callback")
			wantError(t, r.Close(t.Context()), "callback")
			if _, err := r.Send(t.Context(), numbered(1)); err != nil {
				t.Errorf("Send from a callback: %v", err)
			}
			_, err := fill(t, func(ctx context.Context) error {
				return r.Enqueue(ctx, numbered(2), func(producer.Receipt, error) {})
			})
			wantError(t, err, producer.ErrBufferFull, "callback")
		}))
		must(t, r.Flush(t.Context()))
		if must(t, r.Close(t.Context())); !ran {
			t.Error("Flush did not wait for the callback")
		}
	})
}

func TestOtherGoroutinesMayFlushWhileACallbackRuns(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		must(t, r.Enqueue(t.Context(), numbered(0), func(producer.Receipt, error) { time.Sleep(time.Minute) }))
		synctest.Wait()
		start := time.Now()
		r.warm(0)
		sent := time.Since(start)
		if must(t, r.Flush(t.Context())); sent != 0 || time.Since(start) != time.Minute {
			t.Errorf("Send took %v and Flush %v", sent, time.Since(start))
		}
	})
}

func TestFlushesThatOverlapBothReportAFailure(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.onProduce(func(_ int, call *brokertest.Call) {
			time.Sleep(time.Second)
			call.Fail(protocol.ErrTopicAuthorizationFailed)
		})
		must(t, r.Enqueue(t.Context(), numbered(0), nil))
		other := make(chan error)
		go func() { other <- r.Flush(t.Context()) }()
		wantError(t, r.Flush(t.Context()), protocol.ErrTopicAuthorizationFailed)
		wantError(t, <-other, protocol.ErrTopicAuthorizationFailed)
		must(t, r.Flush(t.Context()))
	})
}

func TestFlushIsNotHeldUpByLaterRecords(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.onProduce(func(int, *brokertest.Call) { time.Sleep(time.Second) })
		must(t, r.Enqueue(t.Context(), numbered(0), nil))
		time.AfterFunc(time.Millisecond, func() { _ = r.TryEnqueue(sized("missing", 1), nil) })
		must(t, r.Flush(within(t, 2*time.Second)))
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	client, err := ottla.New(ottla.Config{Brokers: []string{"unused.test:1"}})
	must(t, err)
	defer client.Close()
	for want, cfg := range map[string]producer.Config{
		"Acks":            {Acks: 7},
		"DeliveryTimeout": {Linger: time.Minute, DeliveryTimeout: time.Second},
		"BufferBytes":     {BufferBytes: 32},
		"MaxRecordBytes":  {MaxRecordBytes: -1},
		"BatchBytes":      {BatchBytes: -1},
		"codec":           {Compression: 9},
		"1 to 9":          {Compression: compress.Gzip, CompressionLevel: 10},
		"no levels":       {Compression: compress.Snappy, CompressionLevel: 1},
	} {
		_, err := producer.New(client, cfg)
		wantError(t, err, want)
	}
}
