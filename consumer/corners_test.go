package consumer_test

// These are the places where two of stopping, evicting, renewing and recreating meet.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func TestAChunkThatArrivesAfterADrainHasTimedOutSkipsNothing(t *testing.T) {
	simulate(t, 2, func(s sim) {
		var slow atomic.Bool
		c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}, tp(orders, 1): {}},
			Concurrency: 2, Order: consumer.ByPartition, DrainTimeout: 3 * time.Second, CommitInterval: 100 * time.Millisecond,
			BeforeCommit: func(context.Context) error {
				if slow.CompareAndSwap(true, false) {
					time.Sleep(2 * time.Second)
				}
				return nil
			}})
		s.write(tp(orders, 0), numbered(2, 0)...)
		run := s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{Size: 10}, func(ctx context.Context, ms []consumer.Message) error {
				if ms[0].Partition == 0 {
					<-ctx.Done()
					return ctx.Err()
				}
				return nil
			})
		})
		s.pass(time.Second)
		s.write(tp(orders, 0), numbered(3, 0)...) // 2..4 wait in the input
		s.pass(time.Second)
		s.must(c.Assign(byHand{tp(orders, 1): {}}))
		s.pass(2500 * time.Millisecond)
		slow.Store(true)
		s.write(tp(orders, 1), numbered(1, 0)...) // a round is under way when DrainTimeout ends
		s.pass(time.Second)
		s.write(tp(orders, 0), numbered(1, 0)...) // 5
		s.pass(5 * time.Second)
		s.must(run.stop())
		s.must(c.Close(s.ctx))
		var handled tally
		s.run(s.member(consumer.Config{}), handled.handle)
		s.pass(20 * time.Second)
		expectEqual(s.rig, "next owner", handled.sorted(), span(0, 6)...)
	})
}

func TestACommitWithoutATopicIDIsNotRenewedOntoARecreatedTopic(t *testing.T) {
	for _, how := range []string{"close", "paused"} {
		t.Run(how, func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				s.fill(orders, 1, 10, 0)
				m, err := membership.NewMember(s.client, billing, group.Config{})
				s.must(err)
				s.must(m.CommitUnjoined(s.ctx, offsets{tp(orders, 0): {Offset: 10}}, nil)) // as other clients commit
				s.must(m.Close(s.ctx))
				c := s.member(consumer.Config{})
				_ = s.pollFor(c, 8*time.Second)
				if how == "paused" {
					s.must(c.Pause(tp(orders, 0)))
				}
				s.recreate(orders)
				s.fill(orders, 1, 20, 0)
				s.pass(time.Second)
				if how == "paused" {
					_ = s.pollFor(c, 30*time.Second)
				}
				s.must(c.Close(s.ctx))
				var handled tally
				s.run(s.member(consumer.Config{}), handled.handle)
				s.pass(20 * time.Second)
				expectEqual(s.rig, "new topic", handled.sorted(), span(0, 20)...)
			})
		})
	}
}

func TestALoneSlowRecordAfterQuickOnesHoldsUpOnlyItsKey(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 300, 0)
		var handled tally
		release := make(chan struct{})
		defer close(release)
		s.run(s.member(consumer.Config{Concurrency: 8}), func(ctx context.Context, m consumer.Message) error {
			if string(m.Key) == "s" {
				<-release
			}
			return handled.handle(ctx, m)
		})
		s.awaitCount(&handled, 300)
		s.write(tp(orders, 0), keyed("s")...)
		s.pass(time.Second)
		s.write(tp(orders, 0), keyed("abc")...)
		s.pass(30 * time.Second)
		if handled.len() != 303 {
			s.Errorf("%d handled, want 303", handled.len())
		}
	})
}

