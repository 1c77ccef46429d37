package log_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

func TestRetentionByTimeKeepsTheEndOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture("segment.bytes=400", "retention.ms=60000")
		f.fill(5)
		time.Sleep(30 * time.Second)
		f.fill(1)
		for _, wantStart := range []int64{0, 4, 6} {
			Check(f.EnforceRetention())
			wantEqual(t, "start", f.StartOffset(), wantStart)
			time.Sleep(31 * time.Second)
		}
		f.disk = f.disk.Crash(1)
		Check(f.open(log.Offsets{}))
		wantEqual(t, "segments", f.files(".log"), []string{segmentPath(6, ".log")})
		wantEqual(t, "indexes", len(f.files("index")), 2)
		wantEqual(t, "next offset", Put(f.Log, "k", "v"), 6)
	})
}

func TestRecordsWithoutATimeExpireByTheirFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture("retention.ms=60000")
		Commit(f.Log, Batch(Plain(compress.None), timed(-1)...))
		for _, wantStart := range []int64{0, 1} {
			time.Sleep(40 * time.Second)
			Check(f.EnforceRetention())
			wantEqual(t, "start", f.StartOffset(), wantStart)
		}
	})
}

func TestRetentionBySizeKeepsAtLeastTheLimit(t *testing.T) {
	f := newFixture("segment.bytes=400", "retention.bytes=500")
	records := f.fill(13)
	Check(f.EnforceRetention())
	wantEqual(t, "records", Records(f.Log), records[4:])
}

func TestRetentionStopsAtTheHighWatermarkAndSparesCompactedTopics(t *testing.T) {
	for policy, wantStart := range map[string]int64{"delete": 2, "compact": 0} {
		f := newFixture("segment.bytes=150", "cleanup.policy="+policy)
		for range 6 {
			Must(f.Append(Batch(Plain(compress.None), timed(1)...), 0))
		}
		f.SetHighWatermark(3)
		Check(f.EnforceRetention())
		wantEqual(t, policy, f.StartOffset(), wantStart)
	}
}

func TestRetentionFreesAFullDisk(t *testing.T) {
	f := newFixture("segment.bytes=400", "retention.bytes=0")
	f.fill(10)
	f.disk.SetCapacity(f.disk.Used())
	Check(f.EnforceRetention())
	wantEqual(t, "next offset", Put(f.Log, "k", "v"), 10)
	wantEqual(t, "disk failures", f.failures.Load(), 0)
}

func TestDeleteBeforeMovesTheStartIntoABatch(t *testing.T) {
	f := newFixture("segment.bytes=100", "retention.ms=-1")
	for range 3 {
		Commit(f.Log, Batch(Plain(compress.None), timed(1, 2, 3)...))
	}
	wantEqual(t, "start", Must(f.DeleteBefore(4)), 4)
	wantEqual(t, "start after a lower offset", Must(f.DeleteBefore(2)), 4)
	Check(f.EnforceRetention())
	f.restart()
	wantEqual(t, "segments", len(f.files(".log")), 2)
	wantEqual(t, "look-up", Must(f.OffsetForTime(0, 9)).Offset, 4)
	_, err := f.DeleteBefore(10)
	wantCode(t, err, protocol.ErrOffsetOutOfRange)
	wantEqual(t, "start at the high watermark", Must(f.DeleteBefore(-1)), 9)

	f.SetConfig(Config("cleanup.policy=compact"))
	_, err = f.DeleteBefore(9)
	wantCode(t, err, protocol.ErrPolicyViolation)
}

func TestSegmentIsDeletedUnderAReader(t *testing.T) {
	f := newFixture("segment.bytes=400", "retention.bytes=0")
	records := f.fill(6)
	slice := Must(f.Read(0, 6, 1000, true))
	Check(f.EnforceRetention())
	wantEqual(t, "read", Decode(Split(Must(slice.AppendTo(nil))), 0), records[:4])
	wantEqual(t, "files awaiting the reader", len(f.files(".deleted")), 1)
	slice.Release()
	wantEqual(t, "files after the reader", f.files(".deleted"), nil)
	wantEqual(t, "warnings", f.messages.Take(), "")
}
