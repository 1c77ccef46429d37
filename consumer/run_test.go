package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/protocol"
)

func TestOrderDecidesWhatRunsAtOnce(t *testing.T) {
	cases := map[string]struct {
		order consumer.Order
		keys  int
		want  int64
	}{
		"many keys fill the slots":          {consumer.ByKey, 50, 8},
		"one call for each key":             {consumer.ByKey, 3, 6},
		"records without a key are free":    {consumer.ByKey, 0, 8},
		"one call for each partition":       {consumer.ByPartition, 50, 2},
		"unordered ignores even one's keys": {consumer.Unordered, 1, 8},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			simulate(t, 2, func(s sim) {
				s.fill(orders, 2, 100, tc.keys)
				var handled tally
				var active atomic.Int64
				s.run(s.reader(consumer.Config{Concurrency: 8, Order: tc.order}), func(ctx context.Context, m consumer.Message) error {
					active.Add(1)
					defer active.Add(-1)
					time.Sleep(100 * time.Millisecond)
					return handled.handle(ctx, m)
				})
				if s.pass(750 * time.Millisecond); active.Load() != tc.want {
					s.Errorf("%d handlers are running, want %d", active.Load(), tc.want)
				}
				if s.awaitCount(&handled, 200); tc.order != consumer.Unordered {
					s.expectOnceInKeyOrder(&handled, 2, 100)
				}
			})
		})
	}
}

func TestASlowKeyHoldsUpOnlyItselfWithinTheWindow(t *testing.T) {
	cases := map[string]struct {
		keys string
		want int
	}{
		"until its records fill the window": {strings.Repeat("ab", 200), 9},
		"however far ahead the others are":  {"a" + strings.Repeat("b", 399), 399},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				s.write(tp(orders, 0), keyed(tc.keys)...)
				var handled tally
				s.run(s.member(consumer.Config{Concurrency: 4, Window: 10}), func(ctx context.Context, m consumer.Message) error {
					if m.Offset == 0 {
						time.Sleep(20 * time.Second)
					}
					return handled.handle(ctx, m)
				})
				if s.pass(15 * time.Second); handled.len() != tc.want {
					s.Errorf("%d records were handled past the slow one, want %d", handled.len(), tc.want)
				}
				s.expectCommitted(billing, tp(orders, 0), 0)
				s.pass(15 * time.Second)
				s.expectOnceInKeyOrder(&handled, 1, 400)
				s.expectCommitted(billing, tp(orders, 0), 400)
			})
		})
	}
}

func TestStuckPartitionsLeaveTheBudgetToTheOthers(t *testing.T) {
	simulate(t, 9, func(s sim) {
		record := ottla.Record{Value: make([]byte, 4<<10)}
		for range 60 {
			for p := range 8 {
				s.write(tp(orders, p), record)
			}
		}
		var handled tally
		cfg := consumer.Config{Concurrency: 16, Order: consumer.ByPartition, Window: 2, Fetch: consumer.FetchConfig{BufferBytes: 1 << 20}}
		s.run(s.reader(cfg), func(ctx context.Context, m consumer.Message) error {
			if m.Partition < 8 {
				<-ctx.Done()
			}
			return handled.handle(ctx, m)
		})
		s.pass(time.Second)
		for range 200 {
			s.write(tp(orders, 8), record)
		}
		if s.pass(5 * time.Second); handled.len() != 200 {
			s.Errorf("%d of the healthy partition's 200 records were handled", handled.len())
		}
	})
}

func TestOneSlotIsSharedBetweenPartitions(t *testing.T) {
	simulate(t, 3, func(s sim) {
		s.fill(orders, 3, 500, 0)
		var handled [3]tally
		s.run(s.reader(consumer.Config{}), func(ctx context.Context, m consumer.Message) error {
			time.Sleep(10 * time.Millisecond)
			return handled[m.Partition].handle(ctx, m)
		})
		s.pass(3 * time.Second)
		for p := range handled {
			if n := handled[p].len(); n < 80 {
				s.Errorf("partition %d has had %d of 300 turns", p, n)
			}
		}
	})
}

func TestAStopFinishesBelowTheHighestStartedAndNothingAbove(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed("aaaabaaaa")...)
		var handled tally
		running := s.run(s.member(consumer.Config{Concurrency: 4}), func(ctx context.Context, m consumer.Message) error {
			time.Sleep(200 * time.Millisecond)
			return errors.Join(ctx.Err(), handled.handle(ctx, m))
		})
		s.pass(100 * time.Millisecond)
		s.must(running.stop())
		expectEqual(s.rig, "offsets", handled.sorted(), span(0, 5)...)
		s.expectCommitted(billing, tp(orders, 0), 5)
	})
}