func TestARenewalThatArrivesLateDoesNotUndoTransact(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		var first atomic.Bool
		release := make(chan struct{})
		s.cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.OffsetCommitRequest); ok && first.CompareAndSwap(false, true) {
				<-release
				call.Serve()
			}
		})
		c := s.member(consumer.Config{})
		p := s.transactional("a", producer.Config{})
		for i := 0; ; i++ {
			ctx, cancel := context.WithTimeout(s.ctx, 20*time.Second)
			batch, err := c.Poll(ctx)
			cancel()
			if err != nil {
				break
			}
			_ = c.Transact(s.ctx, p, batch, func(ctx context.Context, tx *producer.Tx) error {
				for m := range batch.All() {
					s.must(copyTo(results)(ctx, tx, m))
				}
				return nil
			})
			if i == 0 {
				close(release)
				s.pass(time.Millisecond)
			}
		}
		s.expectCopies(results, copies(1, 10))
	})
}

type countingContext struct {
	context.Context
	calls atomic.Int64
	spun  func()
}

func (c *countingContext) Err() error {
	if c.calls.Add(1) == 20000 {
		c.spun()
	}
	return c.Context.Err()
}

func TestADrainFlushesWhatAFailedHandlerEnqueued(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		p := s.producer(producer.Config{Linger: 20 * time.Second})
		c := s.member(consumer.Config{BeforeCommit: p.Flush})
		inner, stop := context.WithCancel(s.ctx)
		defer stop()
		ctx := &countingContext{Context: inner, spun: func() {
			s.Errorf("the loop went round 20,000 times without time passing")
			go func() { _ = p.Flush(s.ctx) }()
		}}
		began := time.Now()
		err := c.Run(ctx, func(ctx context.Context, _ consumer.Message) error {
			s.must(p.Enqueue(ctx, ottla.Record{Topic: "dead"}, nil))
			return errors.New("fails after it has enqueued")
		})
		if s.expectMentions(err, "fails after"); time.Since(began) > time.Second {
			s.Errorf("the stop took %v", time.Since(began))
		}
	})
}

func TestInTransactionsARevocationEndsAtDrainTimeoutWhoeverIsStuck(t *testing.T) {
	simulateTransactions(t, 2, func(s sim) {
		var book diary
		c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}, tp(orders, 1): {}},
			Concurrency: 4, DrainTimeout: 3 * time.Second, Hooks: book.hooks()})
		s.poll(c)
		s.must(errors.Join(c.Seek(tp(orders, 0), consumer.AtOffset(0)), c.Seek(tp(orders, 1), consumer.AtOffset(0))))
		s.pass(time.Second)
		s.runTransactions(c, s.transactional("a", producer.Config{}), func(ctx context.Context, _ *producer.Tx, m consumer.Message) error {
			if m.Partition == 1 && m.Offset == 0 {
				<-ctx.Done()
			}
			time.Sleep(time.Millisecond)
			return ctx.Err()
		})
		s.pass(2 * time.Second)
		s.must(c.Assign(byHand{tp(orders, 1): {}}))
		began := time.Now()
		for len(book.all()) < 2 && time.Since(began) < 150*time.Second {
			s.pass(time.Second)
		}
		if took := time.Since(began); took > 5*time.Second {
			s.Errorf("with a DrainTimeout of 3 s, after %v the hooks are %v", took, book.all())
		}
	})
}

func TestPollsWithShortDeadlinesStillCommitTheStart(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		remove := s.cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.OffsetFetchRequest); ok {
				time.Sleep(60 * time.Millisecond)
			}
		})
		c := s.member(consumer.Config{Start: consumer.Latest()})
		for range 1200 {
			_ = s.pollFor(c, 50*time.Millisecond)
		}
		remove()
		s.expectCommitted(billing, tp(orders, 0), 5)
	})
}

