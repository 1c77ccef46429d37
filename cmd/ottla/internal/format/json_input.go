package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ottla/ottla"
)

// inputPair is a key and a value as they are read. They stay raw, because absent and null differ.
type inputPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

// inputRecord is a line as it is read.
type inputRecord struct {
	inputPair
	Headers   json.RawMessage `json:"headers"`
	Time      json.RawMessage `json:"time"`
	Timestamp json.RawMessage `json:"timestamp"`
	Partition json.RawMessage `json:"partition"`
	Topic     json.RawMessage `json:"topic"`
	Offset    json.RawMessage `json:"offset"`

	// These mark a key and a value that were decoded with a schema.
	KeySchema   json.RawMessage `json:"key_schema"`
	ValueSchema json.RawMessage `json:"value_schema"`

	// These are the fields that kcat -J writes besides.
	Payload json.RawMessage `json:"payload"`
	TS      json.RawMessage `json:"ts"`
	TSType  json.RawMessage `json:"tstype"`
	Broker  json.RawMessage `json:"broker"`
}

// fromKcat reports whether the line has the fields that kcat always writes.
func (in *inputRecord) fromKcat() bool {
	return in.Payload != nil && isGiven(in.Topic) && isGiven(in.Offset)
}

func isGiven(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }

const jsonLineExample = `{"key":"k","value":"v","headers":[{"key":"h","value":"x"}]}`

// ParseJSONRecord returns a record without a topic, which may point into the line, and the partition that the line names, if any.
func ParseJSONRecord(line []byte) (r ottla.Record, partition *int32, err error) {
	return Typed{}.ParseJSONRecord(line)
}

// Typed says which parts of a record are to be written in a schema.
type Typed struct{ Key, Value bool }

// ParseJSONRecord is the function of that name, but leaves the typed parts as JSON, so that a string keeps its quotes.
func (t Typed) ParseJSONRecord(line []byte) (r ottla.Record, partition *int32, err error) {
	var in inputRecord
	if usual := in.readUsualLine(line); !usual {
		in = inputRecord{}
		err = decodeStrictly(line, &in)
	}
	switch {
	case !utf8.Valid(line) && !in.fromKcat(): // Only kcat writes other bytes as they are.
		return r, nil, errors.New("it is not UTF-8; save the file as UTF-8, and put other bytes in key_base64 or value_base64")
	case err != nil:
		return r, nil, fmt.Errorf("%w; each line must be one object such as %s (without --json, lines are sent as they are)", err, jsonLineExample)
	}
	if err := in.resolveAliases(); err != nil {
		return r, nil, err
	}
	r.Key, r.Value, err = in.fields()
	if err != nil {
		return r, nil, err
	}
	if err := t.keepJSON(&in, &r); err != nil {
		return r, nil, err
	}
	r.Headers, err = parseJSONHeaders(in.Headers)
	if err != nil {
		return r, nil, err
	}
	r.Time, err = parseJSONTime(in.Time)
	if n, ok := wholeNumber(bytes.Trim(in.Partition, `"`)); ok && n == int64(int32(n)) {
		partition = new(int32(n))
	}
	return r, partition, err
}

func (t Typed) keepJSON(in *inputRecord, r *ottla.Record) error {
	switch {
	case in.ValueSchema != nil && !t.Value:
		return errors.New("its value was decoded with a schema; give --registry to encode it again")
	case in.KeySchema != nil && !t.Key:
		return errors.New("its key was decoded with a schema; give --registry, and register TOPIC-key or give --key-subject")
	case in.KeyBase64 != nil && t.Key || in.ValueBase64 != nil && t.Value:
		return errors.New("it has base64 where a schema needs JSON; to copy bytes as they are, leave out --registry")
	}
	if t.Key && r.Key != nil {
		r.Key = in.Key
	}
	if t.Value && r.Value != nil {
		r.Value = in.Value
	}
	return nil
}

// decodeStrictly refuses unknown fields, and anything after the value.
func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	switch wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it ends inside a JSON value (jq -c puts each object on one line, and jq -c '.[]' each item of an array)")
	case mistyped && wrong.Field != "":
		return fmt.Errorf("its %q is a JSON %s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], wrong.Value)
	case mistyped:
		return fmt.Errorf("it has a JSON %s out of place", wrong.Value)
	case err != nil:
		return err
	}
	if _, end := decoder.Token(); end != io.EOF {
		return errors.New("more follows the object")
	}
	return nil
}

