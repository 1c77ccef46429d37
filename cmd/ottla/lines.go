package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
)

// lineReader splits input at LF or CRLF, in bounded memory.
type lineReader struct {
	in    *bufio.Reader
	limit int
	long  []byte // holds a line that is longer than in's buffer
	ended bool
}

// lineTooLongError reports a line that was skipped. Reading may go on.
type lineTooLongError struct{ limit int }

func (e lineTooLongError) Error() string {
	return fmt.Sprintf("it is longer than the limit of %d bytes", e.limit)
}

func newLineReader(r io.Reader, limit int) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(withoutBOM(r), min(limit, 64<<10)), limit: limit}
}

// next returns a line that is valid until the next call, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	if r.ended { // a terminal would wait for more after its end-of-file key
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
		return nil, lineTooLongError{r.limit}
	}
	return line, nil
}

// finishLong reads to the end of a line, and keeps only enough of it to tell that it is too long.
func (r *lineReader) finishLong(part []byte) (line []byte, err error) {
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
