package consumer_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

type offsets = map[metadata.TopicPartition]ottla.Offset

// leaveGaps stops a member that has finished every record of orders-0 but those of the key a.
func (s sim) leaveGaps(keys string) {
	s.Helper()
	s.write(tp(orders, 0), keyed(keys)...)
	running := s.run(s.member(consumer.Config{Concurrency: 4}), func(_ context.Context, m consumer.Message) error {
		if string(m.Key) == "a" {
			return consumer.Outage(errBoom)
		}
		return nil
	})
	s.pass(time.Second)
	s.must(running.stop())
}

// takeOver returns the offsets that a new member is given.
func (s sim) takeOver(cfg consumer.Config) []int64 {
	s.Helper()
	var handled tally
	running := s.run(s.member(cfg), handled.handle)
	s.pass(10 * time.Second)
	s.must(running.stop())
	return handled.sorted()
}

func (s sim) recreate(topic string) {
	s.do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic}, TimeoutMillis: 1000})
	s.pass(time.Second)
	s.do(&kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}})
}

func TestTheNextOwnerSkipsFinishedRangesInEveryMode(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.leaveGaps("babbabbbab")
		s.expectCommitted(billing, tp(orders, 0), 1)

		c := s.member(consumer.Config{})
		committed, err := c.Committed(s.ctx, tp(orders, 0))
		if s.must(err); committed[tp(orders, 0)].Metadata != "" {
			s.Errorf("Committed shows %+v", committed)
		}
		s.must(errors.Join(c.Commit(s.ctx, s.expect(c, 1)), c.Close(s.ctx)))

		ctx, stop := context.WithCancel(s.ctx)
		defer stop()
		var handled tally
		s.must(s.member(consumer.Config{}).RunTransactions(ctx, s.transactional("a", producer.Config{}), func(ctx context.Context, _ *producer.Tx, m consumer.Message) error {
			stop()
			return handled.handle(ctx, m)
		}))
		expectEqual(s.rig, "in a transaction", handled.sorted(), 4)
		expectEqual(s.rig, "the rest", s.takeOver(consumer.Config{}), 8)
		s.expectCommitted(billing, tp(orders, 0), 10)
	})
}

func TestRangesInDoubtAreDropped(t *testing.T) {
	answer := func(s sim, edit func(*kmsg.OffsetForLeaderEpochResponseTopicPartition)) {
		on(s.cluster, func(call *brokertest.Call, _ *kmsg.OffsetForLeaderEpochRequest) {
			edit(&call.Serve().(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0])
		})
	}
	for name, doubt := range map[string]func(sim){
		"the log was cut under them": func(s sim) {
			answer(s, func(p *kmsg.OffsetForLeaderEpochResponseTopicPartition) { p.EndOffset = 3 })
		},
		"the leader has another epoch": func(s sim) {
			answer(s, func(p *kmsg.OffsetForLeaderEpochResponseTopicPartition) { p.LeaderEpoch-- })
		},
		"the leader does not answer": func(s sim) { s.failAll(kmsg.OffsetForLeaderEpoch, protocol.ErrNotLeaderOrFollower) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(s sim) {
				s.leaveGaps("babbb")
				doubt(s)
				expectEqual(s.rig, "offsets", s.takeOver(consumer.Config{}), 1, 2, 3, 4)
			})
		})
	}
	t.Run("a seek", func(t *testing.T) {
		simulate(t, 1, func(s sim) {
			s.leaveGaps("babbb")
			c := s.member(consumer.Config{})
			s.expect(c, 1)
			s.must(c.Seek(tp(orders, 0), consumer.AtOffset(1)))
			s.expect(c, 1, 2, 3, 4)
		})
	})
}

func TestALongFinishedRangeIsNotFetchedAgain(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed("a")...)
		s.backlog(1, 40, 10<<10)
		s.leaveGaps("b")
		var fetched atomic.Int64
		s.editFetches(func(p *kmsg.FetchResponseTopicPartition) { fetched.Add(int64(len(p.RecordBatches))) })
		expectEqual(s.rig, "offsets", s.takeOver(consumer.Config{Fetch: consumer.FetchConfig{PartitionBytes: 20 << 10}}), 0)
		if s.expectCommitted(billing, tp(orders, 0), 42); fetched.Load() > 50<<10 {
			s.Errorf("%d bytes were fetched", fetched.Load())
		}
	})
}

func TestAStopClosesTheGapsIfTheBrokerRefusesTheirRanges(t *testing.T) {
	for _, limit := range []int{0, 70} {
		simulate(t, 1, func(s sim) {
			on(s.cluster, func(call *brokertest.Call, req *kmsg.OffsetCommitRequest) {
				if len(*req.Topics[0].Partitions[0].Metadata) > limit {
					call.Fail(protocol.ErrOffsetMetadataTooLarge)
				}
			})
			s.write(tp(orders, 0), keyed(strings.Repeat("ab", 100))...)
			var handled tally
			running := s.run(s.member(consumer.Config{Concurrency: 4}), func(ctx context.Context, m consumer.Message) error {
				if string(m.Key) == "a" {
					time.Sleep(100 * time.Millisecond)
				}
				return handled.handle(ctx, m)
			})
			s.pass(time.Second)
			s.must(running.stop())
			s.expectOnceInKeyOrder(&handled, 1, 200)
			s.expectCommitted(billing, tp(orders, 0), 200)
			s.expectLogged("offset.metadata.max.bytes")
		})
	}
}

