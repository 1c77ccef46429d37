package main

import (
	"context"
	"strconv"
	"testing"

	"github.com/ottla/ottla/examples/sql/internal/crashtest"
)

func TestMain(m *testing.M) { crashtest.Main(m, relay) }

// rowCount makes two batches.
const rowCount = 600

type trial struct{ *crashtest.Trial }

func newTrial(test *testing.T) trial {
	t := trial{crashtest.NewTrial(test, map[string]int{"orders": 1, name: 1}, schema)}
	t.insert(0, rowCount)
	return t
}

func (t trial) insert(from, to int) {
	_, err := t.DB.ExecContext(t.Context(), `WITH RECURSIVE numbers(n) AS (SELECT ?1 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < ?2)
		INSERT INTO outbox (topic, value) SELECT 'orders', CAST(n AS TEXT) FROM numbers`, from, to)
	t.Must(err)
}

func (t trial) isEmpty() bool { return t.Text(`SELECT count(*) FROM outbox`) == "0" }

// finish adds a row, runs a new relay, and checks that the topic has each row once and in order.
func (t trial) finish() {
	t.insert(rowCount, rowCount+1)
	stop := t.Cluster.RunService(func(ctx context.Context) error { return relay(ctx, t.Client, t.DB) })
	t.Await(t.isEmpty)
	stop()
	for i, m := range t.Cluster.WaitForRecords("orders", rowCount+1) {
		if string(m.Value) != strconv.Itoa(i) || m.Key != nil {
			t.Fatalf("record %d is %q, with the key %q", i, m.Value, m.Key)
		}
	}
}

func TestNoRowIsLostOrDoubledWhereverItIsKilled(t *testing.T) {
	crashtest.AtEveryStep(t, 12, func(test *testing.T, step int) bool {
		t := newTrial(test)
		killed := t.Run(step, t.isEmpty)
		t.finish()
		return killed
	})
}

// Here the relay dies between its calls to SQLite, as the broker takes up each request of its transaction.
func TestNoRowIsLostOrDoubledIfItIsKilledInATransaction(t *testing.T) {
	for _, api := range []string{"Produce", "TxnOffsetCommit", "EndTxn"} {
		t.Run(api, func(test *testing.T) {
			t := newTrial(test)
			t.KillAtRequest(api)
			t.finish()
		})
	}
}
