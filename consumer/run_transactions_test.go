package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

const results = "results"

// simulateTransactions is simulate on each protocol, with ten records in each partition and a topic for results.
func simulateTransactions(t *testing.T, partitions int, test func(s sim)) {
	testcluster.OnBothTransactionProtocols(t, func(t *testing.T, p testcluster.TransactionProtocol) {
		synctest.Test(t, func(t *testing.T) {
			cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{orders: partitions, "dead": 1, results: 1}})
			s := sim{newRig(t, p.Apply(cluster.ClientConfig())), cluster}
			s.fill(orders, partitions, 10, 5)
			test(s)
		})
	})
}

// worker runs a member whose handler copies each message to results, and then calls then.
func (s sim) worker(id string, cfg consumer.Config, then consumer.Handler) *background {
	return s.runTransactions(s.member(cfg), s.transactional(id, producer.Config{}), func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
		if err := copyTo(results)(ctx, tx, m); err != nil || then == nil {
			return err
		}
		return then(ctx, m)
	})
}

func (s sim) expectMatches(err error, wants ...error) {
	s.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) {
			s.Errorf("error %q does not match %q", err, want)
		}
	}
}

func TestATransactionWaitsForEveryHandlerStartedInIt(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		var handled tally
		var commits atomic.Int32
		on(s.cluster, func(*brokertest.Call, *kmsg.EndTxnRequest) { commits.Add(1) })
		release := make(chan struct{})
		s.worker("a", consumer.Config{Concurrency: 4}, func(ctx context.Context, m consumer.Message) error {
			if m.Offset == 2 {
				<-release
			}
			return handled.handle(ctx, m)
		})
		// Offset 7 has the key of 2.
		if s.pass(20 * time.Second); commits.Load() != 0 || !slices.Equal(handled.sorted(), []int64{0, 1, 3, 4, 5, 6}) {
			s.Errorf("%d commits, with %v handled", commits.Load(), handled.sorted())
		}
		close(release)
		s.pass(time.Second)
		s.expectOnceInKeyOrder(&handled, 1, 10)
		s.expectCommitted(billing, tp(orders, 0), 10)
		s.expectCopies(results, copies(1, 10))
	})
}

func TestConcurrencyAndOrderHoldInTransactions(t *testing.T) {
	for order, want := range map[consumer.Order]int64{consumer.ByKey: 10, consumer.ByPartition: 2, consumer.Unordered: 12} {
		simulateTransactions(t, 2, func(s sim) {
			var active atomic.Int64
			c := s.member(consumer.Config{Concurrency: 12, Order: order})
			s.poll(c) // and then both partitions are fetched before the first transaction
			s.must(errors.Join(c.Seek(tp(orders, 0), consumer.AtOffset(0)), c.Seek(tp(orders, 1), consumer.AtOffset(0))))
			s.pass(time.Second)
			s.runTransactions(c, s.transactional("a", producer.Config{}), func(context.Context, *producer.Tx, consumer.Message) error {
				active.Add(1)
				defer active.Add(-1)
				time.Sleep(time.Second)
				return nil
			})
			if s.pass(time.Second / 2); active.Load() != want {
				s.Errorf("order %d: %d handlers run at once, want %d", order, active.Load(), want)
			}
		})
	}
}

func TestAHandlersFailureCommitsExactlyUpToItsRecord(t *testing.T) {
	mistake := errors.New("mistake")
	for name, fail := range map[string]func() error{
		"mistake":  func() error { return mistake },
		"panicked": func() error { panic(mistake) },
		"ended":    func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			simulateTransactions(t, 1, func(s sim) {
				err := s.worker("a", consumer.Config{Concurrency: 3}, func(_ context.Context, m consumer.Message) error {
					if m.Offset == 6 {
						return fail()
					}
					return nil
				}).wait()
				s.expectMentions(err, "offset 6", name)
				s.expectCommitted(billing, tp(orders, 0), 6)
				s.expectCopies(results, copies(1, 6))
			})
		})
	}
}

