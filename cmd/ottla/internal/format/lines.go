// Package format reads and writes records as text: lines, and lines of JSON.
package format

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// LineReader splits input at LF or CRLF, in bounded memory.
type LineReader struct {
	in    *bufio.Reader
	limit int
	long  []byte // It holds a line that does not fit the reader's buffer.
	ended bool
}

// LineTooLongError reports a line that was skipped. Reading may go on.
type LineTooLongError struct{ Limit int }

func (e LineTooLongError) Error() string {
	return fmt.Sprintf("it is longer than the limit of %d bytes", e.Limit)
}

// NewLineReader returns a reader of lines of up to limit bytes. It drops a leading byte order mark.
func NewLineReader(r io.Reader, limit int) *LineReader {
	return &LineReader{in: bufio.NewReaderSize(WithoutBOM(r), min(limit, 64<<10)), limit: limit}
}

// Next returns a line that is valid until the next call, or io.EOF.
func (r *LineReader) Next() ([]byte, error) {
	if r.ended { // A terminal would wait for more after its end-of-file key.
		return nil, io.EOF
	}
	line, err := r.in.ReadSlice('\n')
	if err == bufio.ErrBufferFull {
		line, err = r.finishLong(line)
	}
	r.ended = err == io.EOF
	if err != nil && (!r.ended || len(line) == 0) {
		return nil, err
	}
	if text, whole := bytes.CutSuffix(line, []byte("\n")); whole {
		line = bytes.TrimSuffix(text, []byte("\r"))
	}
	if len(line) > r.limit {
		return nil, LineTooLongError{r.limit}
	}
	return line, nil
}

// finishLong reads to the end of a line, and keeps only enough of it to tell that it is too long.
func (r *LineReader) finishLong(part []byte) (line []byte, err error) {
	r.long = append(r.long[:0], part...)
	err = bufio.ErrBufferFull
	for err == bufio.ErrBufferFull {
		part, err = r.in.ReadSlice('\n')
		if len(r.long) <= r.limit+len("\r") {
			r.long = append(r.long, part...)
		}
	}
	return r.long, err
}

// WithoutBOM drops a leading byte order mark, and turns what follows a UTF-16
// one into UTF-8. Any other input passes through byte for byte.
func WithoutBOM(r io.Reader) io.Reader {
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
