package format

import (
	"errors"
	"io"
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
			for lines := NewLineReader(iotest.OneByteReader(strings.NewReader(tc.input)), 20); ; {
				line, err := lines.Next()
				if err == io.EOF {
					break
				} else if errors.As(err, new(LineTooLongError)) {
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
		lines := NewLineReader(io.MultiReader(strings.NewReader(before), iotest.ErrReader(broken)), 20)
		if line, err := lines.Next(); err != broken {
			t.Errorf("after %q: got %q, %v; want the reader's error", before, line, err)
		}
	}
}
