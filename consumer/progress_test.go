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
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// gauge counts the handlers that run at once.
type gauge struct{ now, most atomic.Int64 }

func (g *gauge) work(d time.Duration) {
	for n := g.now.Add(1); n > g.most.Load(); {
		g.most.Store(n)
	}
	time.Sleep(d)
	g.now.Add(-1)
}

func TestPartitionsThatKeepFailingLeaveAHealthyOneAllItsHandlers(t *testing.T) {
	const stuck, budget = 24, 1 << 20
	for name, shape := range map[string][2]int{"small records": {300, 10}, "records beyond the budget": {3, 60 << 10}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, stuck+1, func(s sim) {
				for p := range stuck {
					s.writeWith(producer.Config{BatchBytes: 16 << 10}, tp(orders, p), slices.Repeat([]ottla.Record{{Key: []byte("a"), Value: make([]byte, shape[1])}}, shape[0])...)
				}
				var handled tally
				var healthy gauge
				var mended atomic.Bool
				s.run(s.member(consumer.Config{Concurrency: 32, Fetch: consumer.FetchConfig{BufferBytes: budget}}), func(ctx context.Context, m consumer.Message) error {
					if m.Partition == stuck {
						healthy.work(10 * time.Millisecond)
					} else if !mended.Load() {
						return consumer.Outage(errBoom)
					}
					return handled.handle(ctx, m)
				})
				s.pass(5 * time.Second)
				s.write(tp(orders, stuck), numbered(320, 320)...)
				if s.pass(2 * time.Second); handled.len() != 320 || healthy.most.Load() != 32 {
					s.Errorf("%d records were handled, at most %d at once", handled.len(), healthy.most.Load())
				}
				mended.Store(true)
				if s.pass(20 * time.Second); handled.len() != 320+stuck*shape[0] {
					s.Errorf("after the outage %d records have been handled", handled.len())
				}
			})
		})
	}
}

func TestASlowCallAmongQuickOnesHoldsUpOnlyItsKey(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 3000, 100)
		var handled tally
		var slow gauge
		s.run(s.member(consumer.Config{Concurrency: 8}), func(ctx context.Context, m consumer.Message) error {
			if m.Offset >= 2000 && m.Offset < 2005 {
				slow.work(time.Minute)
			}
			return handled.handle(ctx, m)
		})
		if s.pass(time.Second); slow.now.Load() != 5 || handled.len() != 3000-5*10 {
			s.Errorf("%d slow calls are running, and %d records have been handled", slow.now.Load(), handled.len())
		}
		s.pass(time.Minute)
		s.expectOnceInKeyOrder(&handled, 1, 3000)
	})
}

func TestAHotKeyMakesAStopNeitherLongNorRepeat(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.write(tp(orders, 0), keyed(strings.Repeat("abcde", 1000))...)
		var handled tally
		running := s.run(s.member(consumer.Config{Concurrency: 8}), func(ctx context.Context, m consumer.Message) error {
			if string(m.Key) == "a" {
				time.Sleep(100 * time.Millisecond)
			}
			return handled.handle(ctx, m)
		})
		s.pass(time.Second)
		began := time.Now()
		if s.must(running.stop()); time.Since(began) > 1200*time.Millisecond || handled.len() < 4000 {
			s.Errorf("the stop took %v, after %d records", time.Since(began), handled.len())
		}
		s.run(s.member(consumer.Config{}), handled.handle)
		s.pass(time.Second)
		s.expectOnceInKeyOrder(&handled, 1, 5000)
	})
}