// One consumer is stopped, paused and run again at random, while handlers fail at random.
func TestInterruptionsRepeatNothingAndLoseNothing(t *testing.T) {
	for seed := range uint64(12) {
		simulate(t, 3, func(s sim) {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 5 {
				s.fill(orders, 3, 40, 5)
			}
			cfg := consumer.Config{
				Concurrency: []int{1, 6}[seed%2], Window: 30, Topics: []string{orders}, Group: []string{"", billing}[seed/2%2],
				Failure: consumer.FailurePolicy{Attempts: 2, MinBackoff: 30 * time.Millisecond},
				Fetch:   consumer.FetchConfig{BufferBytes: 8 << 10, MaxWait: 10 * time.Millisecond},
			}
			c := s.consumer(cfg)
			var handled tally
			var failed [3][200]atomic.Bool
			handle := func(ctx context.Context, messages []consumer.Message) error {
				first := messages[0]
				time.Sleep(time.Duration(first.Offset*7%11) * time.Millisecond)
				if first.Offset%13 == 0 && !failed[first.Partition][first.Offset].Swap(true) {
					return errBoom
				}
				for _, m := range messages {
					_ = handled.handle(ctx, m)
				}
				return nil
			}
			for handled.len() < 600 && s.ctx.Err() == nil {
				running := s.start(func(ctx context.Context) error {
					if seed >= 8 {
						return c.RunBatch(ctx, consumer.BatchLimits{Size: 4, Wait: 5 * time.Millisecond}, handle)
					}
					return c.Run(ctx, func(ctx context.Context, m consumer.Message) error { return handle(ctx, []consumer.Message{m}) })
				})
				for range 4 {
					partition := tp(orders, random.IntN(3))
					time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
					_ = c.Pause(partition) // it may not be assigned yet
					time.Sleep(time.Duration(random.IntN(3)) * 5 * time.Millisecond)
					_ = c.Resume(partition)
				}
				s.must(running.stop())
			}
			s.expectOnceInKeyOrder(&handled, 3, 200)
		})
	}
}

func TestSeekAndPauseTakeEffectUnderRun(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 10, 1)
			c := s.member(consumer.Config{Concurrency: concurrency})
			var handled tally
			running := s.run(c, func(ctx context.Context, m consumer.Message) error {
				switch _ = handled.handle(ctx, m); handled.len() {
				case 3:
					return c.Seek(m.TopicPartition(), consumer.AtOffset(7))
				case 5:
					return c.Pause(m.TopicPartition())
				case 6:
					return c.Seek(m.TopicPartition(), consumer.Earliest())
				case 8:
					return c.Seek(m.TopicPartition(), consumer.Latest())
				}
				return nil
			})
			s.pass(10 * time.Second)
			expectEqual(s.rig, "offsets before Resume", offsetsOf(handled.all()), 0, 1, 2, 7, 8)
			s.expectCommitted(billing, tp(orders, 0), 9)
			s.must(c.Resume(tp(orders, 0)))
			s.pass(10 * time.Second)
			s.must(running.stop())
			expectEqual(s.rig, "offsets", offsetsOf(handled.all()), 0, 1, 2, 7, 8, 9, 0, 1)
			s.expectCommitted(billing, tp(orders, 0), 10)
		})
	}
}

func TestABackoffHoldsItsKeyAndFreesItsSlot(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed("aabc")...)
		var calls diary
		began := time.Now()
		c := s.member(consumer.Config{Failure: consumer.FailurePolicy{Attempts: 3, MinBackoff: time.Second, Skip: true}})
		running := s.run(c, func(_ context.Context, m consumer.Message) error {
			if calls.add("%d at %ds", m.Offset, time.Since(began)/time.Second); m.Offset == 0 {
				return errBoom
			}
			return nil
		})
		s.pass(10 * time.Second)
		s.must(running.stop())
		expectEqual(s.rig, "calls", calls.all(), "0 at 0s", "2 at 0s", "3 at 0s", "0 at 1s", "0 at 3s", "1 at 3s")
		s.expectLogged("skips", "group=billing", "topic=orders", "partition=0", "offset=0", "attempts=3", "boom")
		s.expectCommitted(billing, tp(orders, 0), 4)
	})
}

