package log_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestAppendStoresTheProducersBytesWithOffsetAndEpoch(t *testing.T) {
	f := newFixture()
	var want []byte
	for i, codec := range codecs {
		batch := Batch(Plain(codec), timed(1, 2)...)
		result := Must(f.Append(slices.Clone(batch), 7))
		wantEqual(t, "result", result, log.Appended{BaseOffset: int64(2 * i), LastOffset: int64(2*i + 1), LogAppendTime: -1})
		batch.Place(result.BaseOffset, 7)
		want = append(want, batch...)
	}
	wantEqual(t, "file", Must(vfs.ReadFile(f.disk, segmentPath(0, ".log"))), want)
}

func TestBadBatchesAreRefusedAndLeaveNoTrace(t *testing.T) {
	good := func() wire.Batch { return Batch(Plain(compress.None), timed(5, 5)...) }
	patched := func(at int, value uint32) []byte {
		batch := good()
		binary.BigEndian.PutUint32(batch[at:], value)
		return batch
	}
	resealed := func(change func(*wire.BatchHeader)) []byte {
		batch := good()
		h := batch.Header()
		change(&h)
		batch.Seal(h)
		return batch
	}
	holding := func(codec compress.Codec, records []byte) []byte {
		h := Plain(codec)
		h.Count = 1
		return Seal(h, records)
	}
	oldFormat := good()
	oldFormat[16] = 1
	hugeRecord := binary.AppendVarint(nil, math.MaxInt32)
	tests := []struct {
		name  string
		batch []byte
		code  protocol.Error
		text  string
	}{
		{"nothing", nil, protocol.ErrInvalidRecord, "no record batch"},
		{"a few bytes", []byte{1, 2, 3}, protocol.ErrInvalidRecord, "ends after 3 bytes"},
		{"bad CRC", patched(17, 1), protocol.ErrCorruptMessage, "CRC"},
		{"length of 2 GiB", patched(8, math.MaxInt32-100), protocol.ErrInvalidRecord, "before its length"},
		{"negative length", patched(8, math.MaxUint32), protocol.ErrCorruptMessage, "length"},
		{"old format", oldFormat, protocol.ErrInvalidRecord, "only v2"},
		{"two batches", append(good(), good()...), protocol.ErrInvalidRecord, "exactly one"},
		{"too large", Batch(Plain(compress.None), Record{Value: strings.Repeat("x", 1000)}), protocol.ErrMessageTooLarge, "max.message.bytes is 1000"},
		{"count against offsets", resealed(func(h *wire.BatchHeader) { h.Count = 3 }), protocol.ErrInvalidRecord, "counts 3"},
		{"count of two billion", resealed(func(h *wire.BatchHeader) { h.Count, h.LastOffsetDelta = 2e9, 2e9-1 }), protocol.ErrInvalidRecord, "record 2"},
		{"uncounted record", resealed(func(h *wire.BatchHeader) { h.Count, h.LastOffsetDelta = 1, 0 }), protocol.ErrInvalidRecord, "follow the 1 records"},
		{"control", resealed(func(h *wire.BatchHeader) { h.Attributes = wire.Control }), protocol.ErrInvalidRecord, "control"},
		{"transactional", resealed(func(h *wire.BatchHeader) { h.Attributes = wire.Transactional }), protocol.ErrInvalidRecord, "no producer id"},
		{"id without sequence", resealed(func(h *wire.BatchHeader) { h.ProducerID = 1 }), protocol.ErrInvalidRecord, "sequence -1"},
		{"not gzip", resealed(func(h *wire.BatchHeader) { h.Attributes = 1 }), protocol.ErrInvalidRecord, "gzip"},
		{"unknown codec", resealed(func(h *wire.BatchHeader) { h.Attributes = 7 }), protocol.ErrInvalidRecord, "codec"},
		{"record of 2 GiB", holding(compress.None, hugeRecord), protocol.ErrInvalidRecord, "record 0"},
		{"compressed record of 2 GiB", holding(compress.Snappy, hugeRecord), protocol.ErrInvalidRecord, "record 0"},
		{"wrong offset delta", holding(compress.None, wire.AppendRecord(nil, 4, 0, []byte("k"), nil, nil)), protocol.ErrInvalidRecord, "offset delta 4"},
		{"no key", Batch(Plain(compress.None), Record{Key: Null, Time: 5}), protocol.ErrInvalidRecord, "compacted topic"},
		{"next year", Batch(Plain(compress.None), timed(time.Now().AddDate(1, 0, 0).UnixMilli())...), protocol.ErrInvalidTimestamp, "message.timestamp.after.max.ms"},
	}
	f := newFixture("max.message.bytes=1000", "cleanup.policy=compact")
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := f.Append(test.batch, 0)
			runtime.ReadMemStats(&after)
			WantText(t, wantCode(t, err, test.code).Message, test.text)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
				t.Errorf("allocated %d bytes", allocated)
			}
		})
	}
	wantEqual(t, "size", f.Size(), 0)
	wantEqual(t, "next offset", Commit(f.Log, good()).BaseOffset, 0)
}

func TestWhateverIsAcceptedCanBeDecoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch := Batch(Plain(compress.None), timed(1, 2, 3)...)
		for range rapid.IntRange(1, 3).Draw(t, "changes") {
			batch[rapid.IntRange(21, len(batch)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		batch.Seal(batch.Header())
		f := newFixture()
		if _, err := f.Append(batch, 0); err == nil && int64(len(Records(f.Log))) != f.EndOffset() {
			t.Fatalf("the log ends at %d but holds %v", f.EndOffset(), Records(f.Log))
		}
	})
}

func TestRefusalNamesTheRecordThatIsTooOld(t *testing.T) {
	f, now := newFixture("message.timestamp.before.max.ms=3600000"), time.Now().UnixMilli()
	_, err := f.Append(Batch(Plain(compress.LZ4), timed(now, -1, 5)...), 0)
	wantEqual(t, "record", wantCode(t, err, protocol.ErrInvalidTimestamp).Records[0].Index, 2)
}

func TestWrongMaxTimeIsCorrected(t *testing.T) {
	f, batch := newFixture(), Batch(Plain(compress.Gzip), timed(10, 30, 20)...)
	h := batch.Header()
	h.MaxTime = -1
	batch.Seal(h)
	Commit(f.Log, batch)
	wantEqual(t, "max time", Batches(f.Log)[0].Header().MaxTime, 30)
}

func TestTopicCodecReplacesTheProducers(t *testing.T) {
	for name, want := range map[string]compress.Codec{"uncompressed": compress.None, "zstd": compress.Zstd} {
		f := newFixture("compression.type=" + name)
		for _, codec := range codecs {
			Commit(f.Log, Batch(Plain(codec), timed(1, 2)...))
		}
		for _, batch := range Batches(f.Log) {
			wantEqual(t, "codec", batch.Header().Attributes.Codec(), want)
		}
		wantEqual(t, "last record", Records(f.Log)[9], Record{Offset: 9, Key: "k", Value: "v", Time: 2})
	}
}

func TestLogAppendTimeReplacesRecordTimesAndIsFoundByLookUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture("message.timestamp.type=LogAppendTime")
		for _, codec := range []compress.Codec{compress.None, compress.Snappy} {
			time.Sleep(time.Second)
			now, lastYear := time.Now().UnixMilli(), time.Now().AddDate(-1, 0, 0).UnixMilli()
			result := Commit(f.Log, Batch(Plain(codec), timed(lastYear, lastYear+1)...))
			wantEqual(t, "append time", result.LogAppendTime, now)
			for _, record := range Records(f.Log)[result.BaseOffset:] {
				wantEqual(t, "record time", record.Time, now)
			}
			wantEqual(t, "look-up", Must(f.OffsetForTime(now, f.EndOffset())), log.Found{Offset: result.BaseOffset, Time: now})
		}
	})
}

