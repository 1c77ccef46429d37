package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

func TestLinesAreReadAsEditorsSaveThem(t *testing.T) {
	const tooLong = "(too long)"
	for name, tc := range map[string]struct {
		input string
		want  []string
	}{
		"nothing":                {"", nil},
		"LF":                     {"a\nb\n", []string{"a", "b"}},
		"CRLF":                   {"a\r\nb\r\n", []string{"a", "b"}},
		"no final newline":       {"a\nb", []string{"a", "b"}},
		"empty lines":            {"\n\r\na\n", []string{"", "", "a"}},
		"CR and spaces inside":   {" a\rb \n", []string{" a\rb "}},
		"UTF-8 mark":             {"\xef\xbb\xbfa\n\xef\xbb\xbfb", []string{"a", "\xef\xbb\xbfb"}},
		"only a mark":            {"\xef\xbb\xbf", nil},
		"UTF-16 little-endian":   {"\xff\xfe\xe9\x00\r\x00\n\x00b\x00", []string{"é", "b"}},
		"UTF-16 big-endian":      {"\xfe\xff\x00\xe9\x00\n", []string{"é"}},
		"bytes that aren't text": {"\xff\x00\x80\n", []string{"\xff\x00\x80"}},
		"at the limit":           {strings.Repeat("x", 20) + "\r\n", []string{strings.Repeat("x", 20)}},
		"just over the limit":    {strings.Repeat("x", 21) + "\nb", []string{tooLong, "b"}},
		"far over the limit":     {strings.Repeat("x", 99) + "\nb\n" + strings.Repeat("x", 44), []string{tooLong, "b", tooLong}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for lines := newLineReader(iotest.OneByteReader(strings.NewReader(tc.input)), 20); ; {
				line, err := lines.next()
				if err == io.EOF {
					break
				} else if errors.As(err, new(lineTooLongError)) {
					line = []byte(tooLong)
				} else if err != nil {
					t.Fatal(err)
				}
				got = append(got, string(line))
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("lines (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAReadErrorIsNotTheEndOfTheInput(t *testing.T) {
	broken := errors.New("broken")
	for _, before := range []string{"", "half a line"} {
		lines := newLineReader(io.MultiReader(strings.NewReader(before), iotest.ErrReader(broken)), 20)
		if line, err := lines.next(); err != broken {
			t.Errorf("after %q: got %q, %v; want the reader's error", before, line, err)
		}
	}
}

func TestTerminalsGetOnlyPrintableText(t *testing.T) {
	for text, want := range map[string]string{
		`plain é 日本 👩‍💻 \ � {"a":"\n"}` + "\t": `plain é 日本 👩‍💻 \ � {"a":"\n"}` + "\t",
		"\x1b[2J\a\x00\x7f":  `\x1b[2J\x07\x00\x7f`,
		"a\r\nb":             `a\r\nb`,
		"\u009b\u202e\u2028": `\u009b\u202e\u2028`,
		"\xff\xc3":           `\xff\xc3`,
	} {
		if got := string(appendPrintable(nil, []byte(text))); got != want {
			t.Errorf("%q is shown as %q, want %q", text, got, want)
		}
	}
}

func TestSettingsFilesAreReadAsEditorsSaveThem(t *testing.T) {
	want := map[string]string{"a.b": "é,${x}", "c": "2"}
	utf16 := "\xff\xfe"
	for _, r := range "a.b=é,${x}\r\nc=2\r\n" {
		utf16 += string([]byte{byte(r), 0})
	}
	for name, text := range map[string]string{
		"plain":               "# comment\na.b=é,${x}\n\nc=2\n",
		"mark and CRLF":       "\xef\xbb\xbfa.b=é,${x}\r\nc=2",
		"CR":                  "a.b=é,${x}\rc=2\r",
		"UTF-16":              utf16,
		"Latin-1":             "a.b=\xe9,${x}\nc=2\n",
		"escape":              "a.b=\\u00e9,${x}\nc=2\n",
		"spaces and colon":    "  a.b = é,${x} \t\n! comment\nc: 2\u00a0\n",
		"continued":           "a.b=é,\\\r\n   ${x}\r\nc=2\r\n",
		"the last value wins": "c=1\na.b=é,${x}\nc=2\n",
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "server.properties")
			if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
			got, err := loadSettings(file, nil)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("settings (-want +got):\n%s", diff)
			}
		})
	}
}
