package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// withoutBOM drops a leading byte order mark, and turns what follows a UTF-16
// one into UTF-8. Any other input passes through byte for byte.
func withoutBOM(r io.Reader) io.Reader {
	var first [1]byte
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return failedReader{err}
	}
	r = io.MultiReader(bytes.NewReader(first[:]), r)
	// The decoder waits for three bytes, which would hold back a short first
	// line typed at a terminal, so it only sees input that may need it.
	if first[0] != 0xEF && first[0] != 0xFE && first[0] != 0xFF {
		return r
	}
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// appendPrintable appends text with everything escaped that a terminal would
// obey rather than show: control characters but tab, the marks that reorder
// text, and bytes that are not UTF-8.
func appendPrintable(dst, text []byte) []byte {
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
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

func printable(text string) string { return string(appendPrintable(nil, []byte(text))) }

// appendPrintableLines is appendPrintable for text whose lines are meant.
func appendPrintableLines(dst, text []byte) []byte {
	for line := range bytes.Lines(text) {
		line, ended := bytes.CutSuffix(line, []byte("\n"))
		dst = appendPrintable(dst, line)
		if ended {
			dst = append(dst, '\n')
		}
	}
	return dst
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isRegularFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
