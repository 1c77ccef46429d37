package consumer_test

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestNewNamesWhatIsWrongWithAConfig(t *testing.T) {
	cases := map[string]func(*consumer.Config){
		"set Group, or set Standalone": func(c *consumer.Config) { c.Group = "" },
		"Standalone, not both":         func(c *consumer.Config) { c.Standalone = true },
		"nothing to read":              func(c *consumer.Config) { c.Topics = nil },
		"Pattern, not both":            func(c *consumer.Config) { c.Partitions = byHand{} },
		"INVALID_TOPIC":                func(c *consumer.Config) { c.Topics = []string{"a b"} },
		"partition -1":                 func(c *consumer.Config) { c.Topics, c.Partitions = nil, byHand{tp(orders, -1): {}} },
		"offset -2 is negative":        func(c *consumer.Config) { c.Start = consumer.AtOffset(-2) },
		"Concurrency is -1":            func(c *consumer.Config) { c.Concurrency = -1 },
		"unknown Order":                func(c *consumer.Config) { c.Order = 9 },
		"BufferBytes":                  func(c *consumer.Config) { c.Fetch.BufferBytes = 64 },
		"CommitInterval":               func(c *consumer.Config) { c.CommitInterval = -time.Second },
		"RebalanceTimeout":             func(c *consumer.Config) { c.DrainTimeout = time.Hour },
		"DeadLetterTopic, not both":    func(c *consumer.Config) { c.Failure = consumer.FailurePolicy{Skip: true, DeadLetterTopic: "dead"} },
		"is also read":                 func(c *consumer.Config) { c.Failure.DeadLetterTopic = orders },
	}
	simulate(t, 1, func(s sim) {
		for want, spoil := range cases {
			cfg := consumer.Config{Group: billing, Topics: []string{orders}}
			spoil(&cfg)
			_, err := consumer.New(s.client, cfg)
			s.expectMentions(err, want)
		}
	})
}

func expectClosed(s sim, c *consumer.Consumer) {
	s.Helper()
	_, pollErr := c.Poll(s.ctx)
	_, committedErr := c.Committed(s.ctx, tp(orders, 0))
	for call, err := range map[string]error{
		"Poll": pollErr, "Committed": committedErr, "Status": c.Status().Reason,
		"Run": c.Run(s.ctx, new(tally).handle), "Commit": c.Commit(s.ctx, nil), "CommitOffsets": c.CommitOffsets(s.ctx, nil),
		"Seek": c.Seek(tp(orders, 0), consumer.Earliest()), "Pause": c.Pause(), "Resume": c.Resume(),
		"Subscribe": c.Subscribe(orders), "SubscribePattern": c.SubscribePattern(regexp.MustCompile("a")), "Assign": c.Assign(nil),
	} {
		if !errors.Is(err, ottla.ErrClosed) {
			s.Errorf("%s after Close: %v", call, err)
		}
	}
}

func TestCloseIsSafeWhileEverythingIsFailing(t *testing.T) {
	for round := range 10 {
		simulate(t, 4, func(s sim) {
			s.fill(orders, 4, 100, 7)
			polled, ran := s.member(consumer.Config{}), s.member(consumer.Config{Concurrency: 4})
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() {
					for err := error(nil); !errors.Is(err, ottla.ErrClosed); time.Sleep(10 * time.Millisecond) {
						var batch *consumer.Batch
						if batch, err = polled.Poll(s.ctx); err == nil {
							for range batch.All() {
								break
							}
							err = polled.Commit(s.ctx, batch)
						}
					}
				})
			}
			callers.Go(func() {
				_ = ran.Run(s.ctx, func(context.Context, consumer.Message) error { time.Sleep(10 * time.Millisecond); return nil })
			})
			s.pass(time.Duration(round) * 20 * time.Millisecond)
			s.failAll(kmsg.Fetch, protocol.ErrNotLeaderOrFollower)
			s.failAll(kmsg.OffsetCommit, protocol.ErrNotCoordinator)
			s.failAll(kmsg.Heartbeat, protocol.ErrRebalanceInProgress)
			s.pass(60 * time.Millisecond)

			began := time.Now()
			ctx, cancel := context.WithTimeout(s.ctx, time.Second)
			defer cancel()
			for range 3 {
				callers.Go(func() { _ = polled.Close(ctx) })
				callers.Go(func() { _ = ran.Close(ctx) })
			}
			if round%2 == 1 {
				callers.Go(func() { s.client.Close() })
			}
			if callers.Wait(); time.Since(began) > 3*time.Second {
				s.Errorf("closing took %v", time.Since(began))
			}
			for _, c := range []*consumer.Consumer{polled, ran} {
				s.must(c.Close(s.ctx))
				expectClosed(s, c)
			}
		})
	}
}