func TestCommitsGoOnAfterATopicIsRecreatedDuringASeek(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 0)
		var resets atomic.Int32
		c := s.member(consumer.Config{Hooks: consumer.Hooks{Reset: func(context.Context, consumer.Reset) error { resets.Add(1); return nil }}})
		s.must(c.Commit(s.ctx, s.expect(c, span(0, 10)...)))
		s.do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{orders}, TimeoutMillis: 1000})
		s.must(c.Seek(tp(orders, 0), consumer.Earliest()))
		s.do(&kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: orders, NumPartitions: 1, ReplicationFactor: 1}}})
		s.fill(orders, 1, 3, 0)
		s.must(c.Commit(s.ctx, s.expect(c, 0, 1, 2)))
		var commits atomic.Int32
		on(s.cluster, func(*brokertest.Call, *kmsg.OffsetCommitRequest) { commits.Add(1) })
		_ = s.pollFor(c, time.Minute)
		if got := c.Status().Partitions[0].Committed; got != 3 || commits.Load() == 0 {
			s.Errorf("Status has committed %d, want 3; %d renewals in a minute; %d resets", got, commits.Load(), resets.Load())
		}
	})
}

// crowd has partitions 1 to 3 hold over three quarters of the engine's 128 KiB, and go on bringing chunks.
func crowd(s sim) {
	for p := 1; p <= 3; p++ {
		for range 60 {
			s.write(tp(orders, p), ottla.Record{Value: make([]byte, 52<<10)})
		}
	}
}

var crowded = consumer.FetchConfig{BufferBytes: 256 << 10}

func TestAPartitionThatHoldsLittleIsNotEvicted(t *testing.T) {
	simulate(t, 4, func(s sim) {
		s.write(tp(orders, 0), keyed("x")...)
		var handled tally
		c := s.member(consumer.Config{Concurrency: 8, Fetch: crowded,
			Failure: consumer.FailurePolicy{Attempts: 5, MinBackoff: 2 * time.Minute, Skip: true}})
		s.run(c, func(ctx context.Context, m consumer.Message) error {
			switch {
			case m.Partition != 0:
				time.Sleep(10 * time.Millisecond)
				return nil
			case string(m.Key) == "x":
				return errors.New("bad")
			}
			return handled.handle(ctx, m)
		})
		s.pass(5 * time.Second)
		crowd(s)
		s.pass(10 * time.Second) // the backlog is long gone
		s.write(tp(orders, 0), keyed("abc")...)
		if s.pass(10 * time.Second); handled.len() != 3 {
			s.Errorf("%d of 3 healthy keys handled; %v", handled.len(), c.Status().Partitions)
		}
		s.must(c.Seek(tp(orders, 0), consumer.AtOffset(1)))
		if s.pass(10 * time.Second); handled.len() < 3 {
			s.Errorf("and a Seek past the bad record has no effect")
		}
	})
}

func TestASplitOutlivesAnEviction(t *testing.T) {
	simulate(t, 4, func(s sim) {
		s.write(tp(orders, 0), keyed("xab")...)
		var calls diary
		c := s.member(consumer.Config{Concurrency: 8, Order: consumer.ByPartition, Fetch: crowded,
			Failure: consumer.FailurePolicy{Attempts: 3, Skip: true}})
		crowd(s)
		s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{Size: 3, Wait: -1}, func(_ context.Context, ms []consumer.Message) error {
				if ms[0].Partition != 0 {
					time.Sleep(time.Second)
					return nil
				}
				calls.add("%v", offsetsOf(ms))
				if ms[0].Offset == 0 {
					return errors.New("bad")
				}
				return nil
			})
		})
		if s.pass(50 * time.Second); !slices.Contains(calls.all(), "[1]") && !slices.Contains(calls.all(), "[1 2]") || len(calls.all()) > 8 {
			s.Errorf("calls: %v", calls.all())
		}
	})
}

type watchedStore struct {
	mu     sync.Mutex
	saved  offsets
	onSave func(offsets)
}

func (r *watchedStore) Load(context.Context, []metadata.TopicPartition) (offsets, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.saved), nil
}

func (r *watchedStore) Save(_ context.Context, o offsets) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onSave(o)
	maps.Copy(r.saved, o)
	return nil
}