func TestMarkedErrorsChangeWhatCountsAsAnAttempt(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed("ab")...)
		var calls [2]atomic.Int64
		c := s.member(consumer.Config{Failure: consumer.FailurePolicy{Attempts: 3, DeadLetterTopic: "dead"}})
		running := s.run(c, func(_ context.Context, m consumer.Message) error {
			switch n := calls[m.Offset].Add(1); {
			case m.Offset == 1:
				return consumer.Permanent(errBoom)
			case n <= 15:
				return fmt.Errorf("saving: %w", consumer.Outage(errBoom))
			}
			return nil
		})
		s.pass(62 * time.Second)
		if err := c.Status().Reason; !errors.Is(err, consumer.ErrStuck) || !errors.Is(err, errBoom) {
			s.Errorf("in a long outage the status says %v", err)
		}
		if s.pass(time.Minute); !c.Status().Ready || calls[0].Load() != 16 || calls[1].Load() != 1 {
			s.Errorf("the records were tried %d and %d times, and the status says %v", calls[0].Load(), calls[1].Load(), c.Status().Reason)
		}
		s.must(running.stop())
		letters := s.consumer(consumer.Config{Topics: []string{"dead"}})
		if got, _ := s.read(letters, 1); string(got[0].Key) != "b" || letters.Status().Lag != 0 {
			s.Errorf("the dead letters begin with %q, and %d more follow", got[0].Key, letters.Status().Lag)
		}
	})
}

func TestAStopIsNoAttemptAndDoesNotWaitOutABackoff(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 3, 1)
		c := s.member(consumer.Config{Concurrency: 2, Failure: consumer.FailurePolicy{MinBackoff: time.Hour, Skip: true}})
		running := s.start(func(outer context.Context) error {
			return c.Run(outer, func(_ context.Context, m consumer.Message) error {
				switch {
				case m.Offset == 0:
					return nil
				case m.Partition == 0:
					return consumer.Outage(errBoom)
				}
				<-outer.Done()
				return outer.Err()
			})
		})
		s.pass(time.Second)
		began := time.Now()
		if s.must(running.stop()); time.Since(began) > time.Second {
			s.Errorf("the stop took %v", time.Since(began))
		}
		s.expectCommitted(billing, tp(orders, 0), 1)
		s.expectCommitted(billing, tp(orders, 1), 1)
	})
}

func TestAnOffsetWaitsForItsDeadLetter(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 3)
		heal := s.failAll(kmsg.Produce, protocol.ErrNotEnoughReplicas)
		c := s.member(consumer.Config{Concurrency: 2, Failure: consumer.FailurePolicy{DeadLetterTopic: "dead"}})
		running := s.run(c, func(_ context.Context, m consumer.Message) error {
			if m.Offset == 1 {
				runtime.Goexit()
			}
			return nil
		})
		s.pass(20 * time.Second)
		s.expectCommitted(billing, tp(orders, 0), 1)

		s.failAll(kmsg.Produce, protocol.ErrTopicAuthorizationFailed)
		heal()
		s.expectMentions(running.wait(), "offset 1", `dead-letter topic "dead"`, "TOPIC_AUTHORIZATION_FAILED", "goroutine")
		s.expectCommitted(billing, tp(orders, 0), 1)
	})
}

func TestNothingIsCommittedOnceBeforeCommitHasFailed(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		var calls atomic.Int64
		c := s.member(consumer.Config{BeforeCommit: func(context.Context) error {
			if calls.Add(1) == 1 {
				return errBoom
			}
			return nil
		}})
		if err := c.Run(s.ctx, new(tally).handle); !errors.Is(err, errBoom) {
			s.Errorf("Run: %v", err)
		}
		s.expectCommitted(billing, tp(orders, 0), 0)
	})
}

func TestAStopReportsACommitThatFails(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		s.failAll(kmsg.OffsetCommit, protocol.ErrCoordinatorLoadInProgress)
		running := s.run(s.member(consumer.Config{}), new(tally).handle)
		s.pass(6 * time.Second) // a periodic commit is retrying
		began := time.Now()
		if err := running.stop(); !errors.Is(err, protocol.ErrCoordinatorLoadInProgress) || time.Since(began) > 11*time.Second {
			s.Errorf("after %v, Run: %v", time.Since(began), err)
		}
	})
}

func TestAStuckHandlerIsReportedAndKeepsItsPartition(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 10, 1)
			var events diary
			c := s.member(consumer.Config{Concurrency: concurrency, Hooks: events.hooks()})
			if status := c.Status(); status.Ready {
				s.Error("ready before Run")
			}
			began := time.Now()
			s.run(c, func(_ context.Context, m consumer.Message) error {
				if m.Offset == 4 {
					time.Sleep(90 * time.Second)
				}
				return nil
			})
			s.pass(30 * time.Second)
			s.fill(orders, 1, 5, 1)
			s.pass(25 * time.Second)
			status := c.Status()
			if p := status.Partitions[0]; !status.Ready || p.Position != 4 || p.Lag != 11 || p.Committed != 4 || p.PendingSince.Sub(began) > time.Second {
				s.Errorf("the status is %+v", status)
			}
			s.pass(10 * time.Second)
			s.expectMentions(c.Status().Reason, `topic "orders" partition 0 offset 4`, "stuck")
			s.expectLogged("stuck", "topic=orders", "partition=0", "offset=4")

			s.pass(30 * time.Second)
			if status := c.Status(); !status.Ready || status.Lag != 0 || !status.Partitions[0].PendingSince.IsZero() {
				s.Errorf("afterwards the status is %+v", status)
			}
			expectEqual(s.rig, "hooks", events.all(), "assigned [orders-0]")
		})
	}
}

