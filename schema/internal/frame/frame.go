// Package frame reads and writes Confluent's framing, which names a record's schema.
//
// A schema is named by a 0 and its id in four bytes, or by a 1 and its GUID in
// sixteen. For Protobuf the message indexes follow. All that goes either before
// the payload, or in the header __key_schema_id or __value_schema_id.
package frame

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla"
)

const (
	magicID   = 0
	magicGUID = 1
	// maxIndexes is above the depth to which Protobuf lets messages be declared.
	maxIndexes = 100
)

// ErrNotFramed means that a key or value names no schema.
var ErrNotFramed = errors.New("it has no schema id, in its first bytes or in a header")

// Part is a record's key or its value.
type Part bool

// The parts.
const (
	Key   Part = true
	Value Part = false
)

func (p Part) String() string {
	if p == Key {
		return "key"
	}
	return "value"
}

// Of returns the field of a record that holds the part.
func (p Part) Of(record *ottla.Record) *[]byte {
	if p == Key {
		return &record.Key
	}
	return &record.Value
}

func (p Part) header() string {
	if p == Key {
		return "__key_schema_id"
	}
	return "__value_schema_id"
}

// SetHeader gives a record the part's header, or none for nil. A record that was read
// from another topic may have one already, which readers would believe. The old slice is not changed.
func (p Part) SetHeader(record *ottla.Record, value []byte) {
	isOurs := func(h ottla.Header) bool { return h.Key == p.header() }
	if slices.ContainsFunc(record.Headers, isOurs) {
		record.Headers = slices.DeleteFunc(slices.Clone(record.Headers), isOurs)
	}
	if value != nil {
		record.Headers = append(slices.Clip(record.Headers), ottla.Header{Key: p.header(), Value: value})
	}
}

// ID names a schema by its id or by its GUID.
type ID struct {
	// Number is 0 if the schema is named by its GUID.
	Number uint32
	guid   [16]byte
}

// GUID returns the GUID in the usual form.
func (id ID) GUID() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id.guid[:4], id.guid[4:6], id.guid[6:8], id.guid[8:10], id.guid[10:])
}

func (id ID) String() string {
	if id.Number == 0 {
		return id.GUID()
	}
	return strconv.FormatUint(uint64(id.Number), 10)
}

// AppendID appends the framing for a schema's id.
func AppendID(dst []byte, id int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, magicID), uint32(id))
}

// AppendGUID appends the framing for a schema's GUID.
func AppendGUID(dst []byte, guid string) ([]byte, error) {
	raw, err := hex.DecodeString(strings.ReplaceAll(guid, "-", ""))
	if err != nil || len(raw) != len(ID{}.guid) {
		return nil, errors.New("the registry gives its schemas no GUID, which a header needs: turn IDInHeader off")
	}
	return append(append(dst, magicGUID), raw...), nil
}

// AppendIndexes appends the path to a message in its file. The first message has a short form.
func AppendIndexes(dst []byte, indexes []int) []byte {
	if len(indexes) == 1 && indexes[0] == 0 {
		return append(dst, 0)
	}
	dst = binary.AppendVarint(dst, int64(len(indexes)))
	for _, index := range indexes {
		dst = binary.AppendVarint(dst, int64(index))
	}
	return dst
}

// Frame is a key or value whose schema's name has been read.
type Frame struct {
	ID ID
	// Payload still starts with the message indexes if it is Protobuf and the name was not in a header.
	Payload []byte
	// inHeader is what follows the name in the header, and nil if the name was not there.
	inHeader []byte
}

// Read finds the schema's name. A header goes before the first bytes, as in Confluent's clients.
func Read(record *ottla.Record, part Part) (Frame, error) {
	data := *part.Of(record)
	if header, _ := record.Header(part.header()); header != nil {
		id, rest, ok := readID(header)
		if !ok {
			return Frame{}, fmt.Errorf("its header %s is not a schema id", part.header())
		}
		return Frame{ID: id, Payload: data, inHeader: rest}, nil
	}
	id, rest, ok := readID(data)
	if !ok {
		return Frame{}, ErrNotFramed
	}
	return Frame{ID: id, Payload: rest}, nil
}

func readID(data []byte) (id ID, rest []byte, ok bool) {
	switch {
	case len(data) >= 5 && data[0] == magicID:
		id.Number = binary.BigEndian.Uint32(data[1:])
		return id, data[5:], int32(id.Number) > 0
	case len(data) >= 17 && data[0] == magicGUID:
		return ID{guid: [16]byte(data[1:])}, data[17:], true
	}
	return id, nil, false
}

// Protobuf returns the message indexes, still encoded, and the message.
func (f Frame) Protobuf() (indexes, message []byte, err error) {
	data := f.Payload
	if f.inHeader != nil {
		data = f.inHeader
	}
	count, end := binary.Varint(data)
	valid := end > 0 && count >= 0 && count <= maxIndexes
	for ; valid && count > 0; count-- {
		index, n := binary.Varint(data[end:])
		valid = n > 0 && index >= 0 && index < 1<<31
		end += n
	}
	switch {
	case !valid:
		return nil, nil, errors.New("its message indexes are cut short or out of range")
	case f.inHeader != nil:
		return data[:end], f.Payload, nil
	}
	return data[:end], data[end:], nil
}

// Indexes decodes the indexes that Frame.Protobuf returned.
func Indexes(encoded []byte) []int {
	count, end := binary.Varint(encoded)
	indexes := make([]int, max(count, 1))
	for i := range count {
		index, n := binary.Varint(encoded[end:])
		indexes[i] = int(index)
		end += n
	}
	return indexes
}
