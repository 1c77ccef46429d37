package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/ottla/ottla"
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

type jsonRecord struct {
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

func newJSONRecord(r ottla.Record, partition *int32, offset int64) jsonRecord {
	line := jsonRecord{Topic: r.Topic, Partition: partition, Offset: offset, jsonPair: newJSONPair(r.Key, r.Value)}
	if year := r.Time.UTC().Year(); year < 1 || year > 9999 { // beyond RFC 3339, as when a producer sent nanoseconds
		line.Time = r.Time.UnixMilli()
	} else if !r.Time.IsZero() {
		line.Time = timeText(r.Time)
	}
	for _, h := range r.Headers {
		line.Headers = append(line.Headers, newJSONPair(append([]byte{}, h.Key...), h.Value))
	}
	return line
}

// inputPair and inputRecord are the same lines as they are read, where absent and null differ.
type inputPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

type inputRecord struct {
	inputPair
	Headers   []inputPair     `json:"headers"`
	Time      json.RawMessage `json:"time"`
	Partition *int32          `json:"partition"`
	Topic     any             `json:"topic"`
	Offset    any             `json:"offset"`
}

const jsonLineExample = `{"key":"k","value":"v","headers":[{"key":"h","value":"x"}]}`

// parseJSONRecord returns a record without a topic, and the partition that the line names, if any.
func parseJSONRecord(line []byte) (r ottla.Record, partition *int32, err error) {
	if !utf8.Valid(line) { // the decoder would put U+FFFD in place of the bytes
		return r, nil, errors.New("it is not UTF-8; save the file as UTF-8, and put other bytes in key_base64 or value_base64")
	}
	var in inputRecord
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&in)
	if err == nil {
		if _, end := decoder.Token(); end != io.EOF {
			err = errors.New("more follows the object")
		}
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("it has a JSON %s out of place", wrong.Value)
	}
	if err != nil {
		return r, nil, fmt.Errorf("%w; each line must be one object such as %s (without --json, lines are sent as they are)", err, jsonLineExample)
	}
	r.Key, r.Value, err = in.fields()
	if err != nil {
		return r, nil, err
	}
	for i, h := range in.Headers {
		key, value, err := h.fields()
		if err == nil && key == nil {
			err = errors.New(`it has no "key"`)
		}
		if err != nil {
			return r, nil, fmt.Errorf("header %d: %w", i+1, err)
		}
		r.Headers = append(r.Headers, ottla.Header{Key: string(key), Value: value})
	}
	r.Time, err = parseJSONTime(in.Time)
	return r, in.Partition, err
}

func (p inputPair) fields() (key, value []byte, err error) {
	if p.Value == nil && p.ValueBase64 == nil { // a null value deletes its key, which must not happen by omission
		return nil, nil, errors.New(`it has no "value"; write "value":null if that is meant`)
	}
	key, err = parseJSONField("key", p.Key, p.KeyBase64)
	if err == nil {
		value, err = parseJSONField("value", p.Value, p.ValueBase64)
	}
	return key, value, err
}

// parseJSONField takes an object, an array or a number for its own JSON text.
func parseJSONField(name string, raw json.RawMessage, binary []byte) ([]byte, error) {
	switch {
	case raw != nil && binary != nil:
		return nil, fmt.Errorf(`it has both "%s" and "%[1]s_base64"`, name)
	case raw == nil || string(raw) == "null":
		return binary, nil
	case raw[0] != '"':
		return raw, nil
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		return nil, err
	}
	field, replacement := append([]byte{}, text...), []byte("\ufffd")
	if n := bytes.Count(field, replacement); n > 0 && n > bytes.Count(raw, replacement)+bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`)) {
		return nil, fmt.Errorf(`its %s has half of a surrogate pair, which UTF-8 cannot hold; use "%[1]s_base64"`, name)
	}
	return field, nil
}

// parseJSONTime needs a zone, as a file may come from anywhere.
func parseJSONTime(raw json.RawMessage) (time.Time, error) {
	var millis int64
	var text string
	switch {
	case raw == nil || string(raw) == "null":
		return time.Time{}, nil
	case json.Unmarshal(raw, &millis) == nil:
		return time.UnixMilli(millis), nil
	case json.Unmarshal(raw, &text) == nil:
		if t, zoned, _ := parseTime(text); zoned {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf(`its time is %.50s; write one with a zone, such as "2026-03-01T09:30:00Z", or milliseconds since 1970`, raw)
}
