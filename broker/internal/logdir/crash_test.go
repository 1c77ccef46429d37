package logdir_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

var crashSeeds = flag.Uint64("crash-seeds", 1, "workloads to run for each policy in the crash test")

// A seeded workload appends, rolls, flushes, compacts, deletes and restarts. It
// runs once for each operation that changes the disk, and is stopped there by a
// power cut or a kill. Then more of it runs on what is left and is stopped
// again, in the middle of recovery too. After each stop the log must match a model.
func TestCrashAtEveryWritePoint(t *testing.T) {
	for _, policy := range []string{"delete", "compact", "compact,delete"} {
		for seed := range *crashSeeds {
			t.Run(fmt.Sprint(policy, "/", seed), func(t *testing.T) {
				t.Parallel()
				stoppedAt := map[string]bool{}
				for point, done := 0, false; !done && !t.Failed(); point++ {
					synctest.Test(t, func(t *testing.T) {
						where := crashTwice(t, policy, seed, point)
						stoppedAt[where], done = true, where == ""
					})
				}
				want := []string{"write .log", "sync .log", "create .unflushed", "rename .log", "rename .tmp", "remove .deleted", "rename orders-0"}
				if policy != "delete" {
					want = append(want, "write .cleaned", "rename .cleaned", "rename .swap")
				}
				for _, where := range want {
					if !stoppedAt[where] && !t.Failed() && seed == 0 {
						t.Errorf("the workload never reached: %s", where)
					}
				}
			})
		}
	}
}

// crashTwice returns the kind of operation at point, or "" if the workload ends before it.
func crashTwice(t *testing.T, policy string, seed uint64, point int) (where string) {
	w := newWorkload(t, policy, seed, point)
	where = w.runUntil(point, 70)
	w.random = rand.New(rand.NewPCG(seed, uint64(point)))
	w.stop(w.random.IntN(4) > 0)
	if w.random.IntN(2) == 0 {
		w.runUntil(w.random.IntN(8), 0)
		w.stop(w.random.IntN(2) == 0)
	}
	w.verify()
	w.runUntil(w.random.IntN(80), 20)
	w.stop(true)
	w.verify()
	return where
}

// The same workload finds the disk full at each operation that needs space, and for a few more.
func TestFullDiskAtEveryWritePoint(t *testing.T) {
	for seed := range *crashSeeds {
		for point, done := 0, false; !done && !t.Failed(); point++ {
			synctest.Test(t, func(t *testing.T) {
				w := newWorkload(t, "compact,delete", seed, point)
				Check(w.start())
				writes := 0
				w.disk.SetFault(func(op vfs.Op, path string) error {
					if op == vfs.OpWrite || op == vfs.OpCreate || op == vfs.OpMkdir && strings.Contains(path, "orders") {
						if writes++; writes > point && writes <= point+1+point%4 {
							return vfs.ErrFull
						}
					}
					return nil
				})
				for i := range 60 {
					time.Sleep(time.Second)
					w.carryOn(w.step(i))
				}
				done = writes <= point
				w.stop(point%2 == 0)
				w.verify()
			})
		}
	}
}

// carryOn does what a broker and its producer do after a write was refused.
func (w *workload) carryOn(err error) {
	for ; err != nil; err = w.reopen() {
		if !vfs.IsFull(err) {
			w.t.Fatalf("%s: %v", w.name, err)
		}
	}
	if err := w.Dirs()[0].Err; err != nil {
		w.t.Fatalf("%s: %v", w.name, err)
	}
	w.forgetFrom(w.acked)
	if problem := w.compareRecords(w.log.StartOffset()); problem != "" {
		w.t.Fatalf("%s: %s", w.name, problem)
	}
}

func (w *workload) reopen() (err error) {
	if w.log, err = w.Ensure(orders0, w.topicID, w.config); errors.Is(err, protocol.ErrNotLeaderOrFollower) {
		return w.start() // it was Close that failed
	}
	return err
}

func (w *workload) forgetFrom(end int64) {
	w.records = w.records[:end]
	w.batches = slices.DeleteFunc(w.batches, func(b wire.Batch) bool { return int64(b.Header().BaseSequence) >= end })
}

