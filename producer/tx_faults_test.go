package producer_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// faulty is a ledger on a broker in memory.
type faulty struct {
	*ledger
	cluster *brokertest.Cluster
}

func withFaults(t *testing.T, nodes int, cfg producer.Config, test func(*testing.T, faulty)) {
	testcluster.OnBothTransactionProtocols(t, func(t *testing.T, p testcluster.TransactionProtocol) {
		synctest.Test(t, func(t *testing.T) {
			cluster := brokertest.Start(t, brokertest.Config{Nodes: nodes, InMemory: true, Topics: map[string]int{"t": 2}})
			clientCfg := p.Apply(cluster.ClientConfig())
			clientCfg.Logger = slog.New(slog.DiscardHandler)
			test(t, faulty{newLedger(t, connect(t, clientCfg), "t", cfg), cluster})
		})
	})
}

// once has hook see the next request of a kind.
func (f faulty) once(key kmsg.Key, hook func(*brokertest.Call)) {
	var seen atomic.Bool
	f.always(key, func(call *brokertest.Call) {
		if !seen.Swap(true) {
			hook(call)
		}
	})
}

func (f faulty) always(key kmsg.Key, hook func(*brokertest.Call)) (remove func()) {
	return f.cluster.Intercept(func(call *brokertest.Call) {
		if call.Request.Key() == int16(key) {
			hook(call)
		}
	})
}

// holdBack loses the next request of a kind, and returns a function that delivers it after all.
func (f faulty) holdBack(key kmsg.Key) (deliver func()) {
	held := make(chan kmsg.Request, 1)
	f.once(key, func(call *brokertest.Call) {
		held <- call.Request
		call.Drop()
	})
	return func() {
		pool, req := (*core.Client)(f.client).NewPool(""), <-held
		defer pool.Close()
		_, err := pool.Do(f.t.Context(), f.client.Cluster().Nodes()[0], req, conn.Options{MaxVersion: req.GetVersion()})
		must(f.t, err)
	}
}

func loseReply(call *brokertest.Call) {
	call.Serve()
	call.Drop()
}

func TestATransactionTakesTheFewestRequestsThatItsProtocolAllows(t *testing.T) {
	withFaults(t, 1, producer.Config{Linger: time.Second}, func(t *testing.T, f faulty) {
		must(t, f.Transact(t.Context(), f.write("a", "b")))
		time.Sleep(time.Second) // for the markers
		var mu sync.Mutex
		var got []string
		f.cluster.Intercept(func(call *brokertest.Call) {
			mu.Lock()
			defer mu.Unlock()
			if name := kmsg.NameForKey(call.Request.Key()); strings.Contains(name, "Txn") || strings.Contains(name, "Produce") {
				got = append(got, name)
			}
		})
		start := time.Now()
		must(t, errors.Join(f.Transact(t.Context(), f.write()), f.Transact(t.Context(), f.write("c", "d", "e"))))
		want := []string{"AddPartitionsToTxn", "Produce", "EndTxn"}
		if f.FollowsKIP890() {
			want = want[1:]
		}
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(got, want) || time.Since(start) > 0 {
			t.Errorf("sent %v and waited %v, want %v at once", got, time.Since(start), want)
		}
	})
}

func TestALostReplyOrABusyCoordinatorDoesNotFailATransaction(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		faults := []func(*brokertest.Call){
			loseReply,
			func(call *brokertest.Call) { call.Fail(protocol.ErrConcurrentTransactions) },
			func(call *brokertest.Call) { call.Serve(); call.Fail(protocol.ErrNotCoordinator) },
		}
		for i, fault := range faults {
			for _, key := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn, kmsg.InitProducerID} {
				f.once(key, fault)
			}
			must(t, f.Transact(t.Context(), func(ctx context.Context, tx *producer.Tx) error {
				return errors.Join(f.write("abc"[i:i+1])(ctx, tx), tx.AddOffsets(f.offsets(int64(i))))
			}))
			f.wantOffset(int64(i))
		}
		f.wantCommitted("a", "b", "c")
	})
}

func TestAContextThatEndsAfterTheCommitIsSentLeavesItsOutcomeUnknown(t *testing.T) {
	for name, fault := range map[string]func(*brokertest.Call){"reply lost": loseReply, "request lost": (*brokertest.Call).Drop} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 1, producer.Config{DeliveryTimeout: 10 * time.Second}, func(t *testing.T, f faulty) {
				f.always(kmsg.EndTxn, func(call *brokertest.Call) {
					if !call.Request.(*kmsg.EndTxnRequest).Commit {
						t.Error("a commit was followed by an abort")
					}
				})
				mend := f.always(kmsg.EndTxn, fault)
				tx := f.begin("a", "b")
				wantClass(t, tx.Commit(within(t, time.Second)), producer.ErrOutcomeUnknown, context.DeadlineExceeded, "EndTxn")
				wantClass(t, tx.Abort(within(t, time.Second)), producer.ErrOutcomeUnknown)
				wantClass(t, tx.Commit(t.Context()), producer.ErrOutcomeUnknown, producer.ErrDeliveryTimeout)
				_, err := f.Begin(within(t, time.Second))
				if wantError(t, err, "not over", "EndTxn"); errors.Is(err, producer.ErrAborted) {
					t.Errorf("Begin reports an abort: %v", err)
				}
				mend()
				must(t, tx.Commit(t.Context()))
				f.wantCommitted("a", "b")
			})
		})
	}
}

