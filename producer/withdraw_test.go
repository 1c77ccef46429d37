package producer_test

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
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// obstacles keep records from being stored, each at another stage of their way.
var obstacles = map[string]func(*rig) (mend func()){
	"no metadata yet": func(r *rig) func() {
		time.Sleep(15 * time.Minute) // The producer forgets the topic.
		mended := make(chan struct{})
		r.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
				<-mended
			}
		})
		return func() { close(mended) }
	},
	"node down": func(r *rig) func() {
		r.Set(standin.Addr(0), standin.Down)
		synctest.Wait()
		return func() { r.Set(standin.Addr(0), standin.Up) }
	},
	"refused before the append": func(r *rig) func() {
		return r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(protocol.ErrNotEnoughReplicas) })
	},
}

func TestASendWhoseContextEndsIsWithdrawn(t *testing.T) {
	padded := func(n int) ottla.Record { return ottla.Record{Topic: "t", Value: fmt.Appendf(nil, "%200d", n)} }
	for name, obstruct := range obstacles {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, 1, producer.Config{Compression: compress.Snappy, Linger: time.Hour}, func(t *testing.T, r *rig) {
				r.warm(0)
				mend := obstruct(r)
				var got outcomes
				for n := 1; n < 10; n++ {
					must(t, r.Enqueue(t.Context(), padded(n), got.note))
					_, err := r.Send(within(t, 100*time.Millisecond), padded(-n))
					wantError(t, err, context.DeadlineExceeded, producer.ErrNotWritten)
				}
				mend()
				must(t, r.Flush(t.Context()))
				got.wantOffsetsFrom(t, 1, 9)
				r.wantLog(0, upTo(10))
			})
		})
	}
}

func TestWithdrawnRecordsLeaveNothingToWaitFor(t *testing.T) {
	for name, obstruct := range obstacles {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
				r.warm(0)
				mend := obstruct(r)
				for range 5 {
					_, err := r.Send(within(t, 100*time.Millisecond), numbered(-1))
					wantError(t, err, producer.ErrNotWritten)
				}
				must(t, r.Flush(within(t, time.Millisecond)))
				if status := r.Status(); status.BufferedBytes != 0 || status.OldestAge != 0 {
					t.Errorf("the status is %+v", status)
				}
				mend()
				_, err := r.Send(t.Context(), numbered(1))
				must(t, err)
				r.wantLog(0, upTo(2))
			})
		})
	}
}

func TestASendThatMayHaveBeenStoredIsNotWithdrawn(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		mend := r.onProduce(func(_ int, call *brokertest.Call) { call.Drop() })
		_, err := r.Send(within(t, time.Second), numbered(0))
		wantError(t, err, producer.ErrMaybeWritten)
		mend()
		must(t, r.Flush(t.Context()))
		r.wantLog(0, upTo(1))
	})
}

func TestAWithdrawnRecordAbortsATransactionThatIsCommitting(t *testing.T) {
	inBubble(t, 1, 2, producer.Config{}, func(t *testing.T, r *rig) {
		l := newLedger(t, r.client, "t", producer.Config{})
		tx := l.begin("stored")
		mend := obstacles["refused before the append"](r)
		sent := make(chan error)
		go func() {
			_, err := tx.Send(within(t, time.Second), l.record("withdrawn"))
			sent <- err
		}()
		synctest.Wait()
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, producer.ErrNotWritten)
		wantClass(t, <-sent, producer.ErrAborted)
		mend()
		l.wantCommitted()
	})
}

// heldWriter reports a large write, and holds it until its gate is closed.
type heldWriter struct {
	net.Conn
	report func()
	gate   chan struct{}
}

func (w heldWriter) Write(b []byte) (int, error) {
	if len(b) >= 4<<10 {
		w.report()
		<-w.gate
	}
	return w.Conn.Write(b)
}

// The first record sets a batch's base time, and is the one that is withdrawn here.
func TestBehaviourABatchIsWholeAfterAWithdrawal(t *testing.T) {
	f := setUp(t, producer.Config{}, 1)
	reached, gate := make(chan struct{}), make(chan struct{})
	report := sync.OnceFunc(func() { close(reached) })
	cfg := f.cluster.Config()
	dial := cfg.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := dial(ctx, network, addr)
		return heldWriter{c, report, gate}, err
	}
	client := connect(t, cfg)
	p := newProducer(t, client, producer.Config{})
	_, err := client.Refresh(t.Context(), f.topic)
	must(t, err)
	must(t, p.Enqueue(t.Context(), f.padded(0, 8<<10), nil))
	<-reached // The first batch is now held in its write.

	at := time.Now().Truncate(time.Millisecond)
	_, err = p.Send(within(t, 200*time.Millisecond), ottla.Record{Topic: f.topic, Time: at})
	wantError(t, err, producer.ErrNotWritten)
	kept := f.padded(1, 0)
	kept.Time = at.Add(-time.Minute)
	must(t, p.Enqueue(t.Context(), kept, nil))
	close(gate)
	must(t, p.Flush(t.Context()))
	if log := readLog(t, f.client, f.topic, 0); !slices.Equal(numbersIn(log), upTo(2)) || !log[1].Time.Equal(kept.Time) {
		t.Errorf("the log holds %v, the last at %v", numbersIn(log), log[len(log)-1].Time)
	}
}