type workload struct {
	node
	t      *testing.T
	name   string
	random *rand.Rand
	config log.Config
	log    *log.Log // nil while the node is down

	// The model.
	deleting           bool
	topicID            metadata.TopicID
	records            []Record     // by offset: all that may be in the log
	batches            []wire.Batch // the same
	acked, flushed     int64
	mustKeep           int64 // the log may not end below it
	minStart, maxStart int64
}

func newWorkload(t *testing.T, policy string, seed uint64, point int) *workload {
	return &workload{
		t: t, name: fmt.Sprintf("write point %d", point), node: node{disk: vfs.NewMem()},
		random: rand.New(rand.NewPCG(seed, 0)), topicID: metadata.TopicID{1},
		config: Config("cleanup.policy="+policy, "segment.bytes=400", "index.interval.bytes=100",
			"retention.bytes=900", "delete.retention.ms=3000", "min.cleanable.dirty.ratio=0.1"),
	}
}

// runUntil runs steps until the disk has taken that many changes, and fails everything from then on.
func (w *workload) runUntil(changes, steps int) (where string) {
	w.disk.SetFault(func(op vfs.Op, path string) error {
		if where == "" && op.Changes() {
			if changes--; changes < 0 {
				where = string(op) + " " + path[max(strings.LastIndex(path, "."), strings.LastIndexAny(path, `/\`)+1):]
			}
		}
		if where != "" {
			return errors.New("stopped")
		}
		return nil
	})
	var err error
	if w.log == nil {
		err = w.start()
	}
	for i := 0; i < steps && err == nil && where == ""; i++ {
		time.Sleep(time.Second)
		err = w.step(i)
	}
	if err != nil && where == "" {
		w.t.Fatalf("%s: %v", w.name, err)
	}
	return where
}

func (w *workload) start() (err error) {
	w.log = nil
	if err = w.open("/logs"); err == nil {
		ensure := w.Reopen
		if w.deleting {
			ensure = w.Ensure // the topic is new, and the earlier one's directory may remain
		}
		w.log, err = ensure(orders0, w.topicID, w.config)
	}
	if err == nil {
		w.deleting = false
		w.log.SetHighWatermark(w.log.EndOffset())
	}
	return err
}

func (w *workload) step(i int) (err error) {
	defer func() {
		if w.log != nil {
			w.maxStart = max(w.maxStart, w.log.StartOffset())
		}
	}()
	switch choice := w.random.IntN(100); {
	case i == 55 || i < 20 && choice == 99:
		return w.recreate()
	case choice < 55:
		return w.append()
	case choice < 62:
		if err = w.log.Flush(); err == nil {
			w.flushed = w.acked
		}
	case choice < 68:
		w.tasks.Run()
	case choice < 78:
		w.Compact(context.Background())
	case choice < 85:
		w.EnforceRetention()
	case choice < 91:
		w.Checkpoint()
	case choice < 94 && w.config.Delete:
		var start int64
		if start, err = w.deleteRecords(w.log, w.random.Int64N(w.acked+1)); err == nil {
			w.minStart = start
		}
	case choice >= 94:
		if err = w.Close(); err == nil {
			w.flushed = w.acked
			return w.start()
		}
	}
	return err
}

func (w *workload) append() error {
	base := len(w.records)
	for range 1 + w.random.IntN(3) {
		record := Record{Offset: int64(len(w.records)), Key: fmt.Sprint(w.random.IntN(8)), Value: fmt.Sprint(w.random.Uint64()), Time: time.Now().UnixMilli() - w.random.Int64N(3000)}
		if w.random.IntN(5) == 0 {
			record.Value = Null
		}
		w.records = append(w.records, record)
	}
	batch := Batch(Idempotent(1, 0, int32(base)), w.records[base:]...)
	w.batches = append(w.batches, batch)
	result, err := w.log.Append(batch, epochAt(int64(base)))
	if err == nil && (result.BaseOffset != int64(base) || result.Duplicate) {
		w.t.Fatalf("%s: the batch for offset %d gave %+v", w.name, base, result)
	}
	if err == nil {
		w.acked = w.log.EndOffset()
		w.log.SetHighWatermark(w.acked)
	}
	return err
}

func epochAt(batchBase int64) int32 { return int32(batchBase / 10) }

// recreate deletes the topic and makes another of its name, of which nothing of the first may show.
func (w *workload) recreate() (err error) {
	w.topicID[1]++
	w.log, w.records, w.batches = nil, nil, nil
	w.acked, w.flushed, w.mustKeep, w.minStart, w.maxStart = 0, 0, 0, 0, 0
	err = w.Delete(orders0)
	if w.deleting = err != nil; err == nil {
		w.log, err = w.Ensure(orders0, w.topicID, w.config)
	}
	return err
}

func (w *workload) stop(powerCut bool) {
	if w.log != nil {
		w.flushed = max(w.flushed, w.log.Offsets().RecoveryPoint)
	}
	if powerCut {
		w.disk, w.acked = w.disk.Crash(w.random.Uint64()), w.flushed
	} else {
		w.disk = w.disk.Kill()
	}
	w.log, w.mustKeep, w.tasks = nil, w.acked, Tasks{}
}

func (w *workload) verify() {
	w.messages.Take()
	err := w.start()
	messages := w.messages.Take()
	fail := func(format string, args ...any) {
		w.t.Fatalf("%s: %s\n%s", w.name, fmt.Sprintf(format, args...), messages)
	}
	if err != nil || strings.Contains(messages, "level=ERROR") || strings.Contains(messages, "not part of a log") {
		fail("the log did not open cleanly: %v", err)
	}
	start, end := w.log.StartOffset(), w.log.EndOffset()
	if end < w.mustKeep || end > int64(len(w.records)) || start < w.minStart || start > w.maxStart {
		fail("the log spans %d to %d; want a start from %d to %d and an end from %d to %d", start, end, w.minStart, w.maxStart, w.mustKeep, len(w.records))
	}
	w.acked = end
	w.forgetFrom(end)
	if problem := w.compareRecords(start); problem != "" {
		fail("%s", problem)
	}
	if problem := w.compareDerivedState(); problem != "" {
		fail("%s", problem)
	}
}

func (w *workload) compareRecords(start int64) (problem string) {
	found, visible := map[int64]bool{}, map[string]string{}
	for _, record := range Records(w.log) {
		if record != w.records[record.Offset] || found[record.Offset] {
			return fmt.Sprintf("found %+v, wrote %+v", record, w.records[record.Offset])
		}
		found[record.Offset], visible[record.Key] = true, record.Value
	}
	for _, record := range w.records[start:] {
		superseded := slices.ContainsFunc(w.records[record.Offset+1:], func(r Record) bool { return r.Key == record.Key })
		value, hasKey := visible[record.Key]
		expired := record.Value == Null && (!hasKey || value == Null)
		if !found[record.Offset] && (!w.config.Compact || !superseded && !expired) {
			return fmt.Sprintf("%+v is lost", record)
		}
	}
	return ""
}

func (w *workload) compareDerivedState() (problem string) {
	records, end := Records(w.log), w.log.EndOffset()
	for _, record := range records {
		first := records[slices.IndexFunc(records, func(r Record) bool { return r.Time >= record.Time })]
		if got := Must(w.log.OffsetForTime(record.Time, end)); got.Offset != first.Offset {
			return fmt.Sprintf("time %d gives offset %d, not %d", record.Time, got.Offset, first.Offset)
		}
	}
	for _, batch := range Batches(w.log) {
		if h := batch.Header(); w.log.EpochAt(h.LastOffset()) != epochAt(h.BaseOffset) {
			return fmt.Sprintf("offset %d has epoch %d", h.LastOffset(), w.log.EpochAt(h.LastOffset()))
		}
	}
	for _, batch := range w.batches[max(len(w.batches)-5, 0):] {
		base := int64(batch.Header().BaseSequence)
		if result, err := w.log.Append(slices.Clone(batch), epochAt(end)); err != nil || !result.Duplicate || result.BaseOffset != base {
			return fmt.Sprintf("a repeat of the batch at %d gives %+v, %v", base, result, err)
		}
	}
	return ""
}
