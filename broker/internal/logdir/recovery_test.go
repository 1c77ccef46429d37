package logdir_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

var errIO = errors.New("input/output error")

// The crash test's workload meets a failure at each of its operations, reads included. The failure
// lasts for one operation, a few, or so many that the first attempts to recover fail too. Once it
// has passed, the partition must work again with no restart, and have every acknowledged record.
func TestPassingFailureAtEveryOperation(t *testing.T) {
	for name, failure := range map[string]error{"shortage": vfs.ErrFull, "broken disk": errIO} {
		for seed := range *crashSeeds {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				t.Parallel()
				reached := true
				for point := 0; reached && !t.Failed(); point++ {
					synctest.Test(t, func(t *testing.T) { reached = failForAWhile(t, failure, seed, point) })
				}
			})
		}
	}
}

func failForAWhile(t *testing.T, failure error, seed uint64, point int) (reached bool) {
	w := newWorkload(t, "compact,delete", seed, point)
	operations, end := 0, point+[]int{1, 2, 3, 5, 25}[(point+int(seed))%5]
	fault := func(vfs.Op, string) error {
		operations++
		if operations > point && operations <= end {
			return failure
		}
		return nil
	}
	w.disk.SetFault(fault)
	for i, steps := -1, 60; i < steps; i++ {
		before := operations
		var err error
		if i < 0 {
			err = w.start()
		} else {
			time.Sleep(time.Second)
			err = errors.Join(w.step(i), w.readOne())
		}
		if w.Manager != nil && strings.Contains(fmt.Sprint(err), "no log directory can be used") {
			Check(w.Abandon()) // The start has failed, and says why.
		}
		if before < end && operations > point {
			for range 3 {
				w.tasks.Run()
			}
			w.disk.SetFault(nil)
			end = 0
			w.checkHealed()
			steps = i + 6
		} else if err != nil {
			t.Fatalf("%s: step %d: %v", w.name, i, err)
		}
	}
	w.stop(point%2 == 0)
	w.verify()
	return end == 0
}

func (w *workload) readOne() error {
	if w.log == nil {
		return nil
	}
	slice, err := w.log.ReadUncommitted(w.log.StartOffset(), w.log.HighWatermark(), 1, true)
	defer slice.Release()
	if err == nil {
		_, err = slice.AppendTo(nil)
	}
	return err
}

func (w *workload) checkHealed() {
	for round := 0; w.tasks.Run() > 0; round++ {
		if round == 5 {
			w.t.Fatalf("%s: the background work does not end:\n%s", w.name, w.messages.Take())
		}
	}
	err := error(protocol.ErrNotLeaderOrFollower)
	if w.Manager != nil {
		w.log, err = w.Ensure(orders0, w.topicID, w.config)
	}
	if errors.Is(err, protocol.ErrNotLeaderOrFollower) { // It was a stop or a start that failed.
		if w.Manager != nil {
			Check(w.Abandon())
		}
		err = w.start()
	}
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", w.name, err, w.messages.Take())
	}
	w.deleting = false
	if w.log.EndOffset() < w.acked {
		w.t.Fatalf("%s: the log ends at %d, and %d was acknowledged", w.name, w.log.EndOffset(), w.acked)
	}
	w.acked = w.log.EndOffset()
	w.log.SetHighWatermark(w.acked)
	w.forgetFrom(w.acked)
	if problem := w.compareRecords(w.log.StartOffset()); problem != "" {
		w.t.Fatalf("%s: %s", w.name, problem)
	}
	wantEqual(w.t, w.name+": directories", subdirs(w.disk, "/logs"), []string{"orders-0"})
	for _, entry := range Must(w.disk.ReadDir("/logs/orders-0")) {
		if strings.HasSuffix(entry.Name, ".deleted") {
			w.t.Fatalf("%s: %s still takes up space", w.name, entry.Name)
		}
	}
}

// failOnce makes the next operation of a kind on a file with a suffix fail.
func (n *node) failOnce(kind vfs.Op, suffix string, failure error) {
	n.disk.SetFault(func(op vfs.Op, path string) (err error) {
		if op == kind && strings.HasSuffix(path, suffix) {
			err, failure = failure, nil
		}
		return err
	})
}

func TestWhatAFailedSyncCoveredIsWrittenAgain(t *testing.T) {
	n := startNode("/logs")
	l, other := n.ensure(orders0), n.ensure(orders1)
	Put(l, "k", "synced")
	Check(l.Flush())
	Put(l, "k", "not synced")
	n.failOnce(vfs.OpSync, ".log", vfs.ErrFull)
	wantStorageError(t, l.Flush(), "no space")
	n.tasks.Run()
	wantEqual(t, "offline", n.offline, []metadata.TopicPartition{orders0})
	Put(other, "k", "a shortage stops no other log")

	var written []string
	n.disk.SetFault(func(op vfs.Op, path string) error {
		if op == vfs.OpWrite {
			written = append(written, filepath.ToSlash(path))
		}
		return nil
	})
	n.tasks.Run()
	wantEqual(t, "files written", written, []string{"/logs/orders-0/00000000000000000000.log"})
	wantEqual(t, "comebacks", n.comebacks, 1)
	wantEqual(t, "offsets", n.ensure(orders0).Offsets(), log.Offsets{HighWatermark: 2, RecoveryPoint: 1})
}

