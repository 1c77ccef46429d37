package records

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default that the command line can override
	os.Exit(m.Run())
}

func seal(h wire.BatchHeader, records []byte) []byte {
	batch := append(make(wire.Batch, wire.BatchHeaderSize), records...)
	batch.Seal(h)
	return batch
}

// encode gives each record its offset as its value.
func encode(base int64, deltas ...int32) (records []byte) {
	for _, delta := range deltas {
		records = wire.AppendRecord(records, delta, 0, nil, strconv.AppendInt(nil, base+int64(delta), 10), nil)
	}
	return records
}

func plain(base int64, deltas ...int32) []byte {
	return seal(wire.BatchHeader{BaseOffset: base, LastOffsetDelta: slices.Max(deltas), Count: int32(len(deltas))}, encode(base, deltas...))
}

func marker(offset, producer int64, kind wire.Marker) []byte {
	h := wire.BatchHeader{BaseOffset: offset, Count: 1, ProducerID: producer, Attributes: wire.Control | wire.Transactional}
	return seal(h, wire.AppendRecord(nil, 0, 0, []byte{0, 0, 0, byte(kind)}, make([]byte, 6), nil))
}

// readAll returns the offsets that a reader gets, and where it ends up.
func readAll(t rapid.TB, data []byte, from int64, aborted []Aborted, limit int) (offsets []int64, end int64, err error) {
	s, _, scanErr := Scan(data, Position{from, NoEpoch}, aborted)
	var scratch Scratch
	for !s.Empty() && err == nil {
		var cursor Cursor
		for cursor, err = s.Cut(limit, limit%2 == 0, &scratch); cursor.Len() > 0; cursor.Advance() {
			if got := string(cursor.Value()); got != strconv.FormatInt(cursor.Offset(), 10) {
				t.Fatalf("offset %d has the value %q", cursor.Offset(), got)
			}
			offsets = append(offsets, cursor.Offset())
		}
	}
	return offsets, s.From().Offset, errors.Join(err, scanErr)
}

func TestAReplyCutAtAnyByteGivesItsWholeBatches(t *testing.T) {
	whole, last := plain(0, 0, 1), plain(2, 0, 1, 2)
	for cut := range len(last) {
		offsets, end, err := readAll(t, slices.Concat(whole, last[:cut]), 0, nil, 1<<20)
		if err != nil || end != 2 || !slices.Equal(offsets, []int64{0, 1}) {
			t.Fatalf("cut at byte %d: read %v up to %d: %v", cut, offsets, end, err)
		}
	}
}

func TestCompactedBatchesAreReadPastTheirGaps(t *testing.T) {
	thinned := seal(wire.BatchHeader{BaseOffset: 0, LastOffsetDelta: 9, Count: 2}, encode(0, 2, 5))
	emptied := seal(wire.BatchHeader{BaseOffset: 20, LastOffsetDelta: 4, Attributes: wire.Attributes(compress.Zstd)}, nil)
	offsets, end, err := readAll(t, slices.Concat(thinned, emptied), 3, nil, 1)
	if err != nil || end != 25 || !slices.Equal(offsets, []int64{5}) {
		t.Fatalf("read %v up to %d: %v", offsets, end, err)
	}
}

func TestOnlyCommittedRecordsAreReadFromAnyOffset(t *testing.T) {
	gzip, err := compress.NewCompressor(compress.Gzip, 0)
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		type transaction struct {
			offsets []int64
			marker  int64
		}
		var batches [][]byte
		var committed []int64
		open, aborted, next := map[int64][]int64{}, map[Aborted]transaction{}, int64(0)
		end := func(producer int64) {
			offsets, kind := open[producer], wire.Marker(rapid.IntRange(0, 1).Draw(t, "marker"))
			if kind == wire.CommitMarker {
				committed = append(committed, offsets...)
			} else if len(offsets) > 0 {
				aborted[Aborted{producer, offsets[0]}] = transaction{offsets, next}
			}
			batches = append(batches, marker(next, producer, kind))
			delete(open, producer)
			next++
		}
		for _, producer := range rapid.SliceOfN(rapid.Int64Range(-1, 2), 1, 25).Draw(t, "producers") {
			if producer >= 0 && rapid.Bool().Draw(t, "ends") {
				end(producer)
				continue
			}
			h, records := wire.BatchHeader{BaseOffset: next, LastOffsetDelta: 1, Count: 2, ProducerID: producer}, encode(next, 0, 1)
			if rapid.Bool().Draw(t, "compressed") {
				h.Attributes = wire.Attributes(compress.Gzip)
				records, _ = gzip.Compress(nil, records)
			}
			if producer < 0 {
				committed = append(committed, next, next+1)
			} else {
				h.Attributes |= wire.Transactional
				open[producer] = append(open[producer], next, next+1)
			}
			batches, next = append(batches, seal(h, records)), next+2
		}
		for producer := range int64(3) {
			end(producer)
		}
		slices.Sort(committed)

		limit := rapid.IntRange(1, 600).Draw(t, "limit")
		for from := range next {
			var reply []byte
			for _, batch := range batches {
				if h := wire.Batch(batch).Header(); h.LastOffset() >= from {
					reply = append(reply, batch...)
				}
			}
			var overlapping []Aborted
			for name, txn := range aborted {
				if txn.marker >= from {
					overlapping = append(overlapping, name)
				}
			}
			first, _ := slices.BinarySearch(committed, from)
			if got, end, err := readAll(t, reply, from, overlapping, limit); err != nil || end != next || !slices.Equal(got, committed[first:]) {
				t.Fatalf("from %d: read %v up to %d (%v), want %v up to %d", from, got, end, err, committed[first:], next)
			}
		}
	})
}