func TestRepeatsOfTheLastFiveBatchesGetTheirOriginalOffsets(t *testing.T) {
	events := map[string]func(*fixture){
		"at once":             func(*fixture) {},
		"after a new epoch":   func(f *fixture) { f.BeginEpoch(9) },
		"after a restart":     (*fixture).restart,
		"after a kill":        (*fixture).killAndRestart,
		"after both":          func(f *fixture) { f.restart(); f.killAndRestart() },
		"after their removal": func(f *fixture) { Must(f.DeleteBefore(-1)); Check(f.EnforceRetention()); f.killAndRestart() },
	}
	for name, event := range events {
		t.Run(name, func(t *testing.T) {
			f := newFixture("segment.bytes=200")
			batch := func(i int) wire.Batch { return Batch(Idempotent(4, 0, int32(2*i)), timed(1, 2)...) }
			for i := range 6 {
				Commit(f.Log, batch(i))
			}
			event(f)
			size := f.Size()
			for i := int64(1); i < 6; i++ {
				wantEqual(t, "repeat", Commit(f.Log, batch(int(i))), log.Appended{BaseOffset: 2 * i, LastOffset: 2*i + 1, LogAppendTime: -1, Duplicate: true})
			}
			_, err := f.Append(batch(0), 9)
			wantCode(t, err, protocol.ErrOutOfOrderSequenceNumber)
			wantEqual(t, "size", f.Size(), size)
			wantEqual(t, "next offset", Commit(f.Log, batch(6)).BaseOffset, 12)
			wantEqual(t, "largest producer id", f.MaxProducerID(), 4)
		})
	}
}

func TestSequenceWrapsInsideABatch(t *testing.T) {
	f := newFixture()
	straddling := func() wire.Batch { return Batch(Idempotent(1, 0, math.MaxInt32-1), timed(1, 1, 1, 1)...) }
	Commit(f.Log, Batch(Idempotent(1, 0, math.MaxInt32-2), timed(1)...))
	Commit(f.Log, straddling())
	wantEqual(t, "after the wrap", Commit(f.Log, Batch(Idempotent(1, 0, 2), timed(1)...)).BaseOffset, 5)
	f.restart()
	wantEqual(t, "repeat", Commit(f.Log, straddling()), log.Appended{BaseOffset: 1, LastOffset: 4, LogAppendTime: -1, Duplicate: true})
}

func TestSequenceAndEpochRules(t *testing.T) {
	f := newFixture()
	for _, step := range []struct {
		epoch    int16
		sequence int32
		want     protocol.Error
	}{
		{1, 40, 0}, // an unknown producer may start anywhere
		{1, 42, protocol.ErrOutOfOrderSequenceNumber},
		{0, 41, protocol.ErrInvalidProducerEpoch},
		{2, 41, protocol.ErrOutOfOrderSequenceNumber},
		{2, 0, 0},
		{1, 40, protocol.ErrInvalidProducerEpoch},
		{2, 1, 0},
	} {
		_, err := f.Append(Batch(Idempotent(1, step.epoch, step.sequence), timed(1)...), 0)
		if code, _ := errors.AsType[protocol.Error](err); code != step.want {
			t.Errorf("%+v: got %v", step, err)
		}
	}
	wantEqual(t, "end", f.EndOffset(), 3)
}

func TestProducersExpireByTheBrokersClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		repeated := func() bool { return Commit(f.Log, Batch(Idempotent(1, 0, 0), timed(1)...)).Duplicate }
		repeated()
		time.Sleep(59 * time.Minute)
		f.restart()
		f.Maintain(time.Hour)
		wantEqual(t, "known after 59 minutes", repeated(), true)
		time.Sleep(2 * time.Minute)
		f.Maintain(time.Hour)
		wantEqual(t, "known after 61 minutes", repeated(), false)
	})
}

func TestSegmentsRollBySizeAgeAndIndexSize(t *testing.T) {
	for _, test := range []struct {
		settings []string
		bases    []int64
	}{
		{[]string{"segment.bytes=150"}, []int64{0, 2, 4}},
		{[]string{"segment.bytes=61"}, []int64{0, 1, 2, 3, 4}},
		{[]string{"segment.ms=250"}, []int64{0, 3}},
		{[]string{"segment.index.bytes=36", "index.interval.bytes=0"}, []int64{0, 4}},
	} {
		f := newFixture(test.settings...)
		for i := range int64(5) {
			Commit(f.Log, Batch(Plain(compress.None), timed(100*i)...))
			if i == 1 {
				f.restart() // a segment's age and index must outlive this
			}
		}
		var want []string
		for _, base := range test.bases {
			want = append(want, segmentPath(base, ".log"))
		}
		wantEqual(t, test.settings[0], f.files(".log"), want)
	}
}

func TestSettingsChangeWhileRunning(t *testing.T) {
	f := newFixture("max.message.bytes=62")
	_, err := f.Append(Batch(Plain(compress.None), timed(1)...), 0)
	wantCode(t, err, protocol.ErrMessageTooLarge)
	f.SetConfig(Config("segment.bytes=100"))
	f.fill(3)
	wantEqual(t, "segments", len(f.files(".log")), 3)
	f.tasks.Run()
	f.SetConfig(Config())
	f.fill(1)
	f.SetConfig(Config("flush.ms=10"))
	f.tasks.Run()
	wantEqual(t, "recovery point", f.Offsets().RecoveryPoint, 4)
}