func TestARecordThatIsSetAsideLeavesNothingOfWhatItsHandlerWrote(t *testing.T) {
	for dead, policy := range []consumer.FailurePolicy{{Attempts: 3, Skip: true}, {Attempts: 3, DeadLetterTopic: "dead"}} {
		simulateTransactions(t, 1, func(s sim) {
			var calls [10]atomic.Int32
			s.worker("a", consumer.Config{Failure: policy}, func(_ context.Context, m consumer.Message) error {
				switch n := calls[m.Offset].Add(1); {
				case m.Offset == 0 && n < 5:
					return consumer.Outage(errors.New("down"))
				case m.Offset == 4:
					return errors.New("bad")
				case m.Offset == 5:
					return consumer.Permanent(errors.New("worse"))
				}
				return nil
			})
			if s.pass(30 * time.Second); calls[4].Load() != 3 || calls[5].Load() != 1 {
				s.Errorf("the bad records were tried %d and %d times", calls[4].Load(), calls[5].Load())
			}
			s.expectCommitted(billing, tp(orders, 0), 10)
			s.expectCopies(results, slices.Delete(copies(1, 10), 4, 6))
			s.expectCopies("dead", []string{"4", "5"}[:2*dead])
		})
	}
}

func TestAnAbortThatIsNoHandlersFaultSkipsNothing(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		refusals := 3
		on(s.cluster, func(call *brokertest.Call, _ *kmsg.ProduceRequest) {
			if refusals--; refusals >= 0 {
				call.Fail(protocol.ErrTransactionAbortable)
			}
		})
		c := s.member(consumer.Config{Failure: consumer.FailurePolicy{Skip: true}})
		s.runTransactions(c, s.transactional("a", producer.Config{}), func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
			if _, err := tx.Send(ctx, ottla.Record{Topic: results, Value: fmt.Appendf(nil, "0/%03d", m.Offset)}); err != nil {
				return errors.New("an error that hides its cause")
			}
			return nil
		})
		s.pass(5 * time.Second)
		s.expectLogged("goes back to its committed offsets", "TRANSACTION_ABORTABLE")
		s.expectCopies(results, copies(1, 10))
	})
}

func TestAResultThatCanNeverBeWrittenStopsTheRun(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		c := s.member(consumer.Config{Failure: consumer.FailurePolicy{Skip: true}})
		err := c.RunTransactions(s.ctx, s.transactional("a", producer.Config{}), func(ctx context.Context, tx *producer.Tx, _ consumer.Message) error {
			return tx.Enqueue(ctx, ottla.Record{Topic: results, Value: make([]byte, 2<<20)}, nil)
		})
		s.expectMatches(err, producer.ErrAborted, protocol.ErrMessageTooLarge)
		s.expectCommitted(billing, tp(orders, 0), 0)
	})
}

func TestARebalanceWaitsForTheTransactionUnderWay(t *testing.T) {
	simulateTransactions(t, 2, func(s sim) {
		var handled tally
		slowly := func(ctx context.Context, m consumer.Message) error {
			time.Sleep(700 * time.Millisecond)
			return handled.handle(ctx, m)
		}
		s.worker("a", consumer.Config{}, slowly)
		s.pass(time.Second)
		var second atomic.Bool
		s.worker("b", consumer.Config{}, func(ctx context.Context, m consumer.Message) error {
			second.Store(true)
			return slowly(ctx, m)
		})
		if s.pass(30 * time.Second); !second.Load() {
			s.Error("no partition moved")
		}
		s.expectCopies(results, copies(2, 10))
	})
}

