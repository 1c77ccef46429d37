package producer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// slowLink is a producer that writes as fast as it is let, and counts the outcomes.
type slowLink struct {
	*producer.Producer
	*brokertest.Cluster
	t                                      *testing.T
	taken, acked, notWritten, maybeWritten int
}

const slowRecord = 5000

func onSlowLink(t *testing.T, partitions int, cfg producer.Config, test func(*testing.T, *slowLink)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"t": partitions}})
		test(t, &slowLink{Producer: newProducer(t, quietClient(t, cluster), cfg), Cluster: cluster, t: t})
	})
}

func (l *slowLink) count(_ producer.Receipt, err error) {
	switch {
	case err == nil:
		l.acked++
	case errors.Is(err, producer.ErrMaybeWritten):
		l.maybeWritten++
	default:
		l.notWritten++
	}
}

// flood gives half of the records one key, so that the partitions' backlogs differ.
func (l *slowLink) flood(ctx context.Context, records int) {
	for n := range records {
		record := ottla.Record{Topic: "t", Key: []byte(strconv.Itoa(n % 2 * n)), Value: make([]byte, slowRecord)}
		if err := l.Enqueue(ctx, record, l.count); err != nil {
			wantError(l.t, err, producer.ErrBufferFull, context.DeadlineExceeded, "bytes of records a second")
			return
		}
		l.taken++
	}
}

func (l *slowLink) String() string {
	return fmt.Sprintf("of %d records, %d were acknowledged, %d not written and %d maybe written", l.taken, l.acked, l.notWritten, l.maybeWritten)
}

func TestAProducerThatOutrunsItsLinkDeliversEverything(t *testing.T) {
	for _, c := range []struct{ rate, partitions int }{{100_000, 24}, {20_000, 1}, {20_000, 24}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			onSlowLink(t, c.partitions, producer.Config{}, func(t *testing.T, l *slowLink) {
				l.SlowClients(0, c.rate)
				start := time.Now()
				l.flood(within(t, 150*time.Second), 1e6)
				wantError(t, l.TryEnqueue(sized("t", 1), nil), producer.ErrBufferFull)
				must(t, l.Close(t.Context()))
				if carried := int(time.Since(start).Seconds()) * c.rate / slowRecord; l.acked != l.taken || l.acked < carried*9/10 {
					t.Errorf("%v, and the link could carry %d", l, carried)
				}
			})
		})
	}
}

func TestASlowLinkDeliversEverythingToATopicThatIsBeingCreated(t *testing.T) {
	onSlowLink(t, 1, producer.Config{}, func(t *testing.T, l *slowLink) {
		l.SlowClients(0, 20_000)
		created := time.Now().Add(time.Second)
		l.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.MetadataRequest); ok && time.Now().Before(created) {
				call.Fail(protocol.ErrUnknownTopicOrPartition)
			}
		})
		l.flood(t.Context(), 600)
		must(t, l.Close(t.Context()))
		if l.acked != 600 {
			t.Error(l)
		}
	})
}

