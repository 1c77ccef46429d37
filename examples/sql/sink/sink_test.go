package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/examples/sql/internal/crashtest"
	"github.com/ottla/ottla/metadata"
)

func TestMain(m *testing.M) { crashtest.Main(m, sink) }

type trial struct{ *crashtest.Trial }

func newTrial(t *testing.T) trial {
	return trial{crashtest.NewTrial(t, map[string]int{"orders": 2}, schema)}
}

// order gives the partitions an item each in turn.
func (t trial) order(items ...string) {
	var records []ottla.Record
	for _, item := range items {
		records = append(records, ottla.Record{Topic: "orders", Value: fmt.Appendf(nil, `{"item":%q}`, item)})
	}
	t.Cluster.Seed(records...)
}

func (t trial) items() string {
	return t.Text(`SELECT group_concat(item, '' ORDER BY item) FROM orders`)
}

// has returns a check that the last items of both partitions are in the table.
func (t trial) has(last string) func() bool {
	return func() bool { return strings.Contains(t.items(), last[:1]) && strings.Contains(t.items(), last[1:]) }
}

func (t trial) wantItems(want string) {
	t.Helper()
	if got := t.items(); got != want {
		t.Errorf("the table has %q, want %q", got, want)
	}
}

func TestNoRowIsLostOrDoubledWhereverItIsKilled(t *testing.T) {
	crashtest.AtEveryStep(t, 20, func(test *testing.T, step int) bool {
		t := newTrial(test)
		t.order("a", "b", "c")
		killed := t.Run(step, t.has("bc"))
		for _, member := range t.Cluster.Members("sink") {
			t.Cluster.ExpireMember("sink", member.ID)
		}
		t.order("d", "e")
		stop := t.Cluster.RunService(func(ctx context.Context) error { return sink(ctx, t.Client, t.DB) })
		t.Await(t.has("de"))
		stop()
		t.wantItems("abcde")
		t.Cluster.WaitForCatchUp("sink", "orders") // Lag monitors see the same offsets.
		return killed
	})
}

func TestACommitThatSucceedsAndReportsAnErrorDoublesNothing(test *testing.T) {
	t := newTrial(test)
	var failed atomic.Bool
	db := crashtest.Open(t.File, func(step string) error {
		if step == crashtest.AfterCommit && t.items() != "" && !failed.Swap(true) {
			return errors.New("the connection broke")
		}
		return nil
	})
	defer db.Close()
	t.order("a", "b")
	stop := t.Cluster.RunService(func(ctx context.Context) error { return sink(ctx, t.Client, db) })
	t.Await(failed.Load)
	t.order("c", "d")
	t.Await(t.has("cd"))
	stop()
	t.wantItems("abcd")
}

func TestAMemberThatHasLostItsPartitionWritesNothing(test *testing.T) {
	t := newTrial(test)
	t.order("a", "b")
	ended := make(chan error, 1)
	go func() { ended <- sink(t.Context(), t.Client, t.DB) }()
	t.Await(t.has("ab"))
	_, err := t.DB.ExecContext(t.Context(), `UPDATE offsets SET owner = 7`) // Another member's Load does this.
	t.Must(err)
	t.order("c")
	if err := <-ended; !errors.Is(err, errNotOwner) {
		t.Errorf("it ended with %v", err)
	}
	t.wantItems("ab")
	first := metadata.TopicPartition{Topic: "orders"}
	if stored, err := (store{t.DB}).Load(t.Context(), []metadata.TopicPartition{first}); err != nil || stored[first].Offset != 1 {
		t.Errorf("the store has %v, %v", stored, err)
	}
}
