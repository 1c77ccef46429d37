package producer_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func onEachProtocol(t *testing.T, test func(*testing.T, *ledger), topicSettings ...string) {
	onEachProtocolOf(t, testcluster.Start(t), test, topicSettings...)
}

func startWith(t *testing.T, feature testcluster.Feature) *testcluster.Cluster {
	cluster := testcluster.Start(t)
	cluster.Need(t, feature)
	return cluster
}

func onEachProtocolOf(t *testing.T, cluster *testcluster.Cluster, test func(*testing.T, *ledger), topicSettings ...string) {
	testcluster.OnBothTransactionProtocols(t, func(t *testing.T, p testcluster.TransactionProtocol) {
		t.Parallel()
		if p == testcluster.KIP890Transactions {
			cluster.Need(t, testcluster.KIP890)
		}
		l := newLedger(t, connect(t, p.Apply(cluster.Config())), cluster.Topic(t, 2, topicSettings...), producer.Config{})
		if l.FollowsKIP890() != (p == testcluster.KIP890Transactions) {
			t.Fatal("the producer has chosen the other protocol")
		}
		test(t, l)
	})
}

func TestBehaviourATransactionCommitsUnlessItsFunctionFailsOrPanics(t *testing.T) {
	onEachProtocolOf(t, startWith(t, testcluster.TransactionalOffsets), func(t *testing.T, l *ledger) {
		ctx, mistake := t.Context(), errors.New("no such account")
		stored := func(ctx context.Context, tx *producer.Tx) {
			_, err := tx.Send(ctx, l.record("stored, and aborted"))
			must(t, errors.Join(err, l.write("queued, and aborted", "too")(ctx, tx), tx.AddOffsets(l.offsets(9))))
		}
		must(t, l.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
			return errors.Join(l.write("a", "b")(ctx, tx), tx.AddOffsets(l.offsets(3)))
		}))
		wantClass(t, l.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
			stored(ctx, tx)
			return mistake
		}), producer.ErrAborted, mistake)
		must(t, l.Transact(ctx, l.write("c", "d")))
		func() {
			defer func() {
				if got := recover(); got != mistake {
					t.Errorf("the panic went on as %v", got)
				}
			}()
			_ = l.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
				stored(ctx, tx)
				panic(mistake)
			})
		}()
		must(t, l.Transact(ctx, l.write()))
		l.wantOffset(3)

		must(t, l.begin("aborted by hand").Abort(ctx))
		tx := l.begin()
		must(t, errors.Join(tx.AddOffsets(l.offsets(4)), tx.Commit(ctx)))
		l.wantOffset(4)
		l.wantCommitted("a", "b", "c", "d")
	})
}

func TestBehaviourARecordThatFailsWithoutACallbackAbortsItsTransaction(t *testing.T) {
	onEachProtocolOf(t, startWith(t, testcluster.EpochBumps), func(t *testing.T, l *ledger) {
		must(t, l.Transact(t.Context(), l.write("a", "b")))
		err := l.Transact(t.Context(), l.write("small", "small", strings.Repeat("x", 5000), "small", "small"))
		wantClass(t, err, producer.ErrAborted, protocol.ErrMessageTooLarge, l.topic)
		l.wantCommitted("a", "b")
	}, "max.message.bytes=2000")
}

func TestBehaviourANewProducerFencesTheLastWithItsID(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, old *ledger) {
		ctx := t.Context()
		tx := old.begin("zombie", "zombie")
		second := newLedger(t, old.client, old.topic, producer.Config{})
		open := second.begin("a")
		wantClass(t, tx.Commit(ctx), producer.ErrFenced)
		_, err := old.Begin(ctx)
		wantClass(t, err, producer.ErrFenced)
		must(t, open.Commit(ctx))

		// One that is fenced between transactions finds out at its next write, and does its successor no harm.
		third := newLedger(t, old.client, old.topic, producer.Config{})
		open = third.begin("b")
		wantClass(t, second.Transact(ctx, second.write("zombie", "zombie")), producer.ErrFenced)
		must(t, open.Commit(ctx))
		third.wantCommitted("a", "b")
	})
}

func TestBehaviourOffsetsOfAStrangerToTheGroupAbortTheTransaction(t *testing.T) {
	onEachProtocolOf(t, startWith(t, testcluster.TransactionalOffsets), func(t *testing.T, l *ledger) {
		tx := l.begin("a")
		must(t, errors.Join(tx.AddOffsets(l.offsets(1)), tx.Commit(t.Context())))
		tx, offsets := l.begin("refused"), l.offsets(2)
		offsets.MemberID, offsets.Generation = "gone", 7
		must(t, tx.AddOffsets(offsets))
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, "offsets of group")
		l.wantOffset(1)
		l.wantCommitted("a")
	})
}

func TestBehaviourTransactionsOfSeveralGoroutinesTakeTurns(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, l *ledger) {
		values := strings.Split("abcdef", "")
		var all sync.WaitGroup
		for _, value := range values {
			all.Go(func() {
				if err := l.Transact(t.Context(), l.write(value)); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		l.wantCommitted(values...)
	})
}

func TestBehaviourATransactionTimeoutAboveTheBrokersLimitIsRefused(t *testing.T) {
	cluster := testcluster.Start(t)
	_, err := producer.NewTransactional(t.Context(), connect(t, cluster.Config()), cluster.Name(t), producer.Config{TransactionTimeout: time.Hour})
	wantError(t, err, protocol.ErrInvalidTransactionTimeout, "transaction.max.timeout.ms")
}
