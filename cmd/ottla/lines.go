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
	ended bool
}

// lineTooLongError reports a line that was skipped. Reading may go on.
type lineTooLongError struct{ limit int }

func (e lineTooLongError) Error() string {
	return fmt.Sprintf("it is longer than the limit of %d bytes", e.limit)
}

func newLineReader(r io.Reader, limit int) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(withoutBOM(r), limit+len("\r\n")), limit: limit}
}

// next returns a line that is valid until the next call, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	if r.ended { // a terminal would wait for more after its end-of-file key
		return nil, io.EOF
	}
	line, err := r.in.ReadSlice('\n')
	overflowed := err == bufio.ErrBufferFull
	for err == bufio.ErrBufferFull {
		_, err = r.in.ReadSlice('\n')
	}
	r.ended = err == io.EOF
	if err != nil && (!r.ended || len(line) == 0) {
		return nil, err
	}
	if !overflowed && !r.ended {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	}
	if len(line) > r.limit {
		return nil, lineTooLongError{r.limit}
	}
	return line, nil
}
