package producer_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestAnErrorThatTheCallerIgnoresStillAbortsTheTransaction(t *testing.T) {
	withFaults(t, 1, producer.Config{MaxRecordBytes: 1000}, func(t *testing.T, f faulty) {
		tx := f.begin("half")
		_ = tx.Enqueue(t.Context(), f.record(strings.Repeat("x", 2000)), nil)
		wantClass(t, tx.Enqueue(t.Context(), f.record("more"), nil), producer.ErrAborted, protocol.ErrMessageTooLarge)
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, protocol.ErrMessageTooLarge)

		tx = f.begin("half")
		_ = tx.AddOffsets(f.offsets(-1))
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, "negative")

		tx = f.begin("half")
		_ = tx.AddOffsets(producer.GroupOffsets{Group: "g", Offsets: map[metadata.TopicPartition]ottla.Offset{{Topic: f.topic, Partition: -1}: {}}})
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, "negative")
		f.wantCommitted()
	})
}

func TestTheClassOfAFunctionsErrorIsNotThatOfItsTransaction(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		other := fmt.Errorf("on another cluster: %w", producer.ErrOutcomeUnknown)
		wantClass(t, f.Transact(t.Context(), func(context.Context, *producer.Tx) error { return other }), producer.ErrAborted, other)
	})
}

func TestWhatAFunctionWrapsAroundARecordsErrorCanStillBeMatched(t *testing.T) {
	withFaults(t, 1, producer.Config{MaxRecordBytes: 1000}, func(t *testing.T, f faulty) {
		own := &fs.PathError{Op: "upload", Path: "photo"}
		err := f.Transact(t.Context(), func(ctx context.Context, tx *producer.Tx) error {
			own.Err = tx.Enqueue(ctx, f.record(strings.Repeat("x", 2000)), nil)
			return own
		})
		wantClass(t, err, producer.ErrAborted, protocol.ErrMessageTooLarge, own)
		if found, _ := errors.AsType[*fs.PathError](err); found != own {
			t.Errorf("errors.As finds %v in %q", found, err)
		}
	})
}

func TestATransactionThatHasEndedTakesNoMoreRecords(t *testing.T) {
	withFaults(t, 1, producer.Config{BufferBytes: 4 << 10}, func(t *testing.T, f faulty) {
		ctx := t.Context()
		committed := f.begin("a")
		must(t, committed.Commit(ctx))

		full, refused := f.begin(), make(chan error)
		mend := f.always(kmsg.Produce, (*brokertest.Call).Drop)
		go func() {
			var err error
			for err == nil {
				err = full.Enqueue(ctx, f.record("waits for room"), nil)
			}
			refused <- err
		}()
		synctest.Wait()
		must(t, full.Abort(ctx))
		mend()

		next := f.begin("b")
		wantClass(t, <-refused, producer.ErrAborted)
		wantError(t, committed.Enqueue(ctx, f.record("late"), nil), producer.ErrNotWritten, "begin another")
		wantError(t, committed.AddOffsets(f.offsets(1)), "begin another")
		wantError(t, committed.Abort(ctx), "commit has already begun")
		must(t, errors.Join(committed.Commit(ctx), next.Commit(ctx)))
		f.wantCommitted("a", "b")
	})
}

func TestACallThatWouldWaitForItsOwnTransactionFailsAtOnce(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		var inCallback error
		must(t, f.Transact(t.Context(), func(ctx context.Context, tx *producer.Tx) error {
			wantError(t, f.Transact(ctx, f.write("nested")), "called in")
			wantError(t, f.Close(ctx), "called in")
			return tx.Enqueue(ctx, f.record("a"), func(producer.Receipt, error) { inCallback = tx.Commit(ctx) })
		}))
		wantError(t, inCallback, "callback cannot wait")
		f.wantCommitted("a")
	})
}

func TestAContextThatOutlivesItsTransactionCanBeginAnother(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		later := make(chan context.Context, 1)
		must(t, f.Transact(t.Context(), func(ctx context.Context, _ *producer.Tx) error {
			later <- context.WithoutCancel(ctx)
			return nil
		}))
		must(t, f.Transact(<-later, f.write("a")))
		f.wantCommitted("a")
	})
}

