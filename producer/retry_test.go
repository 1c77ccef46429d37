package producer_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

var noLinger = producer.Config{Linger: -1}

// enqueueEach gives records from to to-1 a batch each, for as long as there are free slots.
func (r *rig) enqueueEach(from, to int, got *outcomes) {
	for n := from; n < to; n++ {
		must(r.t, r.EnqueueTo(r.t.Context(), 0, numbered(n), got.note))
		synctest.Wait()
	}
}

func TestOrderSurvivesALeaderMoveWithFiveInFlight(t *testing.T) {
	inBubble(t, 2, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.warm(0)
		release := make(chan struct{})
		var sequences []int32
		r.onProduce(func(n int, call *brokertest.Call) {
			if n == 1 {
				<-release
				call.Fail(protocol.ErrNotLeaderOrFollower)
			}
			if n <= 6 {
				sequences = append(sequences, batchesOf(call)[0].Header().BaseSequence)
			}
		})
		var got outcomes
		for n := 1; n < 100; n++ {
			must(t, r.Enqueue(t.Context(), numbered(n), got.note))
			time.Sleep(6 * time.Millisecond)
			if n == 20 {
				r.Elect(func(int32) int32 { return 1 })
				close(release)
			}
		}
		must(t, r.Flush(t.Context()))
		got.wantOffsetsFrom(t, 1, 99)
		if !slices.Equal(sequences, []int32{1, 2, 3, 4, 5, 1}) || r.Dials(standin.Addr(1)) == 0 {
			t.Errorf("the first requests had sequences %v, and the new leader was dialled %d times", sequences, r.Dials(standin.Addr(1)))
		}
		r.wantLog(0, upTo(100))
	})
}

func TestOneRequestIsInFlightUntilTheFirstAcknowledgement(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		r.onProduce(func(n int, call *brokertest.Call) {
			if n == 1 {
				time.Sleep(time.Second)
				call.Fail(protocol.ErrNotEnoughReplicas)
			}
		})
		var got outcomes
		r.enqueueEach(0, 5, &got)
		must(t, r.Flush(t.Context()))
		r.wantLog(0, upTo(5))
	})
}

func TestARetryIsTheSameBatch(t *testing.T) {
	for name, loseReply := range map[string]func(*brokertest.Call){
		"dropped connection":  (*brokertest.Call).Drop,
		"no reply":            stall,
		"broker's timeout":    func(call *brokertest.Call) { call.Fail(protocol.ErrRequestTimedOut) },
		"too few after write": func(call *brokertest.Call) { call.Fail(protocol.ErrNotEnoughReplicasAfterAppend) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
				r.warm(0)
				var first []byte
				var repeats atomic.Int32
				r.onProduce(func(n int, call *brokertest.Call) {
					if n > 1 && bytes.Equal(batchesOf(call)[0], first) {
						repeats.Add(1)
					} else if n == 1 {
						first = batchesOf(call)[0]
						call.Serve()
						time.Sleep(time.Second)
						loseReply(call)
					}
				})
				var got outcomes
				r.enqueueEach(1, 20, &got)
				must(t, r.Flush(t.Context()))
				got.wantOffsetsFrom(t, 1, 19)
				if repeats.Load() != 1 {
					t.Errorf("the first batch was sent again %d times, byte for byte; want once", repeats.Load())
				}
				r.wantLog(0, upTo(20))
			})
		})
	}
}

func TestANewEpochInOnePartitionLeavesAnotherInDoubtAlone(t *testing.T) {
	inBubble(t, 2, 2, noLinger, func(t *testing.T, r *rig) {
		r.warm(0, 1)
		var lost, refused atomic.Bool
		r.onProduce(func(_ int, call *brokertest.Call) {
			if batchesOf(call)[0] != nil && !lost.Swap(true) {
				call.Serve()
				time.Sleep(10 * time.Second)
				call.Drop()
			} else if batchesOf(call)[1] != nil && !refused.Swap(true) {
				call.Fail(protocol.ErrOutOfOrderSequenceNumber)
			}
		})
		var got outcomes
		r.enqueueEach(1, 2, &got)
		_, err := r.SendTo(t.Context(), 1, numbered(1))
		must(t, err)
		must(t, r.Flush(t.Context()))
		got.wantOffsetsFrom(t, 1, 1)
		r.wantLog(0, upTo(2))
		if log := readLog(t, r.client, "t", 1); len(log) != 2 || log[1].batch.ProducerEpoch != 1 || log[1].batch.BaseSequence != 0 {
			t.Errorf("partition 1 holds %+v", log)
		}
	})
}