func TestCloseDrainsARunInProgress(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 0)
		var events diary
		c := s.member(consumer.Config{Hooks: events.hooks()})
		running := s.run(c, func(ctx context.Context, _ consumer.Message) error {
			time.Sleep(time.Second)
			return ctx.Err()
		})
		s.pass(2500 * time.Millisecond)
		if _, err := c.Poll(s.ctx); err == nil {
			s.Error("Poll shared the consumer with Run")
		}
		s.must(errors.Join(c.Close(s.ctx), running.wait(), c.Close(s.ctx)))
		s.expectCommitted(billing, tp(orders, 0), 3)
		expectEqual(s.rig, "hooks", events.all(), "assigned [orders-0]", "revoked [orders-0]")
	})
}

func TestClosingTheClientStopsRunAtOnce(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		c := s.member(consumer.Config{})
		running := s.run(c, func(ctx context.Context, _ consumer.Message) error { <-ctx.Done(); return nil })
		s.pass(time.Second)
		s.client.Close()
		if err := running.wait(); !errors.Is(err, ottla.ErrClosed) {
			s.Errorf("Run: %v", err)
		}
		expectClosed(s, c)
	})
}

func TestRunReturnsEvenIfAHandlerIgnoresItsContext(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		release := make(chan struct{})
		c := s.reader(consumer.Config{DrainTimeout: time.Second})
		running := s.run(c, func(_ context.Context, m consumer.Message) error {
			if m.Offset == 2 {
				<-release
			}
			return nil
		})
		s.pass(time.Second)
		s.expectMentions(running.stop(), "offsets 2 to 2")
		close(release)
		s.expect(c, 2, 3, 4)
	})
}

func TestCallbacksThatWouldWaitForThemselvesGetAnError(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		var ran, polled *consumer.Consumer
		ran = s.reader(consumer.Config{})
		s.expectMentions(ran.Run(s.ctx, func(ctx context.Context, _ consumer.Message) error { return ran.Close(ctx) }), "would wait")
		polled = s.reader(consumer.Config{Hooks: consumer.Hooks{Assigned: func(ctx context.Context, _ []metadata.TopicPartition) error {
			_, err := polled.Poll(ctx)
			return err
		}}})
		s.expectMentions(s.pollFor(polled, time.Second), "would wait")
	})
}

func TestRunTakesOverWherePollLeftOff(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 6, 0)
		c := s.member(consumer.Config{})
		batch := s.expect(c, 0, 1)
		var again []int64
		for m := range batch.All() {
			if again = append(again, m.Offset); m.Offset == 2 {
				break
			}
		}
		expectEqual(s.rig, "a second range", again, 0, 1, 2)
		var handled tally
		s.run(c, handled.handle)
		s.pass(time.Second)
		expectEqual(s.rig, "offsets", offsetsOf(handled.all()), 3, 4, 5)
	})
}

func TestAPatternForgetsATopicThatStaysAway(t *testing.T) {
	simulate(t, 1, func(s sim) {
		var events diary
		s.run(s.consumer(consumer.Config{Pattern: regexp.MustCompile("o|ord.*|__.*"), Hooks: events.hooks()}), new(tally).handle)
		s.pass(time.Second)
		s.failAll(kmsg.Fetch, protocol.ErrUnknownTopicID)
		s.failAll(kmsg.Metadata, protocol.ErrUnknownTopicOrPartition)
		s.pass(5 * time.Second)
		expectEqual(s.rig, "hooks", events.all(), "assigned [orders-0]")
		s.pass(10 * time.Second)
		expectEqual(s.rig, "hooks", events.all(), "assigned [orders-0]", "revoked [orders-0]")
	})
}

func TestRunsDeadlineIsACleanStopAndCloseMayReuseItsContext(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3, 0)
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		c := s.member(consumer.Config{Failure: consumer.FailurePolicy{Skip: true}})
		s.must(c.Run(ctx, func(_ context.Context, m consumer.Message) error {
			if m.Offset == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		s.must(c.Close(ctx))
		s.expectCommitted(billing, tp(orders, 0), 1)
	})
}

func TestPollNamesABrokerThatCannotBeReached(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 1, 0)
		c := s.reader(consumer.Config{})
		s.expect(c, 0)
		s.cluster.Stop()
		s.expectMentions(s.pollFor(c, 10*time.Second), s.cluster.Addrs()[0], "deadline exceeded")
		s.expectLogged("cannot read")
	})
}
