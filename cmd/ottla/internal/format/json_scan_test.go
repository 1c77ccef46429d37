package format

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

func FuzzUsualLinesAreReadAsTheDecoderReadsThem(f *testing.F) {
	for _, line := range []string{
		``, ` { } `, `[]`, `{"":1}`, `{"Key":1}`, `{"key":1}{}`, `{"key_base64":"*"}`, `{"key":1,"key":null,"value_base64":"/w=="}`,
		` { "key" : "a\\" , "value" : {"}":[",",{"\"":":"}]} , "headers":[], "time":1e3, "partition":"1" }`,
		`{"topic":"t","offset":0,"tstype":"create","ts":1,"broker":1,"payload":"\u00e9","timestamp":null}`,
	} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var got, want inputRecord
		if usual := got.readUsualLine(line); !usual {
			return
		}
		err := decodeStrictly(line, &want)
		want.TSType, want.Broker = nil, nil
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(inputRecord{})); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", line, err, diff)
		}
	})
}

func FuzzStringsAreUnquotedAsTheDecoderDoes(f *testing.F) {
	for _, text := range []string{``, `é`, `a\"\\\/\b\f\n\r\tz`, `\u0000\uFFFD\ud83d\ude00`, `\ud83d`, `\ude00\ud83d`, `\ud83d\n`, `\ud83d\u0041`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted := []byte(`"` + text + `"`)
		var want string
		if err := json.Unmarshal(quoted, &want); err != nil || !utf8.Valid(quoted) {
			return
		}
		got, ok := unquote(quoted)
		if ok && (got == nil || string(got) != want) || !ok && !strings.ContainsRune(want, utf8.RuneError) {
			t.Errorf("%s gave %q and %v, want %q", quoted, got, ok, want)
		}
	})
}