func TestSequencesWrapToZero(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{Linger: time.Hour}, func(t *testing.T, r *rig) {
		_, err := r.client.Refresh(t.Context(), "t")
		must(t, err)
		r.SetSequence("t", 0, math.MaxInt32-4)
		r.onProduce(func(n int, call *brokertest.Call) {
			if call.Serve(); n == 2 {
				call.Drop()
			}
		})
		var got outcomes
		for from := 0; from < 9; from += 3 {
			r.enqueueEach(from, from+3, &got)
			must(t, r.Flush(t.Context()))
		}
		got.wantOffsetsFrom(t, 0, 9)
		log := readLog(t, r.client, "t", 0)
		if len(log) != 9 || log[3].batch.BaseSequence != math.MaxInt32-1 || log[6].batch.BaseSequence != 1 || log[6].batch.ProducerEpoch != 0 {
			t.Errorf("the log holds %+v", log)
		}
	})
}

func TestRecoveryFromARefusedProducerID(t *testing.T) {
	for code, wantNewID := range map[protocol.Error]bool{
		protocol.ErrUnknownProducerID: false, protocol.ErrOutOfOrderSequenceNumber: false,
		protocol.ErrInvalidProducerEpoch: true, protocol.ErrInvalidProducerIDMapping: true,
	} {
		t.Run(code.Error(), func(t *testing.T) {
			inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
				r.warm(0)
				old := readLog(t, r.client, "t", 0)[0].batch
				r.onProduce(func(_ int, call *brokertest.Call) {
					if h := batchesOf(call)[0].Header(); h.ProducerID == old.ProducerID && h.ProducerEpoch == old.ProducerEpoch {
						time.Sleep(time.Second)
						call.Fail(code)
					}
				})
				var got outcomes
				r.enqueueEach(1, 10, &got)
				must(t, r.Flush(t.Context()))
				got.wantOffsetsFrom(t, 1, 9)
				r.wantLog(0, upTo(10))
				if h := readLog(t, r.client, "t", 0)[1].batch; (h.ProducerID != old.ProducerID) != wantNewID || h.BaseSequence != 0 {
					t.Errorf("after %+v came %+v", old, h)
				}
			})
		})
	}
}

func TestABatchInDoubtFailsRatherThanTakeANewEpoch(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		r.warm(0)
		r.onProduce(func(n int, call *brokertest.Call) {
			switch n {
			case 1:
				call.Serve()
				call.Drop()
			case 2:
				call.Fail(protocol.ErrUnknownProducerID)
			}
		})
		_, err := r.Send(t.Context(), numbered(1))
		wantError(t, err, producer.ErrMaybeWritten, protocol.ErrUnknownProducerID)
		_, err = r.Send(t.Context(), numbered(2))
		must(t, err)
		r.wantLog(0, upTo(3))
	})
}

func TestTheDeliveryTimeoutKeepsTheCauseAndTheOutcome(t *testing.T) {
	failWith := func(code protocol.Error) func(*rig) func() {
		return func(r *rig) func() { return r.onProduce(func(_ int, call *brokertest.Call) { call.Fail(code) }) }
	}
	for name, c := range map[string]struct {
		fault func(*rig) (mend func())
		wants []any
	}{
		"refused before the append": {failWith(protocol.ErrNotEnoughReplicas), []any{producer.ErrNotWritten, protocol.ErrNotEnoughReplicas}},
		"refused after the append":  {failWith(protocol.ErrRequestTimedOut), []any{producer.ErrMaybeWritten, protocol.ErrRequestTimedOut}},
		"node down": {func(r *rig) func() {
			r.Set(standin.Addr(0), standin.Down)
			synctest.Wait()
			return func() { r.Set(standin.Addr(0), standin.Up) }
		}, []any{producer.ErrNotWritten, standin.Addr(0), "refused"}},
		"node silent": {func(r *rig) func() {
			r.Set(standin.Addr(0), standin.Silent)
			return func() { r.Set(standin.Addr(0), standin.Up) }
		}, []any{producer.ErrMaybeWritten, standin.Addr(0), "no answer"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, 1, producer.Config{DeliveryTimeout: 10 * time.Second}, func(t *testing.T, r *rig) {
				r.warm(0)
				mend, start := c.fault(r), time.Now()
				_, err := r.Send(t.Context(), numbered(-1))
				wantError(t, err, append(c.wants, producer.ErrDeliveryTimeout, `"t" partition 0`)...)
				if took := time.Since(start); took < 10*time.Second || took > 10*time.Second+10*time.Millisecond {
					t.Errorf("it failed after %v", took)
				}
				if status := r.Status(); status.BufferedBytes != 0 || !errors.Is(status.LastErr, producer.ErrDeliveryTimeout) {
					t.Errorf("the status is %+v", status)
				}
				mend()
				_, err = r.Send(t.Context(), numbered(1))
				must(t, err)
				r.wantLog(0, upTo(2))
			})
		})
	}
}

