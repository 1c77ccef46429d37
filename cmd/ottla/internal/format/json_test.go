package format

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func checkJSONRoundTrip(t *testing.T, want ottla.Record) {
	t.Helper()
	text := string(new(JSONEncoder).Append(nil, &want, -1, 0))
	if output.Printable(text) != text {
		t.Errorf("%q is not safe on a terminal", text)
	}
	got, _, err := ParseJSONRecord([]byte(text))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%s: %v (-want +got)\n%s", text, err, diff)
	}
}

func FuzzJSONLinesKeepEveryByte(f *testing.F) {
	f.Add([]byte(nil), []byte{}, "", int64(0), false)
	f.Add([]byte("\xff\x00"), []byte("\ufffd \\ufffd \u202e\x7f\u0085\n"), "\x80", int64(1<<62), true)
	f.Fuzz(func(t *testing.T, key, value []byte, header string, millis int64, null bool) {
		r := ottla.Record{Key: key, Value: value, Time: time.UnixMilli(millis), Headers: []ottla.Header{{Key: header, Value: value}, {Key: header}}}
		if null {
			r.Key, r.Value = nil, nil
		}
		checkJSONRoundTrip(t, r)
	})
}

func FuzzJSONInput(f *testing.F) {
	f.Add([]byte(`{"key":1,"value":{"a":[]},"headers":[{"key_base64":"/w==","value":null}],"time":"2026-03-01T09:30:00Z"}`))
	f.Add([]byte(`{"topic":"t","offset":0,"ts":1,"payload":"` + "\xff" + `","headers":["h",null]}`))
	f.Add([]byte(`{"value":"","headers":{"h":"x"}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if r, _, err := ParseJSONRecord(line); err == nil {
			r.Time = time.UnixMilli(r.Time.UnixMilli())
			checkJSONRoundTrip(t, r)
		}
	})
}

func TestOtherToolsJSONLinesAreRead(t *testing.T) {
	headers := []ottla.Header{{Key: "z", Value: []byte("1")}, {Key: "a"}, {Key: "z", Value: []byte{}}}
	const kcat = `{"topic":"t","partition":0,"offset":0,"broker":1,`
	for line, want := range map[string]ottla.Record{
		`{"value":null,"headers":{ "z":1, "\u0061" : null,"z":""}}`:                                     {Headers: headers},
		`{"value":null,"headers":{},"timestamp":5}`:                                                     {Time: time.UnixMilli(5)},
		`{"value":null,"partition":"n/a","time":5.0}`:                                                   {Time: time.UnixMilli(5)},
		`{"value":null,"headers":null}`:                                                                 {},
		`{"value":null,"headers":[ ]}`:                                                                  {},
		kcat + `"tstype":"create","ts":5,"headers":["z","1","a",null,"z",""],"key":"k","payload":null}`: {Key: []byte("k"), Headers: headers, Time: time.UnixMilli(5)},
		kcat + `"tstype":"unknown","ts":-1,"key":null,"payload":"` + "\xff\\u0000é\xc3" + `"}`:          {Value: []byte("\xff\x00é\xc3")},
	} {
		got, _, err := ParseJSONRecord([]byte(line))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", line, err, diff)
		}
	}
}

func TestJSONLinesThatWouldBeMisreadAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		`{"value":"a"} {"value":"b"}`:   "more follows",
		`{"value":"a"},`:                "more follows",
		`[{"value":"a"}]`:               "JSON array out of place",
		`{"value":"a","headers":"h=x"}`: "JSON string out of place",
		`{"value_base64":1}`:            `its "value_base64" is a JSON number`,
		`{`:                             "jq -c",
		`{"value":"a","headers":["h"]}`: "no value",
		`{"value":"a","headers":[{"key":"h","valeu":"x"}]}`: "valeu",
		`{"value":"a","payload":"b"}`:                       "both",
		`{"value":"a","time":1,"ts":2}`:                     "more than one",
		`{"value":"a","headers":[{"value":"x"}]}`:           `header 1: it has no "key"`,
		`{"value":"a","value_base64":"YQ=="}`:               "both",
		`{"value_base64":"not base64"}`:                     "base64",
		`{"value":"\ud83d"}`:                                "surrogate",
		"{\"value\":\"caf\xe9\"}":                           "not UTF-8",
		`{"value":"a","time":"2026-03-01T09:30"}`:           "with a zone",
		`{"value":"a","time":1772357400.5}`:                 "milliseconds",
		`null`:                                              `no "value"`,
	} {
		if _, _, err := ParseJSONRecord([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
