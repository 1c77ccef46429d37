package log_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// newCompacted returns a compacted log with a segment for each batch, until they are merged.
func newCompacted(settings ...string) *fixture {
	return newFixture(append([]string{"cleanup.policy=compact", "segment.bytes=61", "min.cleanable.dirty.ratio=0"}, settings...)...)
}

// keyed makes records from words such as a=1, and a= for a tombstone.
func keyed(words string) (records []Record) {
	for i, word := range strings.Fields(words) {
		key, value, _ := strings.Cut(word, "=")
		if value == "" {
			value = Null
		}
		records = append(records, Record{Key: key, Value: value, Time: time.Now().UnixMilli() + int64(i)})
	}
	return records
}

func (f *fixture) put(batches ...string) {
	for _, words := range batches {
		Commit(f.Log, Batch(Plain(compress.None), keyed(words)...))
	}
}

// compact returns what is left, as words such as 3:a=1.
func (f *fixture) compact() string {
	Check(f.Compact(context.Background(), 1<<20))
	var words []string
	for _, r := range Records(f.Log) {
		words = append(words, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, strings.TrimSuffix(r.Value, Null)))
	}
	return strings.Join(words, " ")
}

func TestCompactionKeepsEachKeysLastRecordUnchanged(t *testing.T) {
	for _, codec := range codecs {
		f := newCompacted()
		for _, words := range []string{"a=1 b=1 c=1", "a=2 d=1", "d=2 b=2", "a=3"} {
			Commit(f.Log, Batch(Plain(codec), keyed(words)...))
		}
		before := Records(f.Log)
		f.SetConfig(Config("cleanup.policy=compact"))
		wantEqual(t, "left", f.compact(), "2:c=1 3:a=2 5:d=2 6:b=2 7:a=3") // the active segment supersedes nothing
		wantEqual(t, "segments", len(f.files(".log")), 2)
		f.restart()
		for _, record := range Records(f.Log) {
			wantEqual(t, "record", record, before[record.Offset])
		}
		wantEqual(t, "codec", Batches(f.Log)[0].Header().Attributes.Codec(), codec)
		wantEqual(t, "warnings", f.messages.Take(), "")
	}
}

func TestCompactionKeepsHeadersAndKeylessRecords(t *testing.T) {
	f, h := newFixture("segment.bytes=61"), Plain(compress.None)
	headers := []protocol.Header{{Key: "trace", Value: []byte("7")}, {Key: "null"}}
	kept := wire.AppendRecord(wire.AppendRecord(nil, 1, 0, nil, nil, nil), 2, 0, []byte("k"), []byte{}, headers)
	h.Count, h.LastOffsetDelta = 3, 2
	Commit(f.Log, Seal(h, append(wire.AppendRecord(nil, 0, 0, []byte("k"), nil, nil), kept...)))
	f.put("z=1")
	f.SetConfig(Config("cleanup.policy=compact"))
	f.compact()
	wantEqual(t, "records", Must(Batches(f.Log)[0].Records(nil)), kept)
}

func TestTombstonesStayForTheirDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCompacted("delete.retention.ms=60000")
		f.put("a=1 b=1", "c=1 a=", "z=1")
		before := Records(f.Log)
		time.Sleep(time.Hour) // the delay counts from the first compaction
		wantEqual(t, "first pass", f.compact(), "1:b=1 2:c=1 3:a= 4:z=1")
		wantEqual(t, "times under the horizon", Records(f.Log), before[1:])
		time.Sleep(59 * time.Second)
		f.restart()
		f.put("y=1")
		wantEqual(t, "within the delay", f.compact(), "1:b=1 2:c=1 3:a= 4:z=1 5:y=1")
		time.Sleep(time.Second)
		wantEqual(t, "after the delay", f.compact(), "1:b=1 2:c=1 4:z=1 5:y=1")
	})
}

func TestTombstonesExpireAfterARestartWithNoNewRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCompacted("delete.retention.ms=60000")
		f.put("a=1", "a=", "z=1")
		f.compact()
		f.restart()
		wantEqual(t, "within the delay", f.compact(), "1:a= 2:z=1")
		time.Sleep(time.Minute)
		wantEqual(t, "after the delay", f.compact(), "2:z=1")
	})
}

func TestCompactionWaitsForItsRatioAndLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCompacted("min.cleanable.dirty.ratio=0.5", "min.compaction.lag.ms=1000", "max.compaction.lag.ms=60000")
		f.put("a=1 a=2", "b=1", "c=1", "a=3")
		wantEqual(t, "too young", f.compact(), "0:a=1 1:a=2 2:b=1 3:c=1 4:a=3")
		time.Sleep(2 * time.Second)
		wantEqual(t, "old enough", f.compact(), "1:a=2 2:b=1 3:c=1 4:a=3")
		f.put("b=2")
		time.Sleep(2 * time.Second)
		wantEqual(t, "not dirty enough", f.compact(), "1:a=2 2:b=1 3:c=1 4:a=3 5:b=2")
		time.Sleep(time.Minute)
		wantEqual(t, "overdue, the active segment too", f.compact(), "3:c=1 4:a=3 5:b=2")
	})
}

func TestCompactionStopsAtTheHighWatermark(t *testing.T) {
	f := newCompacted()
	f.put("a=1", "a=2")
	for range 2 {
		Must(f.Append(Batch(Plain(compress.None), keyed("a=3")...), 0))
	}
	wantEqual(t, "left", f.compact(), "1:a=2 2:a=3 3:a=3")
}

func TestCompactionWithRoomForFewKeysTakesSeveralPasses(t *testing.T) {
	f := newCompacted()
	f.put("a=1 b=1 c=1 d=1 e=1 a=2 b=2 c=2 d=2 e=2", "z=1")
	var progress []int64
	for range 5 {
		Check(f.Compact(t.Context(), 3*64))
		progress = append(progress, f.Offsets().Cleaned)
	}
	wantEqual(t, "compacted below", progress, []int64{3, 6, 9, 10, 10})
	wantEqual(t, "left", f.compact(), "5:a=2 6:b=2 7:c=2 8:d=2 9:e=2 10:z=1")
}

func TestCompactionKeepsAProducersLastBatchEvenIfEmpty(t *testing.T) {
	f := newCompacted()
	Commit(f.Log, Batch(Idempotent(1, 0, 0), keyed("a=1 a=2")...))
	f.put("a=3", "z=1")
	f.SetConfig(Config("cleanup.policy=compact"))
	wantEqual(t, "left", f.compact(), "2:a=3 3:z=1")
	f.kill()
	Check(f.disk.Remove(f.files(".snapshot")[0]))
	Check(f.open(log.Offsets{}))
	wantEqual(t, "repeat", Commit(f.Log, Batch(Idempotent(1, 0, 0), keyed("a=1 a=2")...)).Duplicate, true)
}

func TestSegmentIsCompactedTwiceUnderReaders(t *testing.T) {
	f := newCompacted()
	f.put("a=1 b=1")
	var held []log.Slice
	for _, words := range []string{"a=2", "b=2"} {
		held = append(held, Must(f.Read(0, 2, 1000, true)))
		f.put(words, "z=1")
		f.compact()
	}
	for i, slice := range held {
		wantEqual(t, "records held", len(Decode(Split(Must(slice.AppendTo(nil))), 0)), 2-i)
		slice.Release()
	}
	wantEqual(t, "files left", f.files(".deleted"), nil)
}

func TestCompactionThatCannotFinishChangesNothing(t *testing.T) {
	f := newCompacted()
	f.put("a=1 a=2", "z=1")
	records := Records(f.Log)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	Check(f.Compact(ctx, 1<<20))
	f.disk.SetCapacity(f.disk.Used() + 10)
	wantCode(t, f.Compact(t.Context(), 1<<20), protocol.ErrKafkaStorageError)
	wantEqual(t, "records", Records(f.Log), records)
	wantEqual(t, "leftovers", f.files(".cleaned"), nil)
	f.disk.SetCapacity(-1)
	wantEqual(t, "with room", f.compact(), "1:a=2 2:z=1")
}