// resolveAliases moves what other tools call the value and the time to Value and Time.
func (in *inputRecord) resolveAliases() error {
	switch {
	case in.Payload == nil:
	case in.Value != nil || in.ValueBase64 != nil:
		return errors.New(`it has both "payload" and a value`)
	default:
		in.Value = in.Payload
	}
	if string(in.TS) == "-1" { // That is kcat's word for a record without a time.
		in.TS = nil
	}
	for _, alias := range []json.RawMessage{in.Timestamp, in.TS} {
		switch {
		case alias == nil:
		case in.Time != nil:
			return errors.New(`it has more than one of "time", "timestamp" and "ts"`)
		default:
			in.Time = alias
		}
	}
	return nil
}

// parseJSONHeaders reads a list of pairs, an object, or kcat's list of names and values in turn.
func parseJSONHeaders(raw json.RawMessage) ([]ottla.Header, error) {
	pairs, err := headerPairs(raw)
	if err != nil {
		return nil, fmt.Errorf(`its headers: %w; write them as {"h":"x"} or [{"key":"h","value":"x"}]`, err)
	}
	var headers []ottla.Header
	for i, pair := range pairs {
		key, value, err := pair.fields()
		if err == nil && key == nil {
			err = errors.New(`it has no "key"`)
		}
		if err != nil {
			return nil, fmt.Errorf("header %d: %w", i+1, err)
		}
		headers = append(headers, ottla.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

func headerPairs(raw json.RawMessage) (pairs []inputPair, err error) {
	var flat []json.RawMessage
	switch {
	case raw == nil:
		return nil, nil
	case raw[0] == '{':
		flat, err = flattenObject(raw)
	case raw[0] == '[' && bytes.TrimSpace(raw[1:])[0] == '"':
		err = json.Unmarshal(raw, &flat)
	default:
		err = decodeStrictly(raw, &pairs)
		return pairs, err
	}
	if err == nil && len(flat)%2 != 0 {
		err = errors.New("the last name has no value")
	}
	for i := 0; err == nil && i < len(flat); i += 2 {
		pairs = append(pairs, inputPair{Key: flat[i], Value: flat[i+1]})
	}
	return pairs, err
}

// flattenObject returns an object's names and values in turn. A map would lose their order, and names that repeat.
func flattenObject(object json.RawMessage) (flat []json.RawMessage, err error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		start := decoder.InputOffset()
		if _, err := decoder.Token(); err != nil {
			return nil, err
		}
		name := bytes.TrimLeft(object[start:decoder.InputOffset()], ", \t\r\n")
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		flat = append(flat, name, value)
	}
	return flat, nil
}

func (p inputPair) fields() (key, value []byte, err error) {
	if p.Value == nil && p.ValueBase64 == nil { // A null value deletes its key, which must not happen by omission.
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
	case !isGiven(raw):
		return binary, nil
	case raw[0] != '"':
		return raw, nil
	}
	field, ok := unquote(raw)
	if !ok {
		return nil, fmt.Errorf(`its %s has half of a surrogate pair, which UTF-8 cannot hold; use "%[1]s_base64"`, name)
	}
	return field, nil
}

// wholeNumber also takes 5.0 and 5e3, as tools that have only floating point write them.
func wholeNumber(text []byte) (int64, bool) {
	if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(string(text), 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

// parseJSONTime needs a zone, as a file may come from anywhere.
func parseJSONTime(raw json.RawMessage) (time.Time, error) {
	switch {
	case !isGiven(raw):
		return time.Time{}, nil
	case raw[0] == '"':
		text, _ := unquote(raw) // What cannot be decoded is no time either.
		if t, zoned, _ := ParseTime(string(text)); zoned {
			return t, nil
		}
	default:
		if millis, ok := wholeNumber(raw); ok {
			return time.UnixMilli(millis), nil
		}
	}
	return time.Time{}, fmt.Errorf(`its time is %.50s; write one with a zone, such as "2026-03-01T09:30:00Z", or milliseconds since 1970`, raw)
}