func TestACommitInDoubtStaysUnknownWhenTheProducerIsFenced(t *testing.T) {
	faults := map[string]func(*brokertest.Call){
		"reply lost":        loseReply,
		"coordinator moved": func(call *brokertest.Call) { call.Serve(); call.Fail(protocol.ErrNotCoordinator) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
				mend := f.always(kmsg.EndTxn, fault)
				tx := f.begin("a", "b")
				wantClass(t, tx.Commit(within(t, time.Second)), producer.ErrOutcomeUnknown)
				successor := newLedger(t, f.client, "t", producer.Config{})
				mend()
				wantClass(t, tx.Commit(t.Context()), producer.ErrOutcomeUnknown, protocol.ErrProducerFenced)
				_, err := f.Begin(t.Context())
				wantClass(t, err, producer.ErrFenced)
				successor.wantCommitted("a", "b")
			})
		})
	}
}

func TestACommitInDoubtIsAnAbortOnlyIfTheCoordinatorSaysSo(t *testing.T) {
	withFaults(t, 1, producer.Config{TransactionTimeout: 5 * time.Second}, func(t *testing.T, f faulty) {
		mend := f.always(kmsg.EndTxn, (*brokertest.Call).Drop)
		tx := f.begin("timed out")
		wantClass(t, tx.Commit(within(t, 30*time.Second)), producer.ErrOutcomeUnknown)
		if mend(); f.FollowsKIP890() {
			wantClass(t, tx.Commit(t.Context()), producer.ErrAborted)
			f.wantCommitted()
		} else { // where a timeout looks like a successor
			wantClass(t, tx.Commit(t.Context()), producer.ErrOutcomeUnknown)
			newLedger(t, f.client, "t", producer.Config{}).wantCommitted()
		}
	})
}

func TestACommitThatTheCoordinatorRefusesIsAnAbort(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		for _, code := range []protocol.Error{protocol.ErrTransactionAbortable, protocol.ErrInvalidTxnState} {
			f.once(kmsg.EndTxn, func(call *brokertest.Call) { call.Fail(code) })
			wantClass(t, f.begin("refused").Commit(t.Context()), producer.ErrAborted, code)
		}
		f.wantCommitted()
	})
}

func TestAContextThatEndsBeforeTheCommitIsSentAborts(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		deliver := f.holdBack(kmsg.Produce)
		mend := f.always(kmsg.Produce, (*brokertest.Call).Drop)
		wantClass(t, f.Transact(within(t, time.Second), f.write("late")), producer.ErrAborted, context.DeadlineExceeded, `topic "t"`)
		mend()
		tx := f.begin("a")
		deliver()
		must(t, tx.Commit(t.Context()))
		f.wantCommitted("a")
	})
}

func TestALateCommitLeavesTheNextTransactionAlone(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		deliver := f.holdBack(kmsg.EndTxn)
		must(t, f.Transact(t.Context(), f.write("a", "b")))
		tx := f.begin("aborted", "aborted")
		deliver()
		must(t, tx.Abort(t.Context()))
		f.wantCommitted("a", "b")
	})
}

func TestAProducerGoesOnAfterItsRecordsAreRefused(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		must(t, f.Transact(t.Context(), f.write("a", "b")))
		for _, code := range []protocol.Error{
			protocol.ErrTransactionAbortable, protocol.ErrOutOfOrderSequenceNumber, protocol.ErrUnknownProducerID,
			protocol.ErrInvalidProducerEpoch, protocol.ErrInvalidTxnState, protocol.ErrTopicAuthorizationFailed,
		} {
			tx := f.begin("stored")
			f.once(kmsg.Produce, func(call *brokertest.Call) { call.Fail(code) })
			var got outcomes
			must(t, tx.EnqueueTo(t.Context(), 0, f.record("refused"), got.note))
			wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, code)
			if len(got.errs) != 1 {
				t.Fatalf("%d callbacks ran before Commit returned", len(got.errs))
			}
			wantError(t, got.errs[0], code, producer.ErrNotWritten)
		}
		f.wantCommitted("a", "b")
	})
}

func TestATransactionIsAbortedAtItsTimeoutAndTheProducerGoesOn(t *testing.T) {
	withFaults(t, 1, producer.Config{TransactionTimeout: 5 * time.Second}, func(t *testing.T, f faulty) {
		err := f.Transact(t.Context(), func(ctx context.Context, tx *producer.Tx) error {
			time.Sleep(time.Second)
			_, err := tx.Send(ctx, f.record("slow"))
			<-ctx.Done()
			time.Sleep(time.Minute)
			return err
		})
		wantClass(t, err, producer.ErrAborted, "TransactionTimeout of 5s")
		f.wantCommitted()
	})
}

func TestATransactionSurvivesTheMoveOfEveryLeaderAndCoordinator(t *testing.T) {
	withFaults(t, 3, producer.Config{}, func(t *testing.T, f faulty) {
		tx := f.begin("a", "b")
		for node := range int32(3) {
			f.cluster.CrashNode(node)
			f.cluster.StartNode(node)
		}
		must(t, errors.Join(f.write("c", "d")(t.Context(), tx), tx.AddOffsets(f.offsets(7)), tx.Commit(t.Context())))
		f.wantOffset(7)
		f.wantCommitted("a", "b", "c", "d")
	})
}

func TestATopicThatHasBeenIdleLosesNoRecord(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		must(t, f.Transact(t.Context(), f.write("a", "b")))
		time.Sleep(10 * time.Minute)
		must(t, f.Transact(t.Context(), f.write("c", "d")))
		f.wantCommitted("a", "b", "c", "d")
	})
}
