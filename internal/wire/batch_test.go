package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	os.Exit(m.Run())
}

var header = wire.BatchHeader{
	BaseOffset: 40, LeaderEpoch: 3, Attributes: wire.Transactional, LastOffsetDelta: 1, Count: 2,
	BaseTime: 1000, MaxTime: 1005, ProducerID: 77, ProducerEpoch: 2, BaseSequence: math.MaxInt32,
}

func sampleBatch() wire.Batch {
	b := wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, []byte("key"), []byte("value"), nil)
	b = wire.AppendRecord(b, 1, 5, nil, []byte{}, []protocol.Header{{Key: "h", Value: []byte("v")}})
	wire.Batch(b).Seal(header)
	return b
}

func TestRecordsMatchKmsgAndComeBackUnchanged(t *testing.T) {
	field := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 5), rapid.Just(make([]byte, 9000)))
	rapid.Check(t, func(t *rapid.T) {
		want := kmsg.Record{
			TimestampDelta64: rapid.Int64().Draw(t, "time"), OffsetDelta: rapid.Int32Min(0).Draw(t, "offset"),
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"),
		}
		var headers []protocol.Header
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			h := protocol.Header{Key: string(field.Draw(t, "name")), Value: field.Draw(t, "value")}
			headers, want.Headers = append(headers, h), append(want.Headers, kmsg.Header(h))
		}
		want.Length = int32(len(want.AppendTo(nil)) - 1)
		encoded := wire.AppendRecord(nil, want.OffsetDelta, want.TimestampDelta64, want.Key, want.Value, headers)
		if !bytes.Equal(encoded, want.AppendTo(nil)) || len(encoded) != wire.RecordSize(want.OffsetDelta, want.TimestampDelta64, want.Key, want.Value, headers) {
			t.Fatalf("encoded as % x", encoded)
		}
		var got wire.Record
		if rest, err := got.Decode(append(encoded, "next"...)); err != nil || string(rest) != "next" {
			t.Fatalf("got rest %q, %v", rest, err)
		}
		if got.TimeDelta != want.TimestampDelta64 || got.OffsetDelta != want.OffsetDelta || cap(got.Key) != len(got.Key) ||
			!reflect.DeepEqual([]any{got.Key, got.Value, got.AppendHeaders(nil)}, []any{want.Key, want.Value, headers}) {
			t.Fatalf("decoded as %+v", got)
		}
	})
}