func TestARebalanceDoesNotWaitForARetry(t *testing.T) {
	simulate(t, 2, func(s sim) {
		s.write(tp(orders, 0), keyed("ab")...)
		s.write(tp(orders, 1), keyed("ab")...)
		var handled tally
		handle := func(ctx context.Context, m consumer.Message) error {
			if m.Offset == 0 {
				return consumer.Outage(errBoom)
			}
			return handled.handle(ctx, m)
		}
		s.run(s.member(consumer.Config{}), handle)
		s.pass(time.Second)
		joiner := s.member(consumer.Config{})
		s.run(joiner, handle)
		if s.pass(time.Second); !holds(joiner, 1)() || handled.len() != 2 {
			s.Errorf("%d records were handled, and the new member has %v", handled.len(), joiner.Status().Partitions)
		}
	})
}

func TestASlowPollLoopGetsBatchesThatItFinishesInTime(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 2000, 0)
		c := s.member(consumer.Config{Membership: group.Config{RebalanceTimeout: 50 * time.Second}})
		var sizes []int
		for _, each := range []time.Duration{200 * time.Millisecond, 200 * time.Millisecond, 0, 0, 0} {
			batch := s.poll(c)
			for range batch.All() {
				time.Sleep(each)
			}
			sizes = append(sizes, batch.Len())
		}
		expectEqual(s.rig, "sizes", sizes, 100, 25, 25, 400, 1450)

		capped := s.reader(consumer.Config{MaxPollRecords: 3})
		expectEqual(s.rig, "capped", offsetsOf(slices.Collect(s.poll(capped).All())), 0, 1, 2)
		expectEqual(s.rig, "capped", offsetsOf(slices.Collect(s.poll(capped).All())), 3, 4, 5)
	})
}

func TestAMessageThatIsHandedBackIsNotCommittedAndComesAgain(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		c := s.member(consumer.Config{})
		messages, batch := s.read(c, 4)
		s.must(errors.Join(batch.Unread(messages[2]), c.Commit(s.ctx, batch)))
		s.expectCommitted(billing, tp(orders, 0), 2)
		expectEqual(s.rig, "a second pass", offsetsOf(slices.Collect(batch.All())), 0, 1)
		next := s.expect(c, 2, 3, 4)
		s.expectMentions(batch.Unread(messages[1]), "too late", "Seek")
		s.expectMentions(next.Unread(messages[1]), "did not come from")
	})
}

func TestAllYieldsNothingOfAPartitionThatIsKnownToBeLost(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		c := s.member(consumer.Config{})
		var yielded []int64
		for m := range s.poll(c).All() {
			if yielded = append(yielded, m.Offset); m.Offset == 1 {
				s.evict(c)
			}
		}
		expectEqual(s.rig, "offsets", yielded, 0, 1)
	})
}

func TestAConsumerIsNotReadyUntilItKnowsItsLag(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 5, 0)
		release := make(chan struct{})
		s.cluster.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() == kmsg.Fetch.Int16() {
				<-release
			}
		})
		c := s.reader(consumer.Config{})
		s.run(c, new(tally).handle)
		s.pass(time.Second)
		s.expectMentions(c.Status().Reason, "first fetch")
		close(release)
		s.pass(time.Second)
		s.must(c.Status().Reason)
	})
}

func TestRecordsThatLeftTheLogUnreadAreCounted(t *testing.T) {
	simulate(t, 1, func(s sim) {
		s.fill(orders, 1, 10, 0)
		first := s.member(consumer.Config{})
		s.must(errors.Join(first.Commit(s.ctx, s.expect(first, 0, 1)), first.Close(s.ctx)))
		s.do(&kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: orders, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 7}}}}})
		c := s.member(consumer.Config{})
		s.expect(c, 7)
		if status := c.Status(); status.Missed != 5 || status.Partitions[0].Missed != 5 {
			s.Errorf("the status is %+v", status)
		}
	})
}

