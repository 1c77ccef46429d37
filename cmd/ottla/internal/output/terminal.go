// Package output prints results for people and for programs: tables, JSON, a
// line of progress, and text that cannot steer a terminal.
package output

import (
	"bytes"
	"fmt"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// AppendPrintable appends text with everything escaped that a terminal would
// obey rather than show: control characters but tab, the marks that reorder
// text, and bytes that are not UTF-8.
func AppendPrintable(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\r':
			dst = append(dst, `\r`...)
		case size == 1 && r != '\t' && (r == utf8.RuneError || unicode.IsControl(r)):
			dst = fmt.Appendf(dst, `\x%02x`, text[0])
		case size > 1 && steersTerminal(r):
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

func steersTerminal(r rune) bool {
	if r > 0x9f && r < 0x61c || r > 0x2069 { // Most text is spared the search of four tables.
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable is AppendPrintable for a string.
func Printable(text string) string { return string(AppendPrintable(nil, []byte(text))) }

// AppendPrintableLines is AppendPrintable for text whose lines are meant.
func AppendPrintableLines(dst, text []byte) []byte {
	for line := range bytes.Lines(text) {
		line, ended := bytes.CutSuffix(line, []byte("\n"))
		dst = AppendPrintable(dst, line)
		if ended {
			dst = append(dst, '\n')
		}
	}
	return dst
}

// IsTerminal reports whether a reader or a writer is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// IsRegularFile reports whether a reader or a writer is a file, and not a pipe or a device.
func IsRegularFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