func TestCancellingOneSendLeavesItsBatchAlone(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		// The first request holds the only slot, so that the two calls share the second.
		releases := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
		var sizes []int32
		r.onProduce(func(n int, call *brokertest.Call) {
			sizes = append(sizes, batchesOf(call)[0].Header().Count)
			<-releases[n-1]
		})
		ctx, cancel := context.WithCancel(t.Context())
		var errs [3]chan error
		for n, ctx := range []context.Context{t.Context(), ctx, t.Context()} {
			errs[n] = make(chan error, 1)
			go func() {
				_, err := r.Send(ctx, numbered(n))
				errs[n] <- err
			}()
			synctest.Wait()
		}
		close(releases[0])
		synctest.Wait()
		cancel()
		wantError(t, <-errs[1], context.Canceled, producer.ErrMaybeWritten)
		close(releases[1])
		must(t, <-errs[2])
		if !slices.Equal(sizes, []int32{1, 2}) {
			t.Errorf("the batches held %v records", sizes)
		}
		_, err := r.Send(ctx, numbered(3))
		wantError(t, err, context.Canceled, producer.ErrNotWritten)
		r.wantLog(0, upTo(3))
	})
}

func TestALeaderHintIsFollowedAtOnce(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		r.warm(0)
		r.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.MetadataRequest); ok {
				stall(call)
			}
		})
		r.onProduce(func(n int, call *brokertest.Call) {
			if n > 1 {
				return
			}
			refusal := kmsg.NewProduceResponseTopicPartition()
			refusal.ErrorCode = int16(protocol.ErrNotLeaderOrFollower)
			refusal.CurrentLeader.LeaderID, refusal.CurrentLeader.LeaderEpoch = 7, 50
			call.Reply(&kmsg.ProduceResponse{
				Topics:  []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{refusal}}},
				Brokers: []kmsg.ProduceResponseBroker{{NodeID: 7, Host: "hinted.test", Port: 9092}},
			})
		})
		start := time.Now()
		_, err := r.Send(t.Context(), numbered(1))
		if must(t, err); time.Since(start) != 0 || r.Dials("hinted.test:9092") != 1 {
			t.Errorf("it took %v, and the hinted node was dialled %d times", time.Since(start), r.Dials("hinted.test:9092"))
		}
	})
}

func TestAThrottleHoldsBackTheNextRequest(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		var arrivals []time.Time
		r.onProduce(func(n int, call *brokertest.Call) {
			if arrivals = append(arrivals, time.Now()); n == 1 {
				call.Serve().(*kmsg.ProduceResponse).ThrottleMillis = 40_000 // beyond the request timeout
			}
		})
		r.warm(0)
		var got outcomes
		r.enqueueEach(1, 10, &got)
		must(t, r.Flush(t.Context()))
		got.wantOffsetsFrom(t, 1, 9)
		if len(arrivals) != 2 || arrivals[1].Sub(arrivals[0]) != 40*time.Second {
			t.Errorf("requests came at %v", arrivals)
		}
	})
}

func TestOnlyEnqueueLingers(t *testing.T) {
	for linger, want := range map[time.Duration]time.Duration{0: 5 * time.Millisecond, -1: 0, time.Hour: time.Hour} {
		inBubble(t, 1, 1, producer.Config{Linger: linger, BatchBytes: 1000}, func(t *testing.T, r *rig) {
			waitFor := func(value []byte) time.Duration {
				start, done := time.Now(), make(chan error)
				record := numbered(0)
				record.Value = value
				must(t, r.Enqueue(t.Context(), record, func(_ producer.Receipt, err error) { done <- err }))
				must(t, <-done)
				return time.Since(start)
			}
			if small, full := waitFor(nil), waitFor(make([]byte, 1000)); small != want || full != 0 {
				t.Errorf("with Linger %v a record waited %v and a full batch %v", linger, small, full)
			}
			start := time.Now()
			r.warm(0)
			must(t, r.Enqueue(t.Context(), numbered(0), nil))
			if must(t, r.Flush(t.Context())); time.Since(start) != 0 {
				t.Errorf("with Linger %v, Send and Flush took %v", linger, time.Since(start))
			}
		})
	}
}

func TestATopicThatWentIdleComesBackWithoutLoss(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.warm(0)
		time.Sleep(15 * time.Minute)
		if topics := r.client.Cluster().Topics(); len(topics) != 0 {
			t.Errorf("the snapshot still holds %v", topics)
		}
		_, err := r.Send(t.Context(), numbered(1)) // under the old numbers this would pass for a repeat
		must(t, err)
		r.wantLog(0, upTo(2))
	})
}

func TestABrokerRestartLosesAndRepeatsNothing(t *testing.T) {
	inBubble(t, 1, 1, noLinger, func(t *testing.T, r *rig) {
		var got outcomes
		for n := range 3000 {
			if must(t, r.Enqueue(t.Context(), numbered(n), got.note)); n%500 == 499 {
				r.Restart()
				time.Sleep(time.Duration(n%3) * 40 * time.Millisecond)
			}
		}
		must(t, r.Flush(t.Context()))
		got.wantOffsetsFrom(t, 0, 3000)
		r.wantLog(0, upTo(3000))
	})
}
