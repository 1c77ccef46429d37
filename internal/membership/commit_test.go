package membership_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/protocol"
)

func firstCommitCode(call *brokertest.Call) protocol.Error {
	return protocol.Error(call.Serve().(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
}

func TestACommitOvertakenByARebalanceIsRepeatedAndCausesNoOther(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(4, a)
		all, generation := a.holds(), a.Status().Generation

		proceed := make(chan struct{})
		var refusal atomic.Int32
		sent := s.once("a", func(call *brokertest.Call) {
			<-proceed
			refusal.Store(int32(firstCommitCode(call)))
		}, kmsg.OffsetCommit)
		result := inBackground(func() error { return a.Commit(t.Context(), at(9, all...)) })
		<-sent
		b := s.hire("b", group.Config{}, orders)
		s.settle(4, a, b)
		close(proceed)

		err := <-result
		if code := protocol.Error(refusal.Load()); code != protocol.ErrIllegalGeneration {
			t.Fatalf("the first attempt was answered with %v", code)
		}
		failure, _ := errors.AsType[*group.OffsetError](err)
		for _, tp := range b.holds() {
			if failure == nil || len(failure.Failed) != 2 || !errors.Is(failure.Failed[tp], membership.ErrNotOwned) {
				t.Fatalf("got %v, want only the two partitions that moved to fail", err)
			}
		}
		mustHaveCommitted(t, a.Member, at(9, a.holds()...), all...)

		time.Sleep(time.Minute)
		if got := a.Status().Generation; got != generation+2 || len(a.history().Lost) > 0 {
			t.Errorf("went from generation %d to %d and lost %v; want the two rounds of one rebalance", generation, got, a.history().Lost)
		}
	})
}

func TestCommitsInATightLoopAllSucceedWhileMembersComeAndGo(t *testing.T) {
	inBubblesForBothProtocols(t, 1, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(1, a)
		tp := a.holds()[0]
		// Every request takes time, so that commits meet each stage of a rebalance.
		var refused atomic.Int32
		s.cluster.Intercept(func(call *brokertest.Call) {
			time.Sleep(3 * time.Millisecond)
			if call.Request.Key() == kmsg.OffsetCommit.Int16() && firstCommitCode(call) != 0 {
				refused.Add(1)
			}
		})
		var stop atomic.Bool
		var last int64
		result := inBackground(func() error {
			for ; !stop.Load(); last++ {
				if err := a.Commit(t.Context(), at(last+1, tp)); err != nil {
					return err
				}
			}
			return nil
		})
		for range 3 {
			b := s.hire("b", cfg, orders)
			s.settle(1, a, b)
			b.leave()
		}
		stop.Store(true)
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		mustHaveCommitted(t, a.Member, at(last, tp), tp)
		if got := a.history(); len(got.Assigned) != 1 || len(got.Revoked)+len(got.Lost) > 0 {
			t.Errorf("the member's partition did not stay put: %+v", got)
		}
		if cfg.Protocol == group.Classic && refused.Load() == 0 {
			t.Error("no commit met a rebalance")
		}
	})
}

func TestACommitIsNeverSentForALaterTenure(t *testing.T) {
	inBubblesForBothProtocols(t, 1, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(1, a)
		tp := a.holds()[0]
		proceed := make(chan struct{})
		commits := s.record("a", kmsg.OffsetCommit)
		sent := s.once("a", func(*brokertest.Call) { <-proceed }, kmsg.OffsetCommit)
		underWay := inBackground(func() error { return a.Commit(t.Context(), at(1, tp)) })
		<-sent
		queued := inBackground(func() error { return a.Commit(t.Context(), at(2, tp)) })
		synctest.Wait()

		s.once("a", func(call *brokertest.Call) { call.Fail(protocol.ErrUnknownMemberID) }, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat)
		_ = a.awaitLoss()
		s.settle(1, a)
		close(proceed)
		for _, err := range []error{<-underWay, <-queued} {
			if !errors.Is(err, membership.ErrNotOwned) {
				t.Errorf("got %v", err)
			}
		}
		if got := len(commits()); got != 1 {
			t.Errorf("%d commits were sent, want only the one from before the loss", got)
		}
		mustHaveCommitted(t, a.Member, offsets{}, tp)
	})
}

func TestOnlyThePartitionsWithAPassingErrorAreCommittedAgain(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(3, a)
		all, commits := a.holds(), s.record("a", kmsg.OffsetCommit)
		s.once("a", func(call *brokertest.Call) {
			topic := &call.Request.(*kmsg.OffsetCommitRequest).Topics[0]
			topic.Partitions = topic.Partitions[:1]
			answer := &call.Serve().(*kmsg.OffsetCommitResponse).Topics[0]
			answer.Partitions = append(answer.Partitions,
				kmsg.OffsetCommitResponseTopicPartition{Partition: 1, ErrorCode: int16(protocol.ErrTopicAuthorizationFailed)},
				kmsg.OffsetCommitResponseTopicPartition{Partition: 2, ErrorCode: int16(protocol.ErrCoordinatorLoadInProgress)})
		}, kmsg.OffsetCommit)

		err := a.Commit(t.Context(), at(4, all...))
		if want := fmt.Sprintf(`group "billing": commit offsets: %v: %v`, all[1], protocol.ErrTopicAuthorizationFailed); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
		mustHaveCommitted(t, a.Member, at(4, all[0], all[2]), all...)
		if again := commits()[1].(*kmsg.OffsetCommitRequest).Topics[0].Partitions; len(again) != 1 {
			t.Errorf("the second request had %v", again)
		}
	})
}

func TestACommitThatRunsOutOfTimeGivesTheLastCause(t *testing.T) {
	inBubble(t, 20, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(20, a)
		commits := s.record("a", kmsg.OffsetCommit)
		s.on("a", func(call *brokertest.Call) { call.Fail(protocol.ErrCoordinatorLoadInProgress) }, kmsg.OffsetCommit)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		err := a.Commit(ctx, at(1, a.holds()...))
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, protocol.ErrCoordinatorLoadInProgress) {
			t.Errorf("got %v", err)
		}
		mustMention(t, err, "and 15 more")
		if got := len(commits()); got > 20 {
			t.Errorf("%d attempts in ten seconds", got)
		}
	})
}

func TestFetchingOffsetsWaitsForAnOpenTransaction(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(1, a)
		tp := a.holds()[0]
		if err := a.Commit(t.Context(), at(3, tp)); err != nil {
			t.Fatal(err)
		}
		fetches := s.record("a", kmsg.OffsetFetch)
		s.once("a", func(call *brokertest.Call) {
			unstable := &call.Serve().(*kmsg.OffsetFetchResponse).Groups[0].Topics[0].Partitions[0]
			unstable.Offset, unstable.ErrorCode = -1, int16(protocol.ErrUnstableOffsetCommit)
		}, kmsg.OffsetFetch)
		mustHaveCommitted(t, a.Member, at(3, tp), tp)
		if got := fetches(); len(got) != 2 || !got[0].(*kmsg.OffsetFetchRequest).RequireStable {
			t.Errorf("sent %+v, want two requests for stable offsets", got)
		}
	})
}