func TestSaveDoesNotOverlapACancelledHandler(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		var inside atomic.Bool
		store := &watchedStore{saved: offsets{}, onSave: func(o offsets) {
			if inside.Load() {
				s.Errorf("Save(%v) while a handler of the partition runs", o)
			}
		}}
		run := s.run(s.reader(consumer.Config{Offsets: store, DrainTimeout: time.Second}), func(ctx context.Context, m consumer.Message) error {
			if m.Offset == 3 {
				inside.Store(true)
				defer inside.Store(false)
				<-ctx.Done()
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		s.pass(time.Second)
		_ = run.stop()
	})
}

func TestAHandlerThatIsLeftBehindKeepsNoTransactionOpen(t *testing.T) {
	simulateTransactions(t, 2, func(s sim) {
		c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}}, DrainTimeout: 20 * time.Second})
		release := make(chan struct{})
		defer close(release)
		run := s.runTransactions(c, s.transactional("a", producer.Config{}), func(context.Context, *producer.Tx, consumer.Message) error {
			<-release
			return nil
		})
		s.pass(time.Second)
		s.must(c.Assign(byHand{tp(orders, 1): {}}))
		s.pass(25 * time.Second)
		began := time.Now()
		err := run.stop()
		if time.Since(began) > 5*time.Second {
			s.Errorf("stop took %v: %v", time.Since(began), err)
		}
	})
}

func TestASeekOutlivesAnUnknownOutcome(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		var hold atomic.Bool
		hold.Store(true)
		s.cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.EndTxnRequest); ok && hold.Load() {
				call.Drop()
			}
		})
		c := s.member(consumer.Config{})
		var handled tally
		s.runTransactions(c, s.transactional("a", producer.Config{DeliveryTimeout: 5 * time.Second}), func(ctx context.Context, _ *producer.Tx, m consumer.Message) error {
			return handled.handle(ctx, m)
		})
		s.awaitCount(&handled, 10)
		s.pass(time.Second)
		s.must(c.Seek(tp(orders, 0), consumer.AtOffset(7)))
		s.pass(8 * time.Second)
		hold.Store(false)
		s.pass(30 * time.Second)
		if handled.len() != 13 {
			s.Errorf("handled %v", offsetsOf(handled.all()))
		}
	})
}

func TestNoResetCommitsNothingOntoARecreatedTopic(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 0)
		m, err := membership.NewMember(s.client, billing, group.Config{})
		s.must(err)
		s.must(m.CommitUnjoined(s.ctx, offsets{tp(orders, 0): {Offset: 10}}, nil))
		s.must(m.Close(s.ctx))
		var handled tally
		run := s.run(s.member(consumer.Config{OutOfRange: consumer.NoReset}), handled.handle)
		s.pass(8 * time.Second)
		s.do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{orders}, TimeoutMillis: 1000})
		s.do(&kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: orders, NumPartitions: 1, ReplicationFactor: 1}}})
		s.fill(orders, 1, 20, 0)
		s.expectMatches(run.wait(), consumer.ErrTopicRecreated)
		expectEqual(s.rig, "new topic", s.takeOver(consumer.Config{OutOfRange: consumer.NoReset}), span(0, 20)...)
	})
}

func TestAnEvictionLeavesNoGapForAStore(t *testing.T) {
	simulate(t, 4, func(s sim) {
		s.write(tp(orders, 0), keyed("xabc")...)
		store := &watchedStore{saved: offsets{}, onSave: func(offsets) {}}
		var handled tally
		var healed atomic.Bool
		handle := func(ctx context.Context, m consumer.Message) error {
			switch {
			case m.Partition != 0:
				time.Sleep(10 * time.Millisecond)
				return nil
			case string(m.Key) == "x" && !healed.Load():
				return consumer.Outage(errBoom)
			}
			return handled.handle(ctx, m)
		}
		cfg := consumer.Config{Offsets: store, Order: consumer.ByKey, Concurrency: 8, Fetch: crowded, Failure: consumer.FailurePolicy{MinBackoff: 10 * time.Second}}
		run := s.run(s.reader(cfg), handle)
		s.pass(time.Second)
		crowd(s)
		s.pass(time.Second)
		healed.Store(true)
		s.must(run.stop())
		s.run(s.reader(cfg), handle)
		s.pass(5 * time.Second)
		expectEqual(s.rig, "handled", handled.sorted(), 0, 1, 2, 3)
	})
}