func TestCloseAbortsTheOpenTransaction(t *testing.T) {
	withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
		tx, start := f.begin("open", "open"), time.Now()
		must(t, errors.Join(f.Close(t.Context()), f.Close(t.Context())))
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, ottla.ErrClosed)
		_, err := f.Begin(t.Context())
		wantError(t, err, ottla.ErrClosed)

		f.Transactional, err = producer.NewTransactional(t.Context(), f.client, "another id", producer.Config{})
		must(t, err)
		if f.wantCommitted(); time.Since(start) > 10*time.Second {
			t.Error("readers had to wait for the transaction to time out")
		}
	})
}

func TestClosingDuringACommitLeavesItsOutcomeUnknown(t *testing.T) {
	closers := map[string]func(*testing.T, faulty){
		"producer": func(t *testing.T, f faulty) {
			wantError(t, f.Close(within(t, time.Second)), "before its last transaction was over", context.DeadlineExceeded)
		},
		"client": func(t *testing.T, f faulty) { must(t, f.client.Close()) },
	}
	for name, closeIt := range closers {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 1, producer.Config{}, func(t *testing.T, f faulty) {
				f.always(kmsg.EndTxn, stall)
				outcome := make(chan error)
				go func() { outcome <- f.Transact(t.Context(), f.write("a")) }()
				time.Sleep(time.Second)
				closeIt(t, f)
				wantClass(t, <-outcome, producer.ErrOutcomeUnknown, ottla.ErrClosed)
			})
		})
	}
}

func TestATransactionalProducersSettingsAreChecked(t *testing.T) {
	client, err := ottla.New(ottla.Config{Brokers: []string{"127.0.0.1:1"}}) // it is never dialled
	must(t, err)
	defer client.Close()
	for _, tc := range []struct {
		id   string
		cfg  producer.Config
		want string
	}{
		{"", producer.Config{}, "transactional id"},
		{strings.Repeat("x", 40_000), producer.Config{}, "transactional id"},
		{"\xff", producer.Config{}, "UTF-8"},
		{"id", producer.Config{Acks: producer.AcksLeader}, "AcksAll"},
		{"id", producer.Config{TransactionTimeout: -time.Second}, "TransactionTimeout"},
		{"id", producer.Config{TransactionTimeout: 1000 * time.Hour}, "TransactionTimeout"},
		{"id", producer.Config{BufferBytes: 1}, "BufferBytes"},
	} {
		_, err := producer.NewTransactional(t.Context(), client, tc.id, tc.cfg)
		wantError(t, err, tc.want)
	}
}

func TestTheOlderProtocolIsChosenUnlessTheClusterHasFinalizedTheSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"t": 2}, Settings: map[string]string{"transaction.version": "1"}})
		l := newLedger(t, connect(t, cluster.ClientConfig()), "t", producer.Config{})
		must(t, l.Transact(t.Context(), l.write("a", "b")))
		if l.wantCommitted("a", "b"); l.FollowsKIP890() {
			t.Error("the producer follows KIP-890")
		}
	})
}

func TestKafka24HasTransactionsButNeitherOffsetsNorRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"t": 2}})
		testcluster.OfferKafka24Transactions(cluster)
		f := faulty{newLedger(t, connect(t, cluster.ClientConfig()), "t", producer.Config{}), cluster}
		must(t, f.Transact(t.Context(), f.write("a", "b")))
		tx := f.begin("with offsets")
		must(t, tx.AddOffsets(f.offsets(1)))
		wantClass(t, tx.Commit(t.Context()), producer.ErrAborted, protocol.ErrUnsupportedVersion, "needs Kafka 2.5")
		f.wantCommitted("a", "b")

		f.once(kmsg.Produce, func(call *brokertest.Call) { call.Fail(protocol.ErrUnknownProducerID) })
		wantClass(t, f.Transact(t.Context(), f.write("refused")), producer.ErrFenced, "make a new one", protocol.ErrUnknownProducerID)
	})
}
