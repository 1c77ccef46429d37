package log_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func noCheckpoint() error { return nil }

// placed returns a batch of two records from producer 7, as a leader would have stored it.
func placed(offset int64, epoch int32, time int64) wire.Batch {
	batch := Batch(Idempotent(7, 0, int32(offset)), timed(time, time+1)...)
	batch.Place(offset, epoch)
	return batch
}

// history returns n such batches, five an epoch, with times that go up and down.
func history(n int) (batches []wire.Batch) {
	for i := range int64(n) {
		batches = append(batches, placed(2*i, int32(i/5), 1000+10*i-i%3*25))
	}
	return batches
}

func (f *fixture) copy(batches ...wire.Batch) {
	Check(f.AppendAsFollower(slices.Concat(batches...), 100))
}

func TestCopiesKeepTheirBytesAndTheirGaps(t *testing.T) {
	f := newFixture()
	batches := []wire.Batch{placed(0, 1, 10), placed(2, 1, 20), placed(50, 3, 30)}
	data := slices.Concat(batches...)
	Check(f.AppendAsFollower(slices.Concat(data, placed(52, 3, 40)[:70]), 3))
	f.killAndRestart()
	if !bytes.Equal(Must(vfs.ReadFile(f.disk, segmentPath(0, ".log"))), data) {
		t.Error("the segment differs from what the leader sent")
	}
	wantEqual(t, "end and last epoch", []int64{f.EndOffset(), int64(f.LastRecordEpoch())}, []int64{52, 3})
}

func TestBadCopiesAreRefused(t *testing.T) {
	f := newFixture()
	f.copy(placed(0, 1, 10))
	wantCode(t, f.AppendAsFollower(placed(1, 1, 10), 1), protocol.ErrCorruptMessage)
	wantCode(t, f.AppendAsFollower(placed(1<<40, 1, 10), 1), protocol.ErrCorruptMessage)
	flipped := placed(2, 1, 10)
	flipped[len(flipped)-1]++
	wantCode(t, f.AppendAsFollower(flipped, 1), protocol.ErrCorruptMessage)
	Check(f.AppendAsFollower(placed(2, 2, 10), 1)) // from an epoch after the fetch's
	wantEqual(t, "end", f.EndOffset(), 2)
}

func TestCopiesReplaceAnEpochWithoutRecords(t *testing.T) {
	f := newFixture()
	f.copy(placed(0, 1, 10))
	f.BeginEpoch(5)
	wantEqual(t, "the last record's epoch", f.LastRecordEpoch(), 1)
	f.copy(placed(2, 3, 10))
	wantEqual(t, "the epoch of the copy", f.EpochAt(2), 3)
}

func TestCopiesObeyFlushMessages(t *testing.T) {
	f := newFixture("flush.messages=1")
	f.copy(history(2)...)
	wantEqual(t, "synced", f.Offsets().RecoveryPoint, 4)
	wantCode(t, f.AppendAsFollower(slices.Concat(placed(4, 0, 10), placed(0, 0, 10)), 0), protocol.ErrCorruptMessage)
	wantEqual(t, "synced before a bad batch", f.Offsets().RecoveryPoint, 6)
	f.disk = f.disk.Crash(1)
	Check(f.open(log.Offsets{}))
	wantEqual(t, "end", f.EndOffset(), 6)
}

// describe returns all that a log derives from its batches.
func (f *fixture) describe() (facts []string) {
	end := f.EndOffset()
	facts = append(facts, fmt.Sprint(end, f.LastRecordEpoch(), Batches(f.Log), Must(f.LargestTime(end))))
	for i := range 8 {
		epoch, epochEnd := f.EndOfEpoch(int32(i))
		facts = append(facts, fmt.Sprint(epoch, epochEnd, Must(f.OffsetForTime(1000+40*int64(i), end))))
	}
	for back := int64(2); back <= min(end, 10); back += 2 {
		again := Must(f.Append(placed(end-back, 0, 1), 50))
		facts = append(facts, fmt.Sprint(again.BaseOffset, again.Duplicate))
	}
	return facts
}

func TestATruncatedLogIsOneThatNeverGrewFurther(t *testing.T) {
	const batches = 24
	settings := []string{"segment.bytes=600", "index.interval.bytes=100"}
	for offset := range int64(2*batches + 1) {
		for _, snapshotEvery := range []int{1, 9, 100} {
			cut, short := newFixture(settings...), newFixture(settings...)
			for i, batch := range history(batches) {
				if cut.copy(batch); (i+1)%snapshotEvery == 0 {
					Check(cut.Snapshot())
				}
			}
			cut.SetHighWatermark(cut.EndOffset())
			Check(cut.Truncate(offset, noCheckpoint))
			short.copy(history(int(offset / 2))...)
			name := fmt.Sprintf("cut at %d, with a snapshot every %d", offset, snapshotEvery)
			wantEqual(t, name+": high watermark", cut.HighWatermark(), short.EndOffset())
			wantEqual(t, name, cut.describe(), short.describe())

			for _, f := range []*fixture{cut, short} {
				for range 8 {
					f.copy(placed(f.EndOffset(), 7, 900+f.EndOffset()))
				}
				if offset%4 < 2 {
					f.killAndRestart()
				} else {
					f.restart()
				}
			}
			wantEqual(t, name+", grown and restarted", cut.describe(), short.describe())
		}
	}
}

func TestALogRestartsAtAnyOffset(t *testing.T) {
	for _, offset := range []int64{0, 4, 1000} {
		f := newFixture("segment.bytes=600")
		f.copy(history(20)...)
		Check(f.Snapshot())
		held := Must(f.Read(0, 40, 1000, true))
		Check(f.RestartAt(offset, noCheckpoint))
		held.Release()
		wantEqual(t, "offsets", f.Offsets(), log.Offsets{Start: offset, HighWatermark: offset, RecoveryPoint: offset})
		Commit(f.Log, Batch(Plain(compress.None), timed(5)...))
		f.killAndRestart()
		wantEqual(t, "records", Records(f.Log), []Record{{Offset: offset, Key: "k", Value: "v", Time: 5}})
		wantEqual(t, "files", append(f.files(".log"), f.files(".deleted")...), []string{segmentPath(offset, ".log")})
		wantEqual(t, "producer", f.MaxProducerID(), -1)
	}
}
