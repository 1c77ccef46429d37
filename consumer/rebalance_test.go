package consumer_test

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
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// evict has the coordinator forget a member, and waits for its next heartbeat to find that out.
func (s sim) evict(c *consumer.Consumer) {
	s.do(&kmsg.LeaveGroupRequest{Version: 5, Group: billing, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.Status().Group.MemberID}}})
	s.pass(100 * time.Millisecond)
}

func TestAPartitionThatComesBackInheritsNothing(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 10, 0)
		var events diary
		c := s.member(consumer.Config{Hooks: events.hooks()})
		_, old := s.read(c, 1)
		s.pass(time.Second) // both partitions are prefetched, and a fetch is parked
		for m := range s.poll(c).All() {
			s.must(c.Pause(m.TopicPartition()))
		}
		s.must(c.Pause(tp(orders, 0), tp(orders, 1)))

		var handled tally
		other := s.run(s.member(consumer.Config{}), handled.handle)
		_ = s.pollFor(c, 5*time.Second)
		s.must(c.Subscribe())
		_ = s.pollFor(c, 5*time.Second)
		s.must(other.stop())
		s.expectOnceInKeyOrder(&handled, 2, 10)

		s.must(c.Subscribe(orders))
		s.fill(orders, 2, 1, 0)
		s.expect(c, 10, 10)
		if err := c.Commit(s.ctx, old); !errors.Is(err, consumer.ErrNotOwned) {
			s.Errorf("committing a batch of an earlier tenure: %v", err)
		}
		s.expectCommitted(billing, tp(orders, 0), 10)
		s.expectCommitted(billing, tp(orders, 1), 10)
		if got := events.all(); len(got) != 4 || got[3] != "assigned [orders-0 orders-1]" {
			s.Errorf("the hooks saw %q", got)
		}
	})
}

func TestPrefetchedRecordsAreNotDeliveredAfterARevocation(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 100, 0)
		var c *consumer.Consumer
		var last *consumer.Batch
		c = s.member(consumer.Config{Hooks: consumer.Hooks{Revoked: func(ctx context.Context, _ []metadata.TopicPartition) error {
			return c.Commit(ctx, last)
		}}})
		var handled tally
		step := func() {
			var messages []consumer.Message
			messages, last = s.read(c, 1)
			s.must(handled.handle(s.ctx, messages[0]))
			s.pass(100 * time.Millisecond)
		}
		step()
		s.must(c.Commit(s.ctx, last))
		other := s.run(s.member(consumer.Config{}), func(ctx context.Context, m consumer.Message) error {
			time.Sleep(100 * time.Millisecond)
			return handled.handle(ctx, m)
		})
		for range 30 {
			step()
		}
		s.must(other.stop())
		for handled.len() < 200 {
			step()
		}
		s.expectOnceInKeyOrder(&handled, 2, 100)
	})
}

func TestWithPollPartitionsAreGivenUpOnlyInsidePoll(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 1, 0)
		first, second := s.member(consumer.Config{}), s.member(consumer.Config{})
		s.pass(time.Second)
		_, batch := s.read(first, 2)
		s.run(second, new(tally).handle)
		if s.pass(time.Minute); !holds(first, 2)() || !holds(second, 0)() {
			s.Fatal("a partition moved between two calls of Poll")
		}
		if err := first.Status().Reason; !errors.Is(err, consumer.ErrStuck) {
			s.Errorf("after a minute without Poll, the status says %v", err)
		}
		s.must(first.Commit(s.ctx, batch))
		if _ = s.pollFor(first, time.Second); !holds(first, 1)() || !holds(second, 1)() {
			s.Fatal("no partition moved")
		}
	})
}

func TestALostPartitionCannotBeCommittedAfterPoll(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		var events diary
		c := s.member(consumer.Config{Hooks: events.hooks()})
		batch := s.expect(c, 0, 1)
		s.evict(c)
		if err := c.Commit(s.ctx, batch); !errors.Is(err, consumer.ErrNotOwned) {
			s.Errorf("Commit: %v", err)
		}
		s.expect(c, 0, 1, 2)
		s.must(c.Close(s.ctx))
		expectEqual(s.rig, "hooks", events.all(), "assigned [orders-0]", "lost [orders-0]", "assigned [orders-0]", "revoked [orders-0]")
	})
}