func TestAMissingTopicHoldsItsCallerBackOnlyForMoments(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		start := time.Now()
		for range 50 {
			must(t, r.Enqueue(t.Context(), sized("typo", 100_000), func(producer.Receipt, error) {}))
		}
		if took := time.Since(start); took > 5*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestAProducerThatOutrunsItsQuotaDeliversEverything(t *testing.T) {
	const rate, burst = 50_000, 10 * time.Second
	onSlowLink(t, 4, producer.Config{}, func(t *testing.T, l *slowLink) {
		paidUntil := time.Now().Add(-burst)
		l.Intercept(func(call *brokertest.Call) {
			if !isProduce(call) {
				return
			}
			time.Sleep(time.Millisecond)
			for _, batch := range batchesOf(call) {
				paidUntil = paidUntil.Add(time.Duration(len(batch)) * time.Second / rate)
			}
			call.Serve().(*kmsg.ProduceResponse).ThrottleMillis = int32(max(time.Until(paidUntil).Milliseconds(), 0))
		})
		for ctx := within(t, 200*time.Second); ctx.Err() == nil; {
			if l.Enqueue(ctx, sized("t", 150_000), l.count) == nil {
				l.taken++
			}
		}
		must(t, l.Close(t.Context()))
		if l.acked != l.taken || l.acked < 200*rate/150_000 {
			t.Error(l)
		}
	})
}

func TestALinkThatSlowsUnderABacklogCarriesOnlyWhatCanBeAnswered(t *testing.T) {
	for _, partitions := range []int{1, 24} {
		onSlowLink(t, partitions, producer.Config{}, func(t *testing.T, l *slowLink) {
			const rate = 100_000
			l.flood(t.Context(), 3000)
			must(t, l.Flush(t.Context()))
			l.SlowClients(0, rate)
			start := time.Now()
			l.taken, l.acked = 0, 0
			l.flood(within(t, 200*time.Second), 1e6)
			must(t, l.Close(t.Context()))
			if carried := int(time.Since(start).Seconds()) * rate / slowRecord; l.maybeWritten > 0 || l.notWritten == 0 || l.acked < carried*9/10 {
				t.Errorf("with %d partitions: %v, and the link could carry %d", partitions, l, carried)
			}
		})
	}
}

func TestABusyCallerDoesNotStarveAnotherOnASlowLink(t *testing.T) {
	onSlowLink(t, 2, producer.Config{}, func(t *testing.T, l *slowLink) {
		l.SlowClients(0, 200_000)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			for l.EnqueueTo(ctx, 0, sized("t", slowRecord), nil) == nil && ctx.Err() == nil {
			}
		}()
		time.Sleep(30 * time.Second)
		for range 5 {
			must(t, l.EnqueueTo(within(t, 5*time.Second), 1, numbered(0), nil))
		}
		_, err := l.SendTo(within(t, 20*time.Second), 1, numbered(0))
		must(t, err)
	})
}

func TestAGuessAtTheLinksRateRefusesNothing(t *testing.T) {
	for name, state := range map[string]standin.State{"silent": standin.Silent, "down": standin.Down} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
				r.Set(standin.Addr(0), state)
				ctx := within(t, time.Second)
				for range 500 {
					must(t, r.Enqueue(ctx, sized("t", 10_000), nil))
					must(t, r.TryEnqueue(sized("t", 10_000), nil))
				}
				r.Set(standin.Addr(0), standin.Up)
				must(t, r.Close(t.Context()))
			})
		})
	}
}

func TestOnePauseOfTheBrokerFailsNothingEarly(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{DeliveryTimeout: 25 * time.Second}, func(t *testing.T, r *rig) {
		r.warm(0)
		r.onProduce(func(n int, _ *brokertest.Call) {
			if n == 1 {
				time.Sleep(24 * time.Second)
			}
		})
		for range 500 {
			must(t, r.Enqueue(t.Context(), sized("t", 10_000), nil))
		}
		must(t, r.Flush(t.Context()))
	})
}

func TestFullRequestsToADistantBrokerAreNotHeldToFive(t *testing.T) {
	const roundTrip, requestBytes, records = 100 * time.Millisecond, 100_000, 2000
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": 16})
		cfg := delayed(cluster.Config(), roundTrip)
		p := newProducer(t, connect(t, cfg), producer.Config{MaxRequestBytes: requestBytes})
		_, err := p.Send(t.Context(), numbered(0))
		must(t, err)
		start := time.Now()
		for n := range int32(records) {
			must(t, p.EnqueueTo(t.Context(), n%16, sized("t", slowRecord), nil))
		}
		must(t, p.Flush(t.Context()))
		if took, withFive := time.Since(start), records*slowRecord/(5*requestBytes)*roundTrip; took > withFive/2 {
			t.Errorf("it took %v, and five requests at a time would take %v", took, withFive)
		}
	})
}
