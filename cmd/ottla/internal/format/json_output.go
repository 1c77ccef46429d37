package format

import (
	"encoding/base64"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

// In a JSON line, a key or a value is a string if it is UTF-8, null if it is
// null, and otherwise in base64 under a name of its own. So no byte is lost.

// JSONEncoder writes records as "consume --json" prints them. The zero value is ready for use.
type JSONEncoder struct {
	// Neighbouring records often share their time, so its text is kept.
	lastTime  time.Time
	timeField []byte
}

// Append appends one JSON object. It leaves the partition out if that is negative.
func (e *JSONEncoder) Append(dst []byte, r *ottla.Record, partition int32, offset int64) []byte {
	return e.AppendDecoded(dst, r, partition, offset, Schemas{})
}

// Schemas names those with which a key and a value have been turned into JSON. Each is "" for a part that is as it was sent.
type Schemas struct{ Key, Value string }

// AppendDecoded is Append for a record whose key or value may be JSON, which it writes as such and not as a string.
func (e *JSONEncoder) AppendDecoded(dst []byte, r *ottla.Record, partition int32, offset int64, schemas Schemas) []byte {
	dst = append(dst, '{')
	if r.Topic != "" {
		dst = append(dst, `"topic":`...)
		dst = append(output.AppendJSONString(dst, []byte(r.Topic)), ',')
	}
	if partition >= 0 {
		dst = append(dst, `"partition":`...)
		dst = append(strconv.AppendInt(dst, int64(partition), 10), ',')
	}
	dst = append(dst, `"offset":`...)
	dst = append(strconv.AppendInt(dst, offset, 10), ',')
	if !r.Time.Equal(e.lastTime) {
		e.lastTime, e.timeField = r.Time, appendTimeField(e.timeField[:0], r.Time)
	}
	dst = append(dst, e.timeField...)
	dst = appendPart(dst, "key", r.Key, schemas.Key)
	dst = appendPart(append(dst, ','), "value", r.Value, schemas.Value)
	if len(r.Headers) > 0 {
		dst = append(dst, `,"headers":[`...)
		for _, h := range r.Headers {
			dst = appendPair(append(dst, '{'), []byte(h.Key), h.Value)
			dst = append(dst, "},"...)
		}
		dst[len(dst)-1] = ']'
	}
	return append(dst, '}')
}

func appendTimeField(dst []byte, t time.Time) []byte {
	if t.IsZero() {
		return dst
	}
	dst = append(dst, `"time":`...)
	if year := t.UTC().Year(); year < 1 || year > 9999 { // RFC 3339 cannot hold it, as when a producer sent nanoseconds.
		return append(strconv.AppendInt(dst, t.UnixMilli(), 10), ',')
	}
	return append(output.AppendJSONString(dst, []byte(output.TimeText(t))), ',')
}

func appendPart(dst []byte, name string, data []byte, schema string) []byte {
	if schema == "" {
		return appendField(dst, name, data)
	}
	dst = output.AppendJSON(append(dst, `"`+name+`":`...), data)
	return output.AppendJSONString(append(dst, `,"`+name+`_schema":`...), []byte(schema))
}

func appendPair(dst, key, value []byte) []byte {
	dst = appendField(dst, "key", key)
	return appendField(append(dst, ','), "value", value)
}

func appendField(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case data == nil:
		return append(dst, `":null`...)
	case utf8.Valid(data):
		return output.AppendJSONString(append(dst, `":`...), data)
	}
	dst = append(dst, `_base64":"`...)
	return append(base64.StdEncoding.AppendEncode(dst, data), '"')
}