func TestLosingAPartitionCancelsItsHandlersAndCommitsNothing(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		simulate(t, 1, func(s sim) {
			s.fill(orders, 1, 5, 1)
			var handled tally
			var cancelled atomic.Bool
			var commits diary
			on(s.cluster, func(_ *brokertest.Call, req *kmsg.OffsetCommitRequest) {
				commits.add("%d", req.Topics[0].Partitions[0].Offset)
			})
			c := s.member(consumer.Config{Concurrency: concurrency, CommitInterval: time.Hour})
			running := s.run(c, func(ctx context.Context, m consumer.Message) error {
				if m.Offset == 3 && !cancelled.Load() {
					<-ctx.Done()
					cancelled.Store(true)
					return ctx.Err() // which is no attempt, and so does not stop Run
				}
				return handled.handle(ctx, m)
			})
			s.pass(time.Second)
			s.evict(c)
			s.awaitCount(&handled, 8)
			s.must(running.stop())
			expectEqual(s.rig, "offsets", offsetsOf(handled.all()), 0, 1, 2, 0, 1, 2, 3, 4)
			expectEqual(s.rig, "commits", commits.all(), "0", "5") // the starting position, and the stop
		})
	}
}

func TestARevocationThatTimesOutCancelsAndReports(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 10, 10)
		var handled, taken tally
		running := s.run(s.member(consumer.Config{Concurrency: 4, DrainTimeout: 3 * time.Second}), func(ctx context.Context, m consumer.Message) error {
			if m.Offset == 4 {
				<-ctx.Done()
				return ctx.Err()
			}
			return handled.handle(ctx, m)
		})
		s.awaitCount(&handled, 18)
		s.run(s.member(consumer.Config{}), taken.handle)
		if s.pass(2 * time.Second); taken.len() > 0 {
			s.Fatal("the partition moved while its handler ran")
		}
		s.pass(2 * time.Second)
		expectEqual(s.rig, "the new owner's offsets", offsetsOf(taken.all()), 4)
		s.expectLogged("will repeat", "group=billing", "offsets 4 to 4")
		select {
		case <-running.done:
			s.Fatalf("Run: %v", running.err)
		default:
		}
	})
}

func TestAFailedCommitOfOnePartitionIsNamedAndNotRemembered(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.fill(orders, 2, 1, 0)
		c := s.member(consumer.Config{})
		s.poll(c)
		s.pass(time.Second)
		first := s.expect(c, 0)
		second := s.expect(c, 0)
		heal := on(s.cluster, func(call *brokertest.Call, req *kmsg.OffsetCommitRequest) {
			if slices.ContainsFunc(req.Topics[0].Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) bool { return p.Partition == 1 }) {
				call.Fail(protocol.ErrOffsetMetadataTooLarge)
			}
		})
		err := errors.Join(c.Commit(s.ctx, first), c.Commit(s.ctx, second))
		each, ok := errors.AsType[*group.OffsetError](err)
		if !ok || len(each.Failed) != 1 || !errors.Is(each.Failed[tp(orders, 1)], protocol.ErrOffsetMetadataTooLarge) {
			s.Fatalf("Commit: %v", err)
		}
		if p := c.Status().Partitions; p[0].Committed != 1 || p[1].Committed != 0 {
			s.Errorf("the status has the commits %d and %d", p[0].Committed, p[1].Committed)
		}
		heal()
		s.must(errors.Join(c.Commit(s.ctx, first), c.Commit(s.ctx, second)))
		s.expectCommitted(billing, tp(orders, 1), 1)
	})
}

func TestAGroupGetsOverADeletedTopic(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		s.fill("dead", 1, 1, 0)
		var handled tally
		c := s.consumer(consumer.Config{Group: billing, Topics: []string{orders, "dead"}})
		running := s.run(c, handled.handle)
		s.awaitCount(&handled, 2)

		s.do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"dead"}, TimeoutMillis: 1000})
		s.pass(3 * time.Second)
		if !holds(c, 1)() || !errors.Is(c.Status().Reason, protocol.ErrUnknownTopicOrPartition) {
			s.Errorf("the status is %+v", c.Status())
		}
		s.fill(orders, 1, 1, 0)
		s.awaitCount(&handled, 3)
		s.must(running.stop())
		s.expectCommitted(billing, tp(orders, 0), 2)
	})
}

