package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"

	"github.com/ottla/ottla/internal/varint"
	"github.com/ottla/ottla/protocol"
)

// Record is one record of a batch, decoded in place: its slices point into the batch.
type Record struct {
	TimeDelta   int64 // TimeDelta is in milliseconds after the batch's BaseTime.
	OffsetDelta int32
	Key, Value  []byte // Each is nil if it is null.
	HeaderCount int
	headers     []byte
}

var errMalformedRecord = fmt.Errorf("a record's lengths do not fit its bytes: %w", protocol.ErrInvalidRecord)

// RecordSize returns the number of bytes that AppendRecord appends.
func RecordSize(offsetDelta int32, timeDelta int64, key, value []byte, headers []protocol.Header) int {
	size := 1 + varintSize(timeDelta) + varintSize(int64(offsetDelta)) +
		fieldSize(len(key)) + fieldSize(len(value)) + varintSize(int64(len(headers)))
	for i := range headers {
		size += fieldSize(len(headers[i].Key)) + fieldSize(len(headers[i].Value))
	}
	return varintSize(int64(size)) + size
}

// AppendRecord appends one encoded record to dst.
func AppendRecord(dst []byte, offsetDelta int32, timeDelta int64, key, value []byte, headers []protocol.Header) []byte {
	// The length comes first. Rather than add it up in advance, leave room for
	// the least that it can be, and move the record if that was too little.
	start := len(dst)
	dst = appendVarint(dst, int64(len(key)+len(value)))
	body := len(dst)
	dst = append(dst, 0) // Kafka does not use a record's attributes.
	dst = appendVarint(dst, timeDelta)
	dst = appendVarint(dst, int64(offsetDelta))
	dst = append(appendVarint(dst, nullableLength(key)), key...)
	dst = append(appendVarint(dst, nullableLength(value)), value...)
	dst = appendVarint(dst, int64(len(headers)))
	for i := range headers {
		h := &headers[i]
		dst = append(appendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = append(appendVarint(dst, nullableLength(h.Value)), h.Value...)
	}
	length := len(dst) - body
	if missing := varintSize(int64(length)) - (body - start); missing > 0 {
		dst = append(dst, dst[body:body+missing]...)
		copy(dst[body+missing:], dst[body:body+length])
	}
	appendVarint(dst[:start], int64(length))
	return dst
}

// Decode sets r to the record that data begins with, and returns what follows it.
// It checks every length, those of the headers too; its error matches protocol.ErrInvalidRecord.
func (r *Record) Decode(data []byte) (rest []byte, err error) {
	length, at := varint.At(data, 0)
	if at < 0 || length < 1 || length > int64(len(data)-at) {
		return nil, errMalformedRecord
	}
	end := at + int(length)
	data, rest = data[:end], data[end:]

	// A failed step gives a negative position, and so does every step after it.
	// The steps are small enough for the compiler to inline.
	r.TimeDelta, at = varint.At(data, at+1)
	length, at = varint.At(data, at)
	if uint64(length) > math.MaxInt32 {
		return nil, errMalformedRecord
	}
	r.OffsetDelta = int32(length)
	length, at = varint.At(data, at)
	r.Key, at = fieldAt(data, at, length)
	length, at = varint.At(data, at)
	r.Value, at = fieldAt(data, at, length)
	count, at := varint.At(data, at)
	if at < 0 || uint64(count) > uint64(end-at) {
		return nil, errMalformedRecord
	}
	r.HeaderCount, r.headers = int(count), data[at:]
	for ; count > 0; count-- {
		length, at = varint.At(data, at)
		if length < 0 {
			return nil, errMalformedRecord // A header's key is never null.
		}
		_, at = fieldAt(data, at, length)
		length, at = varint.At(data, at)
		_, at = fieldAt(data, at, length)
	}
	if at != end {
		return nil, errMalformedRecord
	}
	return rest, nil
}

// AppendHeaders appends the record's headers to dst. Their keys and values
// point into the batch, which must not change while they are in use.
func (r *Record) AppendHeaders(dst []protocol.Header) []protocol.Header {
	at := 0
	for range r.HeaderCount {
		var key, value []byte
		var length int64
		length, at = varint.At(r.headers, at)
		key, at = fieldAt(r.headers, at, length)
		length, at = varint.At(r.headers, at)
		value, at = fieldAt(r.headers, at, length)
		dst = append(dst, protocol.Header{Key: unsafe.String(unsafe.SliceData(key), len(key)), Value: value})
	}
	return dst
}

// Marker is the kind of a control record. Readers skip kinds that they do not know.
type Marker int16

// The markers that end a transaction.
const (
	AbortMarker  Marker = 0
	CommitMarker Marker = 1
)

// Marker returns the kind of a record from a Control batch.
func (r *Record) Marker() (Marker, error) {
	if len(r.Key) < 4 {
		return 0, fmt.Errorf("control record has a key of %d bytes, not 4: %w", len(r.Key), protocol.ErrInvalidRecord)
	}
	return Marker(binary.BigEndian.Uint16(r.Key[2:])), nil
}

func nullableLength(field []byte) int64 {
	if field == nil {
		return -1
	}
	return int64(len(field))
}

// fieldSize holds for null too, as -1 and 0 both take one byte.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func zigzag(v int64) uint64 { return uint64(v<<1) ^ uint64(v>>63) }

// varintSize loops because nearly every value takes one or two bytes, and
// counting bits is slow on processors that Go does not assume to have LZCNT.
func varintSize(v int64) int {
	size := 1
	for u := zigzag(v); u >= 0x80; u >>= 7 {
		size++
	}
	return size
}

func appendVarint(dst []byte, v int64) []byte { return binary.AppendUvarint(dst, zigzag(v)) }

// fieldAt is varint.At for the bytes that follow a length. The capacity is cut so
// that a user's append cannot overwrite the next field.
func fieldAt(data []byte, at int, length int64) (field []byte, next int) {
	if length == -1 {
		return nil, at
	}
	if at < 0 || uint64(length) > uint64(len(data)-at) {
		return nil, -1
	}
	end := at + int(length)
	return data[at:end:end], end
}