func TestBatchHeaderMatchesKmsg(t *testing.T) {
	b := sampleBatch()
	var got kmsg.RecordBatch
	if err := got.ReadFrom(b); err != nil {
		t.Fatal(err)
	}
	want := kmsg.RecordBatch{
		FirstOffset: 40, Length: int32(len(b) - 12), PartitionLeaderEpoch: 3, Magic: 2, CRC: got.CRC, Attributes: 0x10, LastOffsetDelta: 1,
		FirstTimestamp: 1000, MaxTimestamp: 1005, ProducerID: 77, ProducerEpoch: 2, FirstSequence: math.MaxInt32, NumRecords: 2, Records: b[61:],
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(header, b.Header()); diff != "" {
		t.Error(diff)
	}
	if header.LastOffset() != 41 || header.LastSequence() != 0 {
		t.Errorf("it ends at offset %d and sequence %d", header.LastOffset(), header.LastSequence())
	}
	appended := header
	appended.Attributes |= wire.LogAppendTime
	if r := (&wire.Record{TimeDelta: 2}); header.RecordTime(r) != 1002 || appended.RecordTime(r) != 1005 {
		t.Errorf("a record has create time %d and append time %d", header.RecordTime(r), appended.RecordTime(r))
	}
}

func TestTheCRCCoversAllButWhatALeaderAssigns(t *testing.T) {
	b := sampleBatch()
	if b.Place(9, 9); b.CheckCRC() != nil || b.Header().BaseOffset != 9 || b.Header().LeaderEpoch != 9 {
		t.Errorf("after Place: %+v, %v", b.Header(), b.CheckCRC())
	}
	for i := 17; i < len(b); i++ {
		damaged := slices.Clone(b)
		if damaged[i] ^= 1; !errors.Is(damaged.CheckCRC(), protocol.ErrCorruptMessage) {
			t.Errorf("damage to byte %d went unnoticed", i)
		}
	}
}

func TestABatchCutShortIsLeftOverWithoutAnError(t *testing.T) {
	b := sampleBatch()
	for cut := range len(b) {
		first, rest, err := wire.NextBatch(slices.Concat(b, b[:cut]))
		second, left, secondErr := wire.NextBatch(rest)
		if !bytes.Equal(first, b) || err != nil || second != nil || len(left) != cut || secondErr != nil {
			t.Fatalf("cut at %d: got %d bytes, %v, then %d bytes, %v", cut, len(first), err, len(second), secondErr)
		}
	}
}

func TestImpossibleBatchesAreErrors(t *testing.T) {
	for name, c := range map[string]struct {
		length uint32
		magic  byte
		want   error
	}{
		"negative length": {math.MaxUint32, 2, protocol.ErrCorruptMessage},
		"overflowing":     {math.MaxInt32, 2, protocol.ErrCorruptMessage},
		"below a header":  {48, 2, protocol.ErrCorruptMessage},
		"zeros":           {0, 0, protocol.ErrCorruptMessage},
		"future format":   {60, 3, protocol.ErrCorruptMessage},
		"old format":      {30, 1, protocol.ErrUnsupportedForMessageFormat},
	} {
		b := sampleBatch()
		binary.BigEndian.PutUint32(b[8:], c.length)
		b[16] = c.magic
		if _, _, err := wire.NextBatch(b); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRecordsWhoseLengthsLieAreErrors(t *testing.T) {
	record := func(fields ...int64) []byte {
		body := []byte{0}
		for _, field := range fields {
			body = binary.AppendVarint(body, field)
		}
		return append(binary.AppendVarint(nil, int64(len(body))), body...)
	}
	var r wire.Record
	if _, err := r.Decode(record(0, 0, -1, -1, 1, 0, -1)); err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"nothing":          {},
		"record too long":  binary.AppendVarint(nil, 1<<40),
		"endless varint":   bytes.Repeat([]byte{0xff}, 20),
		"negative offset":  record(0, -1, -1, -1, 0),
		"key too long":     record(0, 0, 1<<33, -1, 0),
		"key below null":   record(0, 0, -2, -1, 0),
		"value too long":   record(0, 0, -1, 2, 0),
		"no header count":  record(0, 0, -1, -1),
		"too many headers": record(0, 0, -1, -1, 1<<30),
		"negative headers": record(0, 0, -1, -1, -1),
		"null header key":  record(0, 0, -1, -1, 1, -1, -1),
		"header too long":  record(0, 0, -1, -1, 1, 0, 5),
		"bytes left over":  record(0, 0, -1, -1, 0, 0),
	} {
		if _, err := r.Decode(data); !errors.Is(err, protocol.ErrInvalidRecord) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	b := sampleBatch()
	b.Seal(wire.BatchHeader{Attributes: wire.Attributes(compress.Gzip)})
	if _, err := b.Records(nil); !errors.Is(err, protocol.ErrInvalidRecord) {
		t.Errorf("records that are not gzip: got %v", err)
	}
}

func TestMarkers(t *testing.T) {
	if marker, err := (&wire.Record{Key: []byte{0, 0, 0, 1}}).Marker(); marker != wire.CommitMarker || err != nil {
		t.Errorf("got %d, %v", marker, err)
	}
	if _, err := (&wire.Record{Key: []byte{0}}).Marker(); !errors.Is(err, protocol.ErrInvalidRecord) {
		t.Errorf("a short key: got %v", err)
	}
}