// ledger is an OffsetStore.
type ledger struct {
	mu      sync.Mutex
	offsets map[metadata.TopicPartition]ottla.Offset
	err     error
}

func (l *ledger) Load(context.Context, []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.offsets), l.err
}

func (l *ledger) Save(_ context.Context, offsets map[metadata.TopicPartition]ottla.Offset) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		maps.Copy(l.offsets, offsets)
	}
	return l.err
}

func (l *ledger) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func TestOffsetsCanBeKeptOutsideKafka(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		store := &ledger{offsets: map[metadata.TopicPartition]ottla.Offset{tp(orders, 0): {Offset: 3}}, err: errBoom}
		var handled tally
		c := s.member(consumer.Config{Offsets: store, StuckAfter: 10 * time.Second})
		running := s.run(c, handled.handle)
		if s.pass(time.Second); !errors.Is(c.Status().Reason, errBoom) {
			s.Errorf("while Load fails, the status says %v", c.Status().Reason)
		}
		store.fail(nil)
		s.awaitCount(&handled, 2)

		store.fail(errBoom)
		if s.pass(20 * time.Second); !errors.Is(c.Status().Reason, errBoom) {
			s.Errorf("while Save fails, the status says %v", c.Status().Reason)
		}
		store.fail(nil)
		s.must(running.stop())
		expectEqual(s.rig, "offsets", offsetsOf(handled.all()), 3, 4)
		s.expectCommitted(billing, tp(orders, 0), -1)

		s.fill(orders, 1, 1, 0)
		s.expect(s.reader(consumer.Config{Offsets: store}), 5)
	})
}

func TestTheAssignedHookCanSeekAndItsFailureIsFinal(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		var c *consumer.Consumer
		c = s.member(consumer.Config{Hooks: consumer.Hooks{Assigned: func(_ context.Context, partitions []metadata.TopicPartition) error {
			return c.Seek(partitions[0], consumer.AtOffset(4))
		}}})
		s.expect(c, 4)

		broken := s.reader(consumer.Config{Hooks: consumer.Hooks{Assigned: func(context.Context, []metadata.TopicPartition) error { return errBoom }}})
		for _, err := range []error{s.pollFor(broken, time.Second), s.pollFor(broken, time.Second), broken.Run(s.ctx, new(tally).handle)} {
			if !errors.Is(err, errBoom) {
				s.Errorf("got %v, want the hook's error", err)
			}
		}
	})
}

func TestMembersComeAndGoUnderTheConsumerProtocol(t *testing.T) {
	simulate(t, 6, func(s sim) {
		membersComeAndGo(s.rig, consumer.Config{
			Group: billing, Topics: []string{orders}, Membership: group.Config{Protocol: group.Consumer},
			Concurrency: 8, CommitInterval: time.Hour,
		})
	})
}

func TestALostPartitionIsNotSavedToAnOutsideStore(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		store := &ledger{offsets: map[metadata.TopicPartition]ottla.Offset{}}
		c := s.member(consumer.Config{Offsets: store})
		batch := s.expect(c, 0, 1)
		s.evict(c)
		if err := c.Commit(s.ctx, batch); !errors.Is(err, consumer.ErrNotOwned) {
			s.Errorf("Commit: %v", err)
		}
		s.expect(c, 0, 1, 2)
	})
}

// Otherwise a record written to a ready consumer that starts at Latest could be missed.
func TestAMemberIsNotReadyUntilItHasTakenOnItsFirstPartitions(t *testing.T) {
	simulate(t, 1, func(s sim) {
		heal := s.failAll(kmsg.JoinGroup, protocol.ErrCoordinatorLoadInProgress)
		c := s.member(consumer.Config{Start: consumer.Latest()})
		_ = s.pollFor(c, time.Second)
		heal()
		s.pass(10 * time.Second)
		if status := c.Status(); status.Group.State != group.Stable || status.Ready {
			s.Errorf("between the assignment and the next Poll the status is %+v", status)
		}
		_ = s.pollFor(c, time.Second)
		s.must(c.Status().Reason)
	})
}
