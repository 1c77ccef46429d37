// Package logtest builds batches and reads logs back for the storage tests.
package logtest

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
)

// Null stands for a null key or value.
const Null = "<null>"

// Record is a record in a form that tests can compare.
type Record struct {
	Offset     int64
	Key, Value string
	Time       int64
}

// Check panics on an error, which ends the test with the caller's line in the trace.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must is Check for a call that has a result.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Plain returns the header of a batch with no producer id.
func Plain(codec compress.Codec) wire.BatchHeader {
	return wire.BatchHeader{Attributes: wire.Attributes(codec), ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}
}

// Idempotent returns the header of an uncompressed batch from an idempotent producer.
func Idempotent(id int64, epoch int16, sequence int32) wire.BatchHeader {
	return wire.BatchHeader{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence}
}

// Batch encodes records, whose offsets it ignores, and fills in h's counts and times.
func Batch(h wire.BatchHeader, records ...Record) wire.Batch {
	h.Count, h.LastOffsetDelta = int32(len(records)), int32(len(records)-1)
	h.BaseTime, h.MaxTime = records[0].Time, -1
	var encoded []byte
	for i, r := range records {
		encoded = wire.AppendRecord(encoded, int32(i), r.Time-h.BaseTime, nullable(r.Key), nullable(r.Value), nil)
		h.MaxTime = max(h.MaxTime, r.Time)
	}
	return Seal(h, encoded)
}

// Seal makes a batch of exactly this header and these encoded records.
func Seal(h wire.BatchHeader, records []byte) wire.Batch {
	if codec := h.Attributes.Codec(); codec != compress.None {
		records = Must(Must(compress.NewCompressor(codec, 0)).Compress(nil, records))
	}
	batch := append(make(wire.Batch, wire.BatchHeaderSize), records...)
	batch.Seal(h)
	return batch
}

func nullable(text string) []byte {
	if text == Null {
		return nil
	}
	return []byte(text)
}

func text(field []byte) string {
	if field == nil {
		return Null
	}
	return string(field)
}

// Put commits one record with the present time, and returns its offset.
func Put(l *log.Log, key, value string) int64 {
	return Commit(l, Batch(Plain(compress.None), Record{Key: key, Value: value, Time: time.Now().UnixMilli()})).BaseOffset
}

// Commit appends a batch and moves the high watermark past it.
func Commit(l *log.Log, batch wire.Batch) log.Appended {
	result := Must(l.Append(batch, max(l.LatestEpoch(), 0)))
	l.SetHighWatermark(l.EndOffset())
	return result
}

// Split returns the batches in data, which must be whole and have good CRCs.
func Split(data []byte) (batches []wire.Batch) {
	for len(data) > 0 {
		batch, rest, err := wire.NextBatch(data)
		Check(err)
		Check(batch.CheckCRC())
		batches, data = append(batches, batch), rest
	}
	return batches
}

// Batches returns every batch from the log's start to its end.
func Batches(l *log.Log) (batches []wire.Batch) {
	for offset := l.StartOffset(); offset < l.EndOffset(); {
		slice := Must(l.Read(offset, l.EndOffset(), 1<<20, true))
		batches = append(batches, Split(Must(slice.AppendTo(nil)))...)
		slice.Release()
		if slice.NextOffset() <= offset {
			panic("a read made no progress")
		}
		offset = slice.NextOffset()
	}
	return batches
}

// Decode returns the records of batches from an offset on.
func Decode(batches []wire.Batch, from int64) (records []Record) {
	for _, batch := range batches {
		h, encoded := batch.Header(), Must(batch.Records(nil))
		for range h.Count {
			var r wire.Record
			encoded = Must(r.Decode(encoded))
			if offset := h.BaseOffset + int64(r.OffsetDelta); offset >= from {
				records = append(records, Record{Offset: offset, Key: text(r.Key), Value: text(r.Value), Time: h.RecordTime(&r)})
			}
		}
	}
	return records
}

// Records returns every record from the log's start to its end.
func Records(l *log.Log) []Record { return Decode(Batches(l), l.StartOffset()) }

// Config returns the default settings with overrides of the form name=value.
func Config(settings ...string) log.Config {
	values := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return Must(log.DefaultConfig().WithTopicSettings(values))
}

// Tasks is a scheduler whose tasks run only when the test says so.
type Tasks struct {
	mu    sync.Mutex
	tasks []func()
}

// Schedule keeps a task for Run, whatever its delay.
func (s *Tasks) Schedule(_ string, _ time.Duration, task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks = append(s.tasks, task)
}

// Run runs the tasks scheduled so far, and returns their number.
func (s *Tasks) Run() int {
	s.mu.Lock()
	tasks := s.tasks
	s.tasks = nil
	s.mu.Unlock()
	for _, task := range tasks {
		task()
	}
	return len(tasks)
}

// Messages collects what is logged as a warning or an error.
type Messages struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// Logger returns a logger that writes to m.
func (m *Messages) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(m, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (m *Messages) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.text.Write(p)
}

// Take returns the messages since the last call.
func (m *Messages) Take() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.text.Reset()
	return m.text.String()
}

// WantText fails the test unless text contains every part.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