func TestAMemberThatIsThrownOutInMidTransactionCommitsNothing(t *testing.T) {
	for name, notices := range map[string]bool{"before it commits": true, "from the coordinator": false} {
		t.Run(name, func(t *testing.T) {
			simulateTransactions(t, 1, func(s sim) {
				var cutOff atomic.Pointer[string]
				on(s.cluster, func(call *brokertest.Call, req *kmsg.HeartbeatRequest) {
					if cutOff.CompareAndSwap(nil, &req.MemberID); req.MemberID == *cutOff.Load() && notices {
						call.Drop()
					} else if req.MemberID == *cutOff.Load() {
						call.Reply(new(kmsg.HeartbeatResponse))
					}
				})
				var once atomic.Bool
				var interrupted error
				s.worker("a", consumer.Config{Membership: group.Config{SessionTimeout: 6 * time.Second}}, func(ctx context.Context, _ consumer.Message) error {
					if !once.Swap(true) {
						time.Sleep(20 * time.Second)
						interrupted = context.Cause(ctx)
					}
					return nil
				})
				s.pass(10 * time.Second)
				s.worker("b", consumer.Config{}, nil)
				s.pass(5 * time.Second)
				s.expectCommitted(billing, tp(orders, 0), 10)
				if s.pass(10 * time.Second); errors.Is(interrupted, consumer.ErrNotOwned) != notices {
					s.Errorf("the handler's context says %v", interrupted)
				}
				s.expectLogged("goes back to its committed offsets")
				s.expectCopies(results, copies(1, 10))
			})
		})
	}
}

func TestANewOwnerWaitsForTheOffsetsOfAnOpenTransaction(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		mend := on(s.cluster, func(call *brokertest.Call, _ *kmsg.EndTxnRequest) { call.Drop() })
		first := s.worker("a", consumer.Config{DrainTimeout: time.Second}, nil)
		s.pass(time.Second)
		s.expectMatches(first.stop(), producer.ErrOutcomeUnknown)
		var handled tally
		var waited atomic.Bool
		on(s.cluster, func(*brokertest.Call, *kmsg.OffsetFetchRequest) { waited.Store(true) })
		s.worker("b", consumer.Config{}, handled.handle)
		if s.pass(20 * time.Second); !waited.Load() {
			s.Error("the partition has not moved")
		}
		mend()
		s.pass(10 * time.Second)
		s.fill(orders, 1, 1, 0)
		if s.pass(time.Second); !slices.Equal(handled.sorted(), []int64{10}) {
			s.Errorf("the new owner handled %v", handled.sorted())
		}
		s.expectCopies(results, copies(1, 11))
	})
}

func TestAfterAnUnknownOutcomePollGoesOnFromWhatWasCommitted(t *testing.T) {
	for name, next := range map[string]int64{"commits": 3, "is aborted": 0} {
		t.Run(name, func(t *testing.T) {
			simulateTransactions(t, 1, func(s sim) {
				mend := on(s.cluster, func(call *brokertest.Call, _ *kmsg.EndTxnRequest) { call.Drop() })
				c, p := s.member(consumer.Config{}), s.transactional("a", producer.Config{DeliveryTimeout: 5 * time.Second})
				err := c.Transact(s.ctx, p, s.expect(c, 0, 1, 2), func(context.Context, *producer.Tx) error { return nil })
				s.expectMatches(err, producer.ErrOutcomeUnknown)
				s.expectMentions(s.pollFor(c, 5*time.Second), "UNSTABLE_OFFSET_COMMIT")
				if next == 0 {
					s.transactional("a", producer.Config{})
				}
				mend()
				s.expect(c, next, next+1)
			})
		})
	}
}

func TestTransactWithAContextThatHasEndedSkipsNothing(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		c, p := s.member(consumer.Config{}), s.transactional("a", producer.Config{})
		ended, cancel := context.WithCancel(s.ctx)
		cancel()
		for range 20 { // a select would choose at random
			err := c.Transact(ended, p, s.expect(c, 0, 1, 2), func(context.Context, *producer.Tx) error { return nil })
			s.expectMatches(err, context.Canceled)
		}
	})
}

func TestABacklogGetsThroughAShortTransactionTimeout(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		p := s.transactional("a", producer.Config{TransactionTimeout: time.Second})
		s.runTransactions(s.member(consumer.Config{}), p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
			return errors.Join(core.Sleep(ctx, 300*time.Millisecond), copyTo(results)(ctx, tx, m))
		})
		s.pass(30 * time.Second)
		s.expectCopies(results, copies(1, 10))
	})
}

func TestAFencedWorkerStops(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		zombie := s.worker("a", consumer.Config{}, func(context.Context, consumer.Message) error {
			time.Sleep(10 * time.Second)
			return nil
		})
		s.pass(5 * time.Second)
		s.worker("a", consumer.Config{}, nil)
		s.expectMatches(zombie.wait(), producer.ErrFenced)
		s.pass(5 * time.Second)
		s.expectCopies(results, copies(1, 10))
	})
}

