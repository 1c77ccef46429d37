package producer_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// work stands in for a consumer's handler.
type work struct {
	mu       sync.Mutex
	holds    int
	released []error
}

func (w *work) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, core.WorkKey{}, w)
}

func (w *work) Hold() core.Hold {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds++
	return w
}

func (w *work) Release(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.released = append(w.released, err)
}

func (w *work) want(t *testing.T, holds, releases, failures int) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	failed := 0
	for _, err := range w.released {
		if _, ok := errors.AsType[*producer.Error](err); ok {
			failed++
		}
	}
	if w.holds != holds || len(w.released) != releases || failed != failures {
		t.Errorf("%d holds were released with %v; want %d holds, %d releases and %d failures", w.holds, w.released, holds, releases, failures)
	}
}

// failRecord has the broker answer one record, which has no callback, with code.
func (r *rig) failRecord(ctx context.Context, code protocol.Error) {
	r.t.Helper()
	defer r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(code) })()
	must(r.t, r.Enqueue(ctx, numbered(0), nil))
	time.Sleep(time.Second)
}

func wantFailed(t *testing.T, err error, records int) {
	t.Helper()
	if failures, ok := errors.AsType[*producer.FlushError](err); !ok || failures.Failed != records {
		t.Errorf("got %v, want a FlushError of %d records", err, records)
	}
}

func TestAHoldLastsUntilItsRecordIsAnswered(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		var w work
		ctx := w.context(t.Context())
		for n := range 100 { // These wait for metadata first.
			must(t, r.Enqueue(ctx, numbered(n), nil))
		}
		w.want(t, 100, 0, 0)
		must(t, r.Flush(ctx))
		w.want(t, 100, 100, 0)
		if first := readLog(t, r.client, "t", 0)[0]; first.batch.Count != 100 {
			t.Errorf("the first batch has %d of 100 held records", first.batch.Count)
		}

		_, err := r.Send(ctx, numbered(0))
		must(t, err)
		wantError(t, r.EnqueueTo(ctx, 7, numbered(0), nil), producer.ErrNotWritten)
		w.want(t, 101, 101, 0)

		r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(protocol.ErrPolicyViolation) })
		proceed := make(chan struct{})
		must(t, r.Enqueue(ctx, numbered(0), func(producer.Receipt, error) { <-proceed }))
		must(t, r.Enqueue(ctx, numbered(0), nil))
		time.Sleep(time.Second)
		w.want(t, 103, 102, 1)
		close(proceed)
		wantFailed(t, r.Flush(ctx), 1)
		w.want(t, 103, 103, 1)
	})
}

func TestAHoldIsReleasedWhenTheProducerCloses(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		var w work
		must(t, r.Enqueue(w.context(t.Context()), ottla.Record{Topic: "absent"}, nil))
		err := r.Close(within(t, time.Second))
		wantError(t, err, producer.ErrNotWritten)
		if errors.Is(err, producer.ErrMaybeWritten) {
			t.Errorf("%v matches ErrMaybeWritten", err)
		}
		w.want(t, 1, 1, 1)
	})
}

func TestAFlushScopeKeepsItsOwnAccount(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.failRecord(ctx, protocol.ErrPolicyViolation)
		first, second := core.NewFlushScope().Context(ctx), core.NewFlushScope().Context(ctx)
		must(t, r.Flush(first))
		r.failRecord(ctx, protocol.ErrPolicyViolation)
		r.failRecord(new(work).context(ctx), protocol.ErrPolicyViolation)
		wantFailed(t, r.Flush(first), 1)
		must(t, r.Flush(first))
		wantFailed(t, r.Flush(ctx), 3)
		must(t, r.Flush(ctx))

		// Many more scopes come and go than the producer keeps apart.
		for range 200 {
			passing := core.NewFlushScope().Context(ctx)
			r.failRecord(ctx, protocol.ErrPolicyViolation)
			wantFailed(t, r.Flush(passing), 1)
		}
		wantFailed(t, r.Flush(second), 202) // The failure before the scope has been merged with later ones.
		must(t, r.Flush(second))
		wantError(t, r.Flush(first), protocol.ErrPolicyViolation)
		must(t, r.Flush(first))
	})
}

func TestAFlushErrorIsNotWrittenOnlyIfEveryRecordIs(t *testing.T) {
	wantDoubt := func(t *testing.T, err error) {
		t.Helper()
		wantError(t, err, producer.ErrMaybeWritten)
		failures, _ := errors.AsType[*producer.FlushError](err)
		one, _ := errors.AsType[*producer.Error](err)
		if errors.Is(err, producer.ErrNotWritten) || failures != nil && errors.Is(failures, producer.ErrNotWritten) || !errors.Is(one, producer.ErrMaybeWritten) {
			t.Errorf("%v says that its records can be sent again", err)
		}
	}
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		refuseTen := func() {
			for range 10 {
				r.failRecord(ctx, protocol.ErrPolicyViolation)
			}
		}
		refuseTen()
		err := r.Flush(ctx)
		wantError(t, err, producer.ErrNotWritten, protocol.ErrPolicyViolation)
		if errors.Is(err, producer.ErrMaybeWritten) {
			t.Errorf("%v matches ErrMaybeWritten", err)
		}

		refuseTen()
		r.failRecord(ctx, protocol.ErrUnknownServerError)
		refuseTen()
		err = r.Flush(ctx)
		wantDoubt(t, err)
		wantError(t, err, protocol.ErrPolicyViolation, protocol.ErrUnknownServerError)

		refuseTen()
		r.onProduce(func(_ int, call *brokertest.Call) { stall(call) })
		must(t, r.Enqueue(ctx, numbered(0), nil))
		synctest.Wait()
		err = r.Flush(within(t, time.Second))
		wantDoubt(t, err)
		wantError(t, err, context.DeadlineExceeded, protocol.ErrPolicyViolation)
		wantFailed(t, err, 10)
		wantDoubt(t, r.Flush(within(t, time.Second)))
	})
}

// A span gives each record a callback, which must not pass for the caller's.
func TestAHoldHearsOfAFailureUnderTracing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": 1})
		cfg := cluster.Config()
		cfg.TracerProvider = sdktrace.NewTracerProvider()
		client := connect(t, cfg)
		r := &rig{cluster, newProducer(t, client, producer.Config{}), t, client}
		var w work
		r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(protocol.ErrPolicyViolation) })
		must(t, r.Enqueue(w.context(t.Context()), numbered(0), nil))
		must(t, r.Enqueue(w.context(t.Context()), numbered(1), func(producer.Receipt, error) {}))
		wantFailed(t, r.Flush(t.Context()), 1)
		w.want(t, 2, 2, 1)
	})
}
