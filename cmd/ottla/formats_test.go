package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func checkJSONRoundTrip(t *testing.T, want ottla.Record) {
	t.Helper()
	var line bytes.Buffer
	if err := writeJSON(&line, newJSONRecord(want, nil, 0)); err != nil {
		t.Fatal(err)
	}
	text := strings.TrimSuffix(line.String(), "\n")
	if printable(text) != text {
		t.Errorf("%q is not safe on a terminal", text)
	}
	got, _, err := parseJSONRecord([]byte(text))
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
		if r, _, err := parseJSONRecord(line); err == nil {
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
		got, _, err := parseJSONRecord([]byte(line))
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
		if _, _, err := parseJSONRecord([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestPositionsAreReadAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	at := func(t time.Time) position { return position{kind: atTime, time: t} }
	for text, want := range map[string]position{
		"Start": {}, "latest": {kind: beforeEnd}, "-10": {kind: beforeEnd, offset: 10}, " 42 ": {kind: atOffset, offset: 42},
		"90m": at(now.Add(-90 * time.Minute)), "-2h": at(now.Add(-2 * time.Hour)), "7d": at(now.AddDate(0, 0, -7)),
		"2026-03-10T13:00:00.000+01:00": at(now), "2026-03-10 12:00z": at(now),
		"2026-03-10 12:00": at(time.Date(2026, 3, 10, 12, 0, 0, 0, time.Local)), "2026-03-10": at(time.Date(2026, 3, 10, 0, 0, 0, 0, time.Local)),
	} {
		if got, err := parsePosition(text, now); err != nil || got.kind != want.kind || got.offset != want.offset || !got.time.Equal(want.time) {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-", "d", "+5", "+1h", "--1h", "--0", "1,000", "1.5", "01/02/2026", "12:00", "9223372036854775808"} {
		if got, err := parsePosition(text, now); err == nil {
			t.Errorf("%q is read as %+v", text, got)
		}
	}
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"end", "-3", "65535d", "1h30m", "2026-03-10 12:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePosition(text, time.Now()); err == nil && p.offset < 0 {
			t.Errorf("%q gives offset %d", text, p.offset)
		}
	})
}

func sampleBatch(attributes wire.Attributes, key string) []byte {
	batch := wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, []byte(key), []byte("value"), nil)
	wire.Batch(batch).Seal(wire.BatchHeader{Attributes: attributes, Count: 1})
	return batch
}

func TestADumpGoesOnPastADamagedBatch(t *testing.T) {
	damaged := sampleBatch(0, "key")
	damaged[len(damaged)-2]++
	var out bytes.Buffer
	d := dumper{records: true, out: bufio.NewWriter(&out)}
	err := d.dump(t.Context(), "", io.MultiReader(bytes.NewReader(damaged), bytes.NewReader(sampleBatch(wire.Control, "\x00\x00\x00\x01"))))
	d.out.Flush()
	if !errors.Is(err, protocol.ErrCorruptMessage) || !regexp.MustCompile(`^0 .* DAMAGED: .*CRC.*\n76 .* commit\n$`).Match(out.Bytes()) {
		t.Errorf("%v, after:\n%s", err, &out)
	}
}

func FuzzDump(f *testing.F) {
	f.Add(sampleBatch(0, "\x1b"), false)
	f.Add(sampleBatch(wire.Control, "\x00\x00\x00\x00"), true)
	f.Fuzz(func(t *testing.T, segment []byte, reseal bool) {
		if segment = bytes.Clone(segment); reseal && len(segment) >= wire.BatchHeaderSize { // or the CRC would stop nearly all
			wire.Batch(segment).Seal(wire.Batch(segment).Header())
		}
		var out bytes.Buffer
		d := dumper{records: true, out: bufio.NewWriter(&out)}
		_ = d.dump(t.Context(), "", bytes.NewReader(segment))
		if d.out.Flush(); !bytes.Equal(appendPrintableLines(nil, out.Bytes()), out.Bytes()) {
			t.Errorf("%q is not safe on a terminal", &out)
		}
	})
}

func TestProgressShowsOnlyForLongWorkAndLeavesNoTrace(t *testing.T) {
	for took, want := range map[time.Duration]string{
		100 * time.Millisecond:  "",
		1200 * time.Millisecond: "500ms\r1s   \r     \r",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			done := make(chan struct{})
			time.AfterFunc(took, func() { close(done) })
			if drawProgress(&out, done, time.Duration.String); out.String() != want {
				t.Errorf("after %v: got %q, want %q", took, &out, want)
			}
		})
	}
}

func TestEveryCommandHasExamplesWhoseFlagsExist(t *testing.T) {
	invocation := regexp.MustCompile(`ottla ([^|<&\n']*)`)
	for pending := []*cobra.Command{rootCommand()}; len(pending) > 0; pending = pending[1:] {
		cmd := pending[0]
		if pending = append(pending, cmd.Commands()...); cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, match := range invocation.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "'", "x '"), -1) {
			found, args, err := rootCommand().Find(strings.Fields(match[1]))
			if err == nil {
				err = errors.Join(found.ParseFlags(args), found.ValidateArgs(found.Flags().Args()), found.ValidateRequiredFlags(), found.ValidateFlagGroups())
			}
			if err != nil {
				t.Errorf("ottla %s: %v", match[1], err)
			}
		}
	}
}
