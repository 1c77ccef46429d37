package logdir_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/internal/wire"
)

// copies returns one batch for each offset in a range, written in epoch by a producer with that id.
func copies(from, to int64, epoch int32) (batches []wire.Batch) {
	for offset := from; offset < to; offset++ {
		value := strings.Repeat("v", 10*int(epoch))
		batch := Batch(Idempotent(int64(epoch), 0, int32(offset)), Record{Value: value, Time: 1000*int64(epoch) - offset})
		batch.Place(offset, epoch)
		batches = append(batches, batch)
	}
	return batches
}

// A follower with a checkpointed log cuts it, or starts again further on, and copies
// a new leader's records. The power fails, or the process is killed, at each change to the disk.
func TestCrashAtEveryPointOfATruncation(t *testing.T) {
	for _, at := range []int64{0, 6, 17, 100} {
		for point, done := 0, false; !done; point++ {
			for seed := range uint64(4) {
				var err error
				if done, err = crashInTruncation(at, point, seed); err != nil {
					t.Fatalf("going on from offset %d, stopped at change %d with seed %d: %v", at, point, seed, err)
				}
			}
		}
	}
}

func crashInTruncation(at int64, point int, seed uint64) (done bool, err error) {
	settings := []string{"segment.bytes=400", "index.interval.bytes=100"}
	n := startNode("/logs")
	l, old, fresh := n.ensure(orders0, settings...), copies(0, 20, 1), copies(at, at+22, 2)
	for part := range slices.Chunk(old, 10) {
		Check(errors.Join(l.AppendAsFollower(slices.Concat(part...), 1), l.Snapshot()))
	}
	l.SetHighWatermark(20)
	n.SaveOffsets()

	n.disk.SetFault(func(op vfs.Op, _ string) error {
		if op.Changes() {
			point--
		}
		if point < 0 {
			return errors.New("stopped")
		}
		return nil
	})
	cut, wanted := n.Truncate, slices.Concat(old[:min(at, 20)], fresh)
	if at > 20 {
		cut, wanted = n.RestartAt, fresh
	}
	cutDone := cut(orders0, at) == nil
	if cutDone && l.AppendAsFollower(slices.Concat(fresh...), 2) == nil {
		_ = l.Snapshot() // it may be stopped too
	}
	if n.tasks = (Tasks{}); seed == 0 {
		n.disk = n.disk.Kill()
	} else {
		n.disk = n.disk.Crash(seed)
	}
	n.messages.Take()
	if err := n.open("/logs"); err != nil {
		return false, err
	}
	if l, err = n.Ensure(orders0, ordersID, Config(settings...)); err != nil {
		return false, err
	}
	if logged := n.messages.Take(); strings.Contains(logged, "ERROR") {
		return false, errors.New(logged)
	}
	if !cutDone {
		wanted = old
	}
	return point >= 0, checkPrefix(l, wanted, at)
}

func checkPrefix(l *log.Log, wanted []wire.Batch, cutAt int64) error {
	held := Batches(l)
	switch {
	case !bytes.HasPrefix(slices.Concat(wanted...), slices.Concat(held...)):
		return fmt.Errorf("the log from %d to %d is no prefix of what was copied", l.StartOffset(), l.EndOffset())
	case cutAt <= 20 && l.EndOffset() < cutAt:
		return fmt.Errorf("the log ends at %d", l.EndOffset())
	case len(held) == 0:
		return nil
	}
	last := held[len(held)-1]
	h := last.Header()
	if h.LeaderEpoch == 2 && l.HighWatermark() > cutAt {
		return fmt.Errorf("the old high watermark %d covers new records", l.HighWatermark())
	}
	if l.LastRecordEpoch() != h.LeaderEpoch || l.MaxProducerID() != h.ProducerID {
		return fmt.Errorf("the log ends with %+v, but has epoch %d and producer %d", h, l.LastRecordEpoch(), l.MaxProducerID())
	}
	if again, err := l.Append(last, 3); err != nil || !again.Duplicate || again.BaseOffset != h.BaseOffset {
		return fmt.Errorf("the last batch, sent again, gives %+v: %w", again, err)
	}
	return nil
}