func TestALogThatAFailureHasShortenedStaysOfflineUntilAnUncleanStart(t *testing.T) {
	n := startNode("/logs")
	l := n.ensure(orders0)
	n.ensure(orders1)
	Put(l, "k", "v")
	n.failOnce(vfs.OpSync, ".log", errIO)
	wantStorageError(t, l.Flush(), "input/output")
	n.tasks.Run()
	n.write("/logs/orders-0/00000000000000000000.log", "")
	n.tasks.Run()
	_, err := n.Ensure(orders0, ordersID, Config())
	wantStorageError(t, err, "ended at offset 1 and now ends at 0")
	Put(n.ensure(orders1), "k", "the others serve")
	wantEqual(t, "further attempts", n.tasks.Run(), 0)

	wantStorageError(t, n.Close())
	Check(n.open("/logs"))
	wantEqual(t, "the next start recovers", n.NeedsRecovery(), true)
}

func TestANodeGivesUpAMinuteAfterItsLastDiskHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode("/logs")
		l := n.ensure(orders0)
		n.breakDir("/logs")
		_, err := l.Append(Batch(Plain(compress.None), Record{}), 0)
		wantStorageError(t, err, "input/output error")
		n.tasks.Run()

		// What is left of a disk that was unmounted is a directory that works, and is empty.
		n.disk.SetFault(nil)
		Check(vfs.RemoveAll(n.disk, "/logs/orders-0"))
		Check(n.disk.Remove("/logs/meta.properties"))
		time.Sleep(59 * time.Second)
		n.tasks.Run()
		wantEqual(t, "given up early", n.allFailed != nil, false)
		time.Sleep(time.Second)
		n.tasks.Run()
		WantText(t, fmt.Sprint(n.allFailed), "every log directory has failed", "meta.properties has gone")
		wantEqual(t, "comebacks", n.comebacks, 0)
	})
}

func TestATopicDeletedAndMadeAgainDuringAnOutageLeavesOneDirectory(t *testing.T) {
	n := startNode("/a", "/b")
	l := n.ensure(orders0)
	n.breakDir("/a")
	_, err := l.Append(Batch(Plain(compress.None), Record{}), 0)
	wantStorageError(t, err, "input/output error")
	n.tasks.Run()
	wantStorageError(t, n.Delete(orders0), "/a is offline")
	Put(Must(n.Ensure(orders0, metadata.TopicID{2}, Config())), "k", "new")

	n.disk.SetFault(nil)
	n.tasks.Run()
	wantEqual(t, "directories", slices.Concat(subdirs(n.disk, "/a"), subdirs(n.disk, "/b")), []string{"orders-0"})
	wantEqual(t, "records", len(Records(Must(n.Ensure(orders0, metadata.TopicID{2}, Config())))), 1)
	Check(n.Dirs()[0].Err)
}

func TestFlushMillisIsTriedAgainWithNoFurtherAppend(t *testing.T) {
	n := startNode("/logs")
	l := n.ensure(orders0, "flush.ms=1000")
	Put(l, "k", "v")
	n.failOnce(vfs.OpSyncDir, "orders-0", vfs.ErrFull)
	n.tasks.Run()
	wantEqual(t, "synced at first", l.Offsets().RecoveryPoint, 0)
	n.tasks.Run()
	wantEqual(t, "synced at last", l.Offsets().RecoveryPoint, 1)
}

// One of two directories fails at each operation of a start, while a topic of the same name as one of its own is made.
func TestADirectoryThatFailsDuringTheStartComesOnlineLater(t *testing.T) {
	for point, reached := 0, true; reached; point++ {
		n := startNode("/a", "/b")
		for i := range 3 {
			Put(n.ensure(orders(i)), "k", "old")
		}
		Check(n.Close())
		operations := 0
		n.disk.SetFault(func(_ vfs.Op, path string) error {
			if !strings.HasPrefix(filepath.ToSlash(path), "/a") {
				return nil
			}
			operations++
			if operations > point {
				return errIO
			}
			return nil
		})
		Check(n.open("/a", "/b"))
		reached = n.Dirs()[0].Err != nil
		if !reached {
			n.disk.SetFault(nil)
		}
		n.tasks.Run()
		Put(Must(n.Ensure(orders(2), metadata.TopicID{2}, Config())), "k", "new")
		n.disk.SetFault(nil)
		n.tasks.Run()
		n.tasks.Run()
		Check(n.Dirs()[0].Err)
		values := []string{Records(Must(n.Reopen(orders0, ordersID, Config())))[0].Value, Records(Must(n.Ensure(orders(2), metadata.TopicID{2}, Config())))[0].Value}
		wantEqual(t, fmt.Sprint("values after a failure at operation ", point), values, []string{"old", "new"})
		wantEqual(t, "partitions", len(n.Partitions()), 3)
		Check(n.Abandon())
		Check(n.open("/a", "/b"))
		wantEqual(t, "a kill is noticed", n.NeedsRecovery(), true)
	}
}
