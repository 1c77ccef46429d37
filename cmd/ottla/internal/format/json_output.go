package format

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

// In a JSON line, a key or a value is a string if it is UTF-8, null if it is
// null, and otherwise in base64 under a name of its own. So no byte is lost.

type jsonKey struct {
	Key       any    `json:"key,omitempty"`
	KeyBase64 []byte `json:"key_base64,omitempty"`
}

type jsonValue struct {
	Value       any    `json:"value,omitempty"`
	ValueBase64 []byte `json:"value_base64,omitempty"`
}

type jsonPair struct {
	jsonKey
	jsonValue
}

// JSONRecord is a record as "consume --json" prints it.
type JSONRecord struct {
	Topic     string `json:"topic,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    int64  `json:"offset"`
	Time      any    `json:"time,omitempty"`
	jsonPair
	Headers []jsonPair `json:"headers,omitempty"`
}

func textOrBinary(field []byte) (text any, binary []byte) {
	switch {
	case field == nil:
		return json.RawMessage("null"), nil
	case utf8.Valid(field):
		return string(field), nil
	}
	return nil, field
}

func newJSONPair(key, value []byte) (p jsonPair) {
	p.Key, p.KeyBase64 = textOrBinary(key)
	p.Value, p.ValueBase64 = textOrBinary(value)
	return p
}

// NewJSONRecord leaves the partition out if it is nil.
func NewJSONRecord(r ottla.Record, partition *int32, offset int64) JSONRecord {
	line := JSONRecord{Topic: r.Topic, Partition: partition, Offset: offset, jsonPair: newJSONPair(r.Key, r.Value)}
	if year := r.Time.UTC().Year(); year < 1 || year > 9999 { // RFC 3339 cannot hold it, as when a producer sent nanoseconds.
		line.Time = r.Time.UnixMilli()
	} else if !r.Time.IsZero() {
		line.Time = output.TimeText(r.Time)
	}
	for _, h := range r.Headers {
		line.Headers = append(line.Headers, newJSONPair(append([]byte{}, h.Key...), h.Value))
	}
	return line
}