func TestACommitOfAnEarlierTopicIsNotResumed(t *testing.T) {
	simulate(t, 1, func(s sim) {
		var stale *kmsg.OffsetCommitRequest
		remove := on(s.cluster, func(_ *brokertest.Call, req *kmsg.OffsetCommitRequest) { stale = req })
		s.fill(orders, 1, 3, 0)
		s.takeOver(consumer.Config{})
		remove()
		s.recreate(orders)
		s.fill(orders, 1, 5, 0)
		// The last commit arrives again, as one that was under way would.
		late := kmsg.NewPtrOffsetCommitRequest()
		late.Version, late.Group, late.Generation = 8, billing, -1
		late.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: orders, Partitions: stale.Topics[0].Partitions}}
		s.do(late)
		s.expectCommitted(billing, tp(orders, 0), 3)

		strict := s.member(consumer.Config{OutOfRange: consumer.NoReset})
		s.expectMatches(s.pollFor(strict, 5*time.Second), consumer.ErrTopicRecreated)
		s.must(strict.Close(s.ctx))

		var resets diary
		hooks := consumer.Hooks{Reset: func(_ context.Context, r consumer.Reset) error { resets.add("%d %d", r.From, r.To); return nil }}
		expectEqual(s.rig, "offsets", s.takeOver(consumer.Config{Hooks: hooks, Start: consumer.Latest()}), span(0, 5)...)
		expectEqual(s.rig, "resets", resets.all(), "3 0")
	})
}

func TestATopicThatIsRecreatedBetweenTwoPollsIsAReset(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		var resets diary
		c := s.member(consumer.Config{Start: consumer.AtOffset(1), Hooks: consumer.Hooks{Reset: func(_ context.Context, r consumer.Reset) error {
			resets.add("%d %v", r.To, r.Cause)
			return nil
		}}})
		batch := s.expect(c, 1, 2)
		s.recreate(orders)
		s.fill(orders, 1, 5, 0)
		s.pass(5 * time.Second)
		s.expectMatches(c.Commit(s.ctx, batch), consumer.ErrNotOwned)
		s.expect(c, 0, 1, 2, 3, 4)
		expectEqual(s.rig, "resets", resets.all(), "0 "+consumer.ErrTopicRecreated.Error())
	})
}

func TestAStoreDoesNotCarryAPositionOverToARecreatedTopic(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		var handled tally
		s.run(s.member(consumer.Config{Offsets: &ledger{offsets: offsets{}}}), handled.handle)
		s.pass(6 * time.Second)
		s.recreate(orders)
		s.fill(orders, 1, 5, 0)
		s.pass(10 * time.Second)
		expectEqual(s.rig, "offsets", offsetsOf(handled.all()), 0, 1, 2, 0, 1, 2, 3, 4)
	})
}

func TestARenewalSendsAgainWhateverIsCommitted(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		var commits diary
		on(s.cluster, func(_ *brokertest.Call, req *kmsg.OffsetCommitRequest) {
			p := req.Topics[0].Partitions[0]
			commits.add("%d %.5s", p.Offset, *p.Metadata)
		})
		c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}}})
		batch := s.expect(c, 0, 1, 2, 3, 4)
		_ = s.pollFor(c, 25*time.Second)
		expectEqual(s.rig, "commits before the program's first", commits.all())

		s.must(c.Commit(s.ctx, batch))
		s.do(&kmsg.OffsetCommitRequest{Version: 8, Group: billing, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: orders, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 2, LeaderEpoch: -1, Metadata: new("reset")}},
		}}})
		s.pass(30 * time.Second)
		expectEqual(s.rig, "commits outside Poll", commits.all(), "5 ottla", "2 reset")
		_ = s.pollFor(c, time.Second)
		s.must(c.Close(s.ctx))
		expectEqual(s.rig, "commits", commits.all(), "5 ottla", "2 reset", "2 reset", "2 reset")
	})
}

func TestAChosenStartDoesNotReplaceACommit(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		c := s.member(consumer.Config{})
		s.must(errors.Join(c.Commit(s.ctx, s.expect(c, 0, 1)), c.Close(s.ctx)))
		running := s.run(s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): consumer.Latest()}}), new(tally).handle)
		s.pass(time.Minute)
		s.must(running.stop())
		s.expectCommitted(billing, tp(orders, 0), 2)
	})
}

