package logdir_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// manyLogs is enough for the logs to be synced together.
const manyLogs = 64

func numbered(sequence int32) Record { return Record{Key: "k", Value: fmt.Sprint(sequence), Time: 1} }

// startWithManyLogs returns a node whose logs each have an idempotent producer, two segments and nothing synced.
func startWithManyLogs() *node {
	n := startNode("/logs")
	for i := range manyLogs {
		l := n.ensure(orders(i), "segment.bytes=150", "index.interval.bytes=0")
		for sequence := range int32(3) {
			Commit(l, Batch(Idempotent(1, 0, sequence), numbered(sequence)))
		}
	}
	return n
}

func (n *node) countOperations() map[vfs.Op]int {
	counts := map[vfs.Op]int{}
	n.disk.SetFault(func(op vfs.Op, _ string) error {
		counts[op]++
		return nil
	})
	return counts
}

func TestACleanStopOfManyLogsSyncsOnlyTheirSegmentsOneByOne(t *testing.T) {
	n := startWithManyLogs()
	counts := n.countOperations()
	Check(n.Close())
	const checkpoints = 2
	wantEqual(t, "syncs of files, of directories and of all", []int{counts[vfs.OpSync], counts[vfs.OpSyncDir], counts[vfs.OpSyncAll]}, []int{2*manyLogs + checkpoints, 1, 4})

	n.disk = n.disk.Crash(1)
	Check(n.open("/logs"))
	for i := range manyLogs {
		l := n.ensure(orders(i))
		wantEqual(t, "offsets", l.Offsets(), log.Offsets{HighWatermark: 3, RecoveryPoint: 3})
		wantEqual(t, "scanned at the start", l.NeedsSnapshot(), false)
		wantEqual(t, "a repeat is recognised", Commit(l, Batch(Idempotent(1, 0, 0), numbered(0))).Duplicate, true)
	}
	wantEqual(t, "warnings", strings.Contains(n.messages.Take(), "orders-"), false)
}

// The logs take each step together, so a few points in each step stand for all.
func TestACleanStopOfManyLogsSurvivesAFailureOrAPowerCutAtAnyStep(t *testing.T) {
	for point, reached := 0, true; reached; point += 53 {
		for _, powerCut := range []bool{false, true} {
			n, changes, flushed := startWithManyLogs(), 0, false
			n.disk.SetFault(func(op vfs.Op, _ string) error {
				if op.Changes() {
					changes++
				}
				if changes > point && powerCut {
					return errors.New("no power")
				} else if changes == point+1 && op.Changes() && op != vfs.OpSync {
					return vfs.ErrFull
				}
				flushed = flushed || op == vfs.OpSyncAll
				return nil
			})
			closeErr := n.Close()
			reached = changes > point
			n.disk = n.disk.Crash(uint64(point))
			n.messages.Take()
			Check(n.open("/logs"))
			for i := range manyLogs {
				l := Must(n.Reopen(orders(i), ordersID, Config()))
				if records := Records(l); len(records) != 3 && (flushed || closeErr == nil) {
					t.Fatalf("point %d: partition %d has %v", point, i, records)
				} else if len(records) > 0 {
					wantEqual(t, "a repeat is recognised", Commit(l, Batch(Idempotent(1, 0, 0), numbered(0))).Duplicate, true)
				}
			}
			if messages := n.messages.Take(); flushed && strings.Contains(messages, "orders-") {
				t.Fatalf("point %d:\n%s", point, messages)
			}
		}
	}
}

func TestManyStartsMoveWithOneSyncOfAllAndOneFileWritten(t *testing.T) {
	n := startWithManyLogs()
	starts := map[metadata.TopicPartition]int64{}
	var names []metadata.TopicPartition
	for i := range manyLogs {
		starts[orders(i)] = math.MaxInt64
		names = append(names, orders(i))
	}
	counts := n.countOperations()
	n.PrepareStarts(starts)
	for _, name := range names {
		Must(n.ensure(name).DeleteBefore(-1))
	}
	Check(errors.Join(n.SaveStarts(names...)...))
	wantEqual(t, "files written, syncs of directories and of all", []int{counts[vfs.OpCreate], counts[vfs.OpSyncDir], counts[vfs.OpSyncAll]}, []int{1, 1, 1})

	n.disk = n.disk.Crash(1)
	Check(n.open("/logs"))
	for _, name := range names {
		wantEqual(t, "start and end", []int64{n.ensure(name).StartOffset(), n.ensure(name).EndOffset()}, []int64{3, 3})
	}
}
