package output

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTerminalsGetOnlyPrintableText(t *testing.T) {
	for text, want := range map[string]string{
		`plain é 日本 👩‍💻 \ � {"a":"\n"}` + "\t": `plain é 日本 👩‍💻 \ � {"a":"\n"}` + "\t",
		"\x1b[2J\a\x00\x7f":  `\x1b[2J\x07\x00\x7f`,
		"a\r\nb":             `a\r\nb`,
		"\u009b\u202e\u2028": `\u009b\u202e\u2028`,
		"\xff\xc3":           `\xff\xc3`,
	} {
		if got := string(AppendPrintable(nil, []byte(text))); got != want {
			t.Errorf("%q is shown as %q, want %q", text, got, want)
		}
	}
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
