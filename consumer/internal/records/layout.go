package records

import (
	"math"
	"unsafe"

	"github.com/ottla/ottla/internal/varint"
	"github.com/ottla/ottla/protocol"
)

// layout says where the parts of one record lie. It accepts exactly what
// wire.Record does, and exists because it holds no pointers: each record is
// read twice, and while the collector marks, storing its slices would cost more
// than parsing it.
type layout struct {
	timeDelta   int64
	offsetDelta int32
	key, value  field
	headers     int // where the first begins
	headerCount int
	start, end  int
}

// field is some bytes of a record. Its length is -1 if it is null.
type field struct{ at, length int }

// in cuts the capacity, so that a user's append cannot overwrite the next field.
func (f field) in(data []byte) []byte {
	if f.length < 0 {
		return nil
	}
	end := f.at + f.length
	return data[f.at:end:end]
}

// parse reads the record at a position, up to its headers, and reports whether its lengths fit.
func (l *layout) parse(data []byte, at int) bool {
	l.start = at
	n, at := varint.At(data, at)
	if at < 0 || n < 1 || n > int64(len(data)-at) {
		return false
	}
	l.end = at + int(n)
	data = data[:l.end]

	// A failed step gives a negative position, and so does every step after it.
	l.timeDelta, at = varint.At(data, at+1)
	delta, at := varint.At(data, at)
	n, at = varint.At(data, at)
	l.key, at = fieldOf(data, at, n)
	n, at = varint.At(data, at)
	l.value, at = fieldOf(data, at, n)
	n, at = varint.At(data, at)
	l.offsetDelta = int32(delta)
	l.headers = at
	l.headerCount = int(n)
	return at >= 0 && uint64(delta) <= math.MaxInt32 && uint64(n) <= uint64(l.end-at)
}

// headersFit reports whether the headers fill the rest of the record exactly.
func (l *layout) headersFit(data []byte) bool {
	data = data[:l.end]
	at := l.headers
	for range l.headerCount {
		var n int64
		n, at = varint.At(data, at)
		if n < 0 {
			return false // a header's key is never null
		}
		_, at = fieldOf(data, at, n)
		n, at = varint.At(data, at)
		_, at = fieldOf(data, at, n)
	}
	return at == l.end
}

// readHeaders fills dst with headers that are known to fit. They point into data.
func (l *layout) readHeaders(data []byte, dst []protocol.Header) {
	at := l.headers
	for i := range dst {
		var n int64
		var value field
		n, at = varint.At(data, at)
		dst[i].Key = unsafe.String(&data[at], n) // at is in range even if n is 0, as a length follows
		n, at = varint.At(data, at+int(n))
		value, at = fieldOf(data, at, n)
		dst[i].Value = value.in(data)
	}
}

// fieldOf is varint.At for the bytes that follow a length.
func fieldOf(data []byte, at int, length int64) (f field, next int) {
	if at < 0 || length < -1 || length > int64(len(data)-at) {
		return field{}, -1
	}
	return field{at, int(length)}, at + int(max(length, 0))
}