func TestADeadLetterTopicThatCannotBeWrittenToShowsAtTheStart(t *testing.T) {
	for want, edit := range map[protocol.Error]func(*kmsg.MetadataResponseTopic){
		protocol.ErrUnknownTopicOrPartition:  func(t *kmsg.MetadataResponseTopic) { t.ErrorCode = int16(protocol.ErrUnknownTopicOrPartition) },
		protocol.ErrTopicAuthorizationFailed: func(t *kmsg.MetadataResponseTopic) { t.AuthorizedOperations = 1 << kmsg.ACLOperationDescribe },
	} {
		simulate(t, 1, func(s sim) {
			mend := on(s.cluster, func(call *brokertest.Call, req *kmsg.MetadataRequest) {
				if req.IncludeTopicAuthorizedOperations {
					edit(&call.Serve().(*kmsg.MetadataResponse).Topics[0])
				}
			})
			c := s.member(consumer.Config{Failure: consumer.FailurePolicy{DeadLetterTopic: "dead"}})
			s.run(c, new(tally).handle)
			s.pass(2 * time.Second)
			s.expectMatches(c.Status().Reason, want)
			s.expectLogged("has to set aside", `\"dead\"`)
			mend()
			s.pass(10 * time.Second)
			s.must(c.Status().Reason)
		})
	}
}

func TestDecodedHeadersCountAgainstTheBudget(t *testing.T) {
	const budget = 4 << 20 // of 38 MiB, were all decoded
	simulate(t, 1, func(s sim) {
		record := ottla.Record{Key: []byte("k"), Headers: slices.Repeat([]ottla.Header{{Key: "h"}}, 1000)}
		s.writeWith(producer.Config{BatchBytes: 32 << 10}, tp(orders, 0), slices.Repeat([]ottla.Record{record}, 1000)...)
		c := s.reader(consumer.Config{Concurrency: 4, Fetch: consumer.FetchConfig{BufferBytes: budget}})
		before, release := liveHeap(), make(chan struct{})
		running := s.start(func(ctx context.Context) error {
			return c.RunBatch(ctx, consumer.BatchLimits{}, func(context.Context, []consumer.Message) error { <-release; return nil })
		})
		s.pass(5 * time.Second)
		if grown := liveHeap() - before; grown > budget*3/2 {
			s.Errorf("the heap has grown by %d bytes", grown)
		}
		close(release)
		s.must(running.stop())
	})
}

func TestTransactionsWorkOnEveryPartitionOfABacklog(t *testing.T) {
	simulateTransactions(t, 8, func(s sim) {
		s.fill(orders, 8, 500, 0)
		var handled tally
		s.worker("a", consumer.Config{Concurrency: 8, Order: consumer.ByPartition}, func(ctx context.Context, m consumer.Message) error {
			time.Sleep(10 * time.Millisecond)
			return handled.handle(ctx, m)
		})
		if s.pass(3 * time.Second); handled.len() < 8*300*2/3 {
			s.Errorf("%d records were handled of the %d that there was time for", handled.len(), 8*300)
		}
	})
}

func TestInTransactionsARetryHoldsUpOnlyItsPartition(t *testing.T) {
	simulateTransactions(t, 3, func(s sim) {
		s.worker("a", consumer.Config{Concurrency: 4}, func(_ context.Context, m consumer.Message) error {
			if m.Partition == 2 && m.Offset == 4 {
				return consumer.Outage(errBoom)
			}
			return nil
		})
		s.pass(5 * time.Second)
		s.fill(orders, 3, 5, 0)
		s.pass(time.Second)
		s.expectCopies(results, append(copies(2, 15), "2/000", "2/001", "2/002", "2/003"))
	})
}

func TestAStopInTransactionsReportsABrokerThatDoesNotAnswer(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		running := s.worker("a", consumer.Config{}, func(context.Context, consumer.Message) error { time.Sleep(100 * time.Millisecond); return nil })
		s.pass(300 * time.Millisecond)
		frozen := s.cluster.Delay(0, time.Hour)
		defer frozen.End()
		began := time.Now()
		if err := running.stop(); err == nil || time.Since(began) > 41*time.Second {
			s.Errorf("after %v it returned %v", time.Since(began), err)
		}
	})
}