func TestARenewalThatArrivesLateDoesNotUndoATransaction(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		var late atomic.Pointer[kmsg.OffsetCommitRequest]
		on(s.cluster, func(call *brokertest.Call, req *kmsg.OffsetCommitRequest) {
			if late.CompareAndSwap(nil, req) {
				call.Drop()
			}
		})
		s.worker("a", consumer.Config{}, nil)
		s.pass(10 * time.Second)
		s.do(late.Load())
		s.expectCommitted(billing, tp(orders, 0), 10)
		s.expectCopies(results, copies(1, 10))
	})
}

func TestAMessageIsNotCommittedUntilWhatItsHandlerEnqueuedIsWritten(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 6, 2)
			p := s.producer(producer.Config{})
			heal := s.failAll(kmsg.Produce, protocol.ErrNotEnoughReplicas)
			var handled tally
			c := s.member(consumer.Config{Concurrency: concurrency})
			running := s.run(c, func(ctx context.Context, m consumer.Message) error {
				if m.Offset == 3 {
					s.must(p.Enqueue(ctx, ottla.Record{Topic: "dead"}, nil))
				}
				return handled.handle(ctx, m)
			})
			s.pass(12 * time.Second)
			if s.expectCommitted(billing, tp(orders, 0), 3); handled.len() != 6 || c.Status().Lag != 3 {
				s.Errorf("%d were handled, and the status is %+v", handled.len(), c.Status())
			}
			running.cancel()
			s.pass(5 * time.Second)
			heal()
			s.must(running.wait())
			s.expectCommitted(billing, tp(orders, 0), 6)
		})
	}
}

func TestOnlyARecordThatNobodyElseHearsOfStopsRun(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 1)
		p, record := s.producer(producer.Config{}), ottla.Record{Topic: "dead"}
		s.failAll(kmsg.Produce, protocol.ErrInvalidRecord)
		var first context.Context
		c := s.consumer(consumer.Config{Group: billing, Partitions: byHand{tp(orders, 0): {}}})
		err := c.Run(s.ctx, func(ctx context.Context, m consumer.Message) error {
			switch m.Offset {
			case 0:
				first = ctx
				return p.Enqueue(ctx, record, func(producer.Receipt, error) {})
			case 1:
				_, _ = p.Send(ctx, record)
				return p.Enqueue(first, record, nil) // that handler has returned
			case 3:
				return p.Enqueue(ctx, record, nil)
			}
			return nil
		})
		s.expectMatches(err, protocol.ErrInvalidRecord)
		s.expectMentions(err, "offset 3")
		s.expectCommitted(billing, tp(orders, 0), 3)
		s.expect(c, 3, 4)
	})
}

// sink is a store whose handler saves its own position.
type sink struct {
	ledger
	handling atomic.Bool
	overlaps atomic.Int64
}

func (s *sink) Save(ctx context.Context, offsets offsets) error {
	for range 2 {
		if s.handling.Load() {
			s.overlaps.Add(1)
		}
		time.Sleep(150 * time.Millisecond)
	}
	return s.ledger.Save(ctx, offsets)
}

func TestASinkWithItsOwnOffsetsGetsEachRecordOnceAndInOrder(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 100, 100)
		store := &sink{ledger: ledger{offsets: offsets{}}}
		var rows []int64
		var failed atomic.Bool
		c := s.member(consumer.Config{Offsets: store, Concurrency: 4, CommitInterval: time.Second, Failure: consumer.FailurePolicy{Skip: true}})
		running := s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{Size: 10}, func(ctx context.Context, batch []consumer.Message) error {
				store.handling.Store(true)
				defer store.handling.Store(false)
				time.Sleep(400 * time.Millisecond)
				last := batch[len(batch)-1]
				switch {
				case batch[0].Offset == 20 && !failed.Swap(true):
					return consumer.Outage(errBoom)
				case last.Offset == 99:
					return errBoom
				}
				rows = append(rows, offsetsOf(batch)...)
				return store.ledger.Save(ctx, offsets{last.TopicPartition(): last.Next()})
			})
		})
		s.pass(30 * time.Second)
		s.must(running.stop())
		expectEqual(s.rig, "rows", rows, span(0, 99)...)
		if saved := store.offsets[tp(orders, 0)]; saved.Offset != 100 || saved.Metadata != "" || store.overlaps.Load() > 0 {
			s.Errorf("the store has %+v, and Save overlapped a handler %d times", saved, store.overlaps.Load())
		}
	})
}

func TestErrNotOwnedHidesNoOtherFailure(t *testing.T) {
	gone := &group.OffsetError{Failed: map[metadata.TopicPartition]error{tp(orders, 0): consumer.ErrNotOwned}}
	mixed := &group.OffsetError{Failed: map[metadata.TopicPartition]error{tp(orders, 0): consumer.ErrNotOwned, tp(orders, 1): protocol.ErrTopicAuthorizationFailed}}
	got := []bool{errors.Is(gone, consumer.ErrNotOwned), errors.Is(mixed, consumer.ErrNotOwned), errors.Is(mixed, protocol.ErrTopicAuthorizationFailed)}
	if !slices.Equal(got, []bool{true, false, true}) {
		t.Errorf("the matches are %v", got)
	}
}