func TestAStopCommitsTheHandlersThatFinishInTimeOrElseNone(t *testing.T) {
	for name, takes := range map[string]time.Duration{"in time": 3 * time.Second, "too slow": time.Hour} {
		t.Run(name, func(t *testing.T) {
			simulateTransactions(t, 1, func(s sim) {
				var revoked atomic.Bool
				hooks := consumer.Hooks{Revoked: func(context.Context, []metadata.TopicPartition) error { revoked.Store(true); return nil }}
				run := s.worker("a", consumer.Config{Hooks: hooks}, func(ctx context.Context, m consumer.Message) error {
					if m.Offset == 4 {
						_ = core.Sleep(ctx, takes) // a handler that takes its cancellation for success
					}
					return nil
				})
				s.pass(time.Second / 2)
				err := run.stop()
				if !revoked.Load() {
					s.Error("the Revoked hook has not run")
				}
				if takes < time.Minute {
					s.must(err)
					s.expectCommitted(billing, tp(orders, 0), 5)
					s.expectCopies(results, copies(1, 5))
				} else {
					s.expectMentions(err, "did not finish in time", "offsets 0 to 4")
					s.expectCommitted(billing, tp(orders, 0), 0)
					s.expectCopies(results, nil)
				}
			})
		})
	}
}

func TestAStopThatCrossesARebalanceIsClean(t *testing.T) {
	for _, code := range []protocol.Error{protocol.ErrIllegalGeneration, protocol.ErrStaleMemberEpoch} {
		simulateTransactions(t, 1, func(s sim) {
			run := s.worker("a", consumer.Config{}, func(ctx context.Context, m consumer.Message) error {
				if m.Offset == 4 {
					return core.Sleep(ctx, 700*time.Millisecond)
				}
				return nil
			})
			s.pass(time.Second / 2)
			refusal := s.cluster.FailRequests("TxnOffsetCommit", code, 1)
			s.must(run.stop())
			refusal.Wait()
			s.worker("b", consumer.Config{}, nil)
			s.pass(5 * time.Second)
			s.expectCopies(results, copies(1, 10))
		})
	}
}

func TestTransactionsThatKeepFailingMakeTheConsumerNotReady(t *testing.T) {
	simulateTransactions(t, 1, func(s sim) {
		mend := on(s.cluster, func(call *brokertest.Call, _ *kmsg.TxnOffsetCommitRequest) { call.Fail(protocol.ErrIllegalGeneration) })
		c := s.member(consumer.Config{StuckAfter: 10 * time.Second})
		run := s.runTransactions(c, s.transactional("a", producer.Config{}), copyTo(results))
		s.pass(20 * time.Second)
		s.expectMatches(c.Status().Reason, consumer.ErrStuck, protocol.ErrIllegalGeneration)
		mend()
		s.pass(10 * time.Second)
		s.must(errors.Join(c.Status().Reason, c.Close(s.ctx), run.wait()))
		s.expectCopies(results, copies(1, 10))
	})
}

func TestExactlyOnceIsRefusedWhereItWouldNotHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{orders: 1, results: 1}})
		testcluster.OfferKafka24Transactions(cluster)
		s := sim{newRig(t, cluster.ClientConfig()), cluster}
		s.fill(orders, 1, 10, 0)
		p, handle := s.transactional("a", producer.Config{}), copyTo(results)
		s.expectMentions(s.reader(consumer.Config{}).RunTransactions(s.ctx, p, handle), "set Group")
		s.expectMentions(s.member(consumer.Config{ReadUncommitted: true}).RunTransactions(s.ctx, p, handle), "ReadUncommitted")
		s.expectMentions(s.member(consumer.Config{}).RunTransactions(s.ctx, nil, handle), "NewTransactional")
		s.expectMentions(s.member(consumer.Config{}).RunTransactions(s.ctx, p, handle), "exactly-once needs Kafka 2.5")
		s.expectCopies(results, nil)
	})
}