func malformed() map[string][]byte {
	patch := func(at int, with ...byte) []byte {
		batch := plain(2, 0, 1)
		copy(batch[at:], with)
		return batch
	}
	header := func(count, lastDelta int32, codec compress.Codec) wire.BatchHeader {
		return wire.BatchHeader{BaseOffset: 2, Count: count, LastOffsetDelta: lastDelta, Attributes: wire.Attributes(codec)}
	}
	huge := binary.AppendVarint(nil, math.MaxInt32)
	return map[string][]byte{
		"a flipped bit":             patch(wire.BatchHeaderSize+3, 0x55),
		"a negative length":         patch(8, 0xff),
		"a length below the header": patch(8, 0, 0, 0, 20),
		"an old format":             patch(16, 1),
		"a negative offset":         patch(0, 0xff),
		"an offset that overflows":  patch(0, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff),
		"an offset that goes back":  plain(1, 0, 1),
		"a count too high":          seal(header(math.MaxInt32, math.MaxInt32, 0), encode(2, 0)),
		"a count too low":           seal(header(1, 1, 0), encode(2, 0, 1)),
		"a negative count":          seal(header(-1, 1, 0), encode(2, 0, 1)),
		"records out of order":      seal(header(2, 1, 0), encode(2, 1, 0)),
		"a record past the end":     seal(header(2, 1, 0), encode(2, 0, 7)),
		"a lying record length":     seal(header(1, 0, 0), huge),
		"a lying header count":      seal(header(1, 0, 0), append([]byte{20, 0, 0, 0, 1, 1}, huge...)),
		"an unknown codec":          seal(header(1, 0, 7), encode(2, 0)),
		"bytes that are not gzip":   seal(header(1, 0, compress.Gzip), encode(2, 0)),
		"a lying snappy length":     seal(header(1, 0, compress.Snappy), binary.AppendUvarint(nil, 200<<20)),
	}
}

func TestAMalformedBatchIsAnErrorAtItsOffset(t *testing.T) {
	for name, bad := range malformed() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		offsets, end, err := readAll(t, slices.Concat(plain(0, 0, 1), bad, plain(50, 0)), 0, nil, 1<<20)
		runtime.ReadMemStats(&after)
		if err == nil || end != 2 || !slices.Equal(offsets, []int64{0, 1}) {
			t.Errorf("%s: read %v up to %d: %v", name, offsets, end, err)
		}
		if spent := after.TotalAlloc - before.TotalAlloc; spent > 1<<20 {
			t.Errorf("%s: allocated %d bytes", name, spent)
		}
	}
}

func TestDetachedRecordsShareNothingWithTheReply(t *testing.T) {
	reply := slices.Concat(plain(0, 0), plain(1, 0))
	s, _, _ := Scan(reply, Position{}, nil)
	cursor, _ := s.Cut(1<<20, true, &Scratch{})
	clear(reply)
	if cursor.Advance(); !bytes.Equal(cursor.Value(), []byte("1")) {
		t.Errorf("the value became %q", cursor.Value())
	}
}

// FuzzBatchesAndRecords reads a fetch reply, and holds this package's record parser to protocol's.
func FuzzBatchesAndRecords(f *testing.F) {
	f.Add(seal(wire.BatchHeader{Count: 1, LastOffsetDelta: 1},
		wire.AppendRecord(nil, 1, -1, []byte("k"), nil, []protocol.Header{{Key: "a"}, {Value: []byte{}}})))
	f.Add(slices.Concat(plain(0, 0, 1), marker(2, 0, wire.AbortMarker)))
	for _, bad := range malformed() {
		f.Add(bad)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agreesWithProtocol(t, data[min(len(data), wire.BatchHeaderSize):])
		// A right CRC lets the mutations reach the records.
		if batch, _, _ := wire.NextBatch(data); batch != nil {
			data = slices.Concat(seal(batch.Header(), batch[wire.BatchHeaderSize:]), data[len(batch):])
		}
		s, _, _ := Scan(data, Position{}, []Aborted{{}})
		var headers HeaderSlab
		for last, err := int64(-1), error(nil); !s.Empty() && err == nil; {
			var cursor Cursor
			for cursor, err = s.Cut(100, true, &Scratch{}); cursor.Len() > 0; cursor.Advance() {
				if cursor.Offset() <= last || len(headers.Headers(&cursor)) != cursor.record.headerCount {
					t.Fatalf("offset %d follows %d, or its headers are miscounted", cursor.Offset(), last)
				}
				last = cursor.Offset()
			}
		}
	})
}