func TestLagStaysTrueWhilePaused(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		c := s.reader(consumer.Config{})
		s.expect(c, 0)
		s.must(c.Pause(tp(orders, 0)))
		s.pass(time.Second)
		s.fill(orders, 1, 10, 0)
		s.pass(10 * time.Second)
		if p := c.Status().Partitions[0]; p.Lag != 12 || p.Position != 1 || !p.Paused {
			s.Errorf("the status is %+v", p)
		}
	})
}

func TestBatchesLeaveWhenFullOrAfterTheWait(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 1)
		var calls diary
		began := time.Now()
		c := s.member(consumer.Config{Concurrency: 4})
		running := s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{Size: 4, Wait: 5 * time.Second}, func(_ context.Context, messages []consumer.Message) error {
				calls.add("%v at %ds", offsetsOf(messages), time.Since(began)/time.Second)
				return nil
			})
		})
		s.pass(2 * time.Second)
		s.fill(orders, 1, 1, 1)
		s.pass(10 * time.Second)
		s.fill(orders, 1, 1, 1)
		s.pass(time.Second)
		s.must(running.stop())
		expectEqual(s.rig, "calls", calls.all(), "[0 1 2 3] at 0s", "[4 5 6 7] at 0s", "[8 9 10] at 5s")
		s.expectCommitted(billing, tp(orders, 0), 11)
	})
}

func TestOnlyTheBadRecordsOfABatchFollowThePolicy(t *testing.T) {
	run := func(s sim, policy consumer.FailurePolicy, stored *diary) *background {
		var records []ottla.Record
		for value := range strings.FieldsSeq("1 2 oops 4 -5 6") {
			records = append(records, ottla.Record{Value: []byte(value)})
		}
		s.write(tp(orders, 0), records...)
		c := s.member(consumer.Config{Failure: policy})
		return s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{Size: 3}, consumer.JSONBatch(func(_ context.Context, _ []consumer.Message, amounts []int) error {
				if slices.Min(amounts) < 0 {
					return errBoom
				}
				stored.add("%v", amounts)
				return nil
			}))
		})
	}
	simulate(t, 1, func(s sim) {
		var stored diary
		running := run(s, consumer.FailurePolicy{Skip: true}, &stored)
		s.pass(time.Second)
		s.must(running.stop())
		expectEqual(s.rig, "stored", stored.all(), "[1]", "[2]", "[4]", "[6]")
		s.expectCommitted(billing, tp(orders, 0), 6)
	})
	simulate(t, 1, func(s sim) {
		s.expectMentions(run(s, consumer.FailurePolicy{}, &diary{}).wait(), "offset 2", "decode")
		s.expectCommitted(billing, tp(orders, 0), 2)
	})
}

func TestJSONGivesATombstoneOnlyToATypeThatCanBeNil(t *testing.T) {
	type order struct{ ID int }
	var got []*order
	pointer := consumer.JSON(func(_ context.Context, _ consumer.Message, o *order) error { got = append(got, o); return nil })
	value := consumer.JSON(func(context.Context, consumer.Message, order) error { return nil })
	tombstone, full := consumer.Message{}, consumer.Message{Record: ottla.Record{Value: []byte(`{"ID":7}`)}}
	if err := errors.Join(pointer(t.Context(), tombstone), pointer(t.Context(), full)); err != nil || got[0] != nil || got[1].ID != 7 {
		t.Errorf("decoded %v: %v", got, err)
	}
	if err := value(t.Context(), tombstone); err == nil {
		t.Error("a tombstone decoded as an empty order")
	}
}

// Without a group's assignment, a consumer keeps its positions from one Run to the next.
func TestTheRunAfterAFailedBeforeCommitRepeatsWhatWasNotFlushed(t *testing.T) {
	for _, flushed := range []int{0, 3} {
		simulate(t, 1, func(s sim) {
			var broken atomic.Bool
			c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}}, BeforeCommit: func(context.Context) error {
				if broken.Swap(false) {
					return errBoom
				}
				return nil
			}})
			running := s.run(c, new(tally).handle)
			if flushed > 0 {
				s.fill(orders, 1, flushed, 0)
				s.pass(6 * time.Second)
			}
			broken.Store(true)
			s.fill(orders, 1, 2, 0)
			if err := running.wait(); !errors.Is(err, errBoom) {
				s.Errorf("Run: %v", err)
			}
			var again tally
			s.run(c, again.handle)
			s.pass(2 * time.Second)
			expectEqual(s.rig, "offsets", again.sorted(), span(int64(flushed), int64(flushed)+2)...)
		})
	}
}