func TestAppendAndCreateSyncNothingByDefault(t *testing.T) {
	f := newFixture()
	f.disk.SetFault(func(op vfs.Op, path string) error {
		if op == vfs.OpSync || op == vfs.OpSyncDir {
			t.Errorf("%s of %s", op, path)
		}
		return nil
	})
	Put(Must(log.Create(f.env(f.disk), "/logs/other-0", f.TopicID())), "k", "v")
	wantEqual(t, "scheduled tasks", f.tasks.Run(), 0)
}

func TestFlushMessagesSyncsBeforeTheAnswer(t *testing.T) {
	for seed := range uint64(20) {
		f := newFixture("flush.messages=3", "segment.bytes=250")
		records := f.fill(7)
		wantEqual(t, "recovery point", f.Offsets().RecoveryPoint, 6)
		f.disk = f.disk.Crash(seed)
		Check(f.open(log.Offsets{}))
		wantEqual(t, "records", Records(f.Log)[:6], records[:6])
	}
}

func TestFlushMillisSyncsOnTimeAndThenRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, timers := newFixture(), 0
		env := f.env(f.disk)
		env.Schedule = func(_ string, delay time.Duration, task func()) { timers++; time.AfterFunc(delay, task) }
		l := Must(log.Create(env, "/logs/timed-0", f.TopicID()))
		l.SetConfig(Config("flush.ms=1000"))
		Put(l, "k", "v")
		time.Sleep(999 * time.Millisecond)
		Put(l, "k", "v")
		wantEqual(t, "recovery point before", l.Offsets().RecoveryPoint, 0)
		time.Sleep(2 * time.Millisecond)
		wantEqual(t, "recovery point after", l.Offsets().RecoveryPoint, 2)
		time.Sleep(time.Hour)
		wantEqual(t, "timers", timers, 1)
	})
}

func TestFullDiskFailsTheWriteAndLeavesTheLogWhole(t *testing.T) {
	f := newFixture()
	records, batch := f.fill(3), Batch(Idempotent(1, 0, 0), timed(1)...)
	before := Must(vfs.ReadFile(f.disk, segmentPath(0, ".log")))
	f.disk.SetCapacity(f.disk.Used() + 20)
	_, err := f.Append(batch, 0)
	WantText(t, wantCode(t, err, protocol.ErrKafkaStorageError).Message, "no space left", segmentPath(0, ".log"))
	if !bytes.Equal(Must(vfs.ReadFile(f.disk, segmentPath(0, ".log"))), before) {
		t.Error("part of the batch is in the file")
	}
	wantEqual(t, "records", Records(f.Log), records)

	f.disk.SetCapacity(-1)
	wantEqual(t, "retry", Commit(f.Log, batch), log.Appended{BaseOffset: 3, LastOffset: 3, LogAppendTime: -1})
	wantEqual(t, "disk failures", f.failures.Load(), 0)
}

func TestFailedSyncStopsTheLog(t *testing.T) {
	f := newFixture("flush.messages=1")
	f.disk.SetFault(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			return errors.New("input/output error")
		}
		return nil
	})
	for range 2 {
		_, err := f.Append(Batch(Plain(compress.None), timed(1)...), 0)
		WantText(t, wantCode(t, err, protocol.ErrKafkaStorageError).Message, "input/output error")
		f.disk.SetFault(nil) // a second sync would succeed, and prove nothing
	}
	wantEqual(t, "disk failures", f.failures.Load(), 1)
}

func BenchmarkAppend(b *testing.B) {
	f := newFixture()
	l := Must(log.Create(f.env(vfs.NoSync(vfs.OS())), b.TempDir(), f.TopicID()))
	defer l.Close()
	record := Record{Key: strings.Repeat("k", 16), Value: strings.Repeat("v", 100), Time: time.Now().UnixMilli()}
	batch := Batch(Plain(compress.None), slices.Repeat([]Record{record}, 128)...)
	b.SetBytes(int64(len(batch)))
	b.ReportAllocs()
	for b.Loop() {
		Must(l.Append(batch, 0))
	}
}
