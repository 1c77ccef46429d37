package coordinator

import (
	"encoding/binary"
	"errors"
)

// The primitives of Kafka's encoding, for the records that kmsg lacks. Keys use plain strings;
// values use the compact lengths and tagged fields of flexible versions.

var errShortRecord = errors.New("it ends too early")

type writer []byte

func (w *writer) int16(n int16)   { *w = binary.BigEndian.AppendUint16(*w, uint16(n)) }
func (w *writer) int32(n int32)   { *w = binary.BigEndian.AppendUint32(*w, uint32(n)) }
func (w *writer) int64(n int64)   { *w = binary.BigEndian.AppendUint64(*w, uint64(n)) }
func (w *writer) uvarint(n int)   { *w = binary.AppendUvarint(*w, uint64(n)) }
func (w *writer) length(n int)    { w.uvarint(n + 1) }
func (w *writer) bytes(b ...byte) { *w = append(*w, b...) }
func (w *writer) noTags()         { w.uvarint(0) }

func (w *writer) plainString(s string) {
	w.int16(int16(len(s)))
	*w = append(*w, s...)
}

func (w *writer) string(s string) {
	w.length(len(s))
	*w = append(*w, s...)
}

// optional writes "" as null.
func (w *writer) optional(s string) {
	if s == "" {
		w.length(-1)
		return
	}
	w.string(s)
}

func (w *writer) int32s(numbers []int32) {
	w.length(len(numbers))
	for _, n := range numbers {
		w.int32(n)
	}
}

// firstTag ends a struct with the one tagged field that has the number 0.
func (w *writer) firstTag(field writer) {
	w.uvarint(1)
	w.uvarint(0)
	w.uvarint(len(field))
	w.bytes(field...)
}

// reader yields zeros after its first failure, so that callers check err once.
type reader struct {
	data []byte
	err  error
}

func (r *reader) fail() { r.data, r.err = nil, errShortRecord }

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.data) {
		r.fail()
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) fixed(size int) (n uint64) {
	for _, b := range r.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) int8() int8   { return int8(r.fixed(1)) }
func (r *reader) int16() int16 { return int16(r.fixed(2)) }
func (r *reader) int32() int32 { return int32(r.fixed(4)) }
func (r *reader) int64() int64 { return int64(r.fixed(8)) }

func (r *reader) uvarint() uint64 {
	n, size := binary.Uvarint(r.data)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.data = r.data[size:]
	return n
}

// count checks a number of items against the bytes that are left.
func (r *reader) count(n uint64) int {
	if n > uint64(len(r.data)) {
		r.fail()
		return 0
	}
	return int(n)
}

// length reads null as zero.
func (r *reader) length() int         { return r.count(max(r.uvarint(), 1) - 1) }
func (r *reader) string() string      { return string(r.take(r.length())) }
func (r *reader) plainString() string { return string(r.take(int(r.int16()))) }

func (r *reader) int32s() []int32 {
	numbers := make([]int32, r.length())
	for i := range numbers {
		numbers[i] = r.int32()
	}
	return numbers
}

// tags reads the tagged fields that end a struct, and returns a reader of number 0, which is empty if that is absent.
func (r *reader) tags() *reader {
	first := &reader{}
	for range r.count(r.uvarint()) {
		if tag, field := r.uvarint(), r.take(r.count(r.uvarint())); tag == 0 {
			first.data = field
		}
	}
	return first
}
