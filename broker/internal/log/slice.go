package log

import (
	"fmt"
	"io"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// Slice is a run of whole batches in a segment's file. It stays readable until
// Release, even if the segment or its topic is deleted meanwhile.
type Slice struct {
	owner            *segmentFile
	file             vfs.File
	position, length int64
	first, next      int64 // The slice covers these offsets.
	// mayStartEmpty says that the first batch may have no record from first on.
	mayStartEmpty bool
}

// Len returns the number of bytes.
func (s Slice) Len() int { return int(s.length) }

// NextOffset returns the offset at which to go on reading.
func (s Slice) NextOffset() int64 { return s.next }

// Release ends the use of the slice. Call it once; on an empty slice it does nothing.
func (s Slice) Release() {
	if s.owner != nil {
		s.owner.release()
	}
}

// AppendTo appends the slice's bytes to dst.
func (s Slice) AppendTo(dst []byte) ([]byte, error) {
	if s.length == 0 {
		return dst, nil
	}
	grown := slices.Grow(dst, s.Len())[:len(dst)+s.Len()]
	if err := s.readAt(grown[len(dst):], 0); err != nil {
		return dst, err
	}
	return grown, nil
}

func (s Slice) readAt(p []byte, at int64) error {
	n, err := s.file.ReadAt(p, s.position+at)
	switch {
	case n == len(p):
		return nil
	case err == io.EOF:
		err = &DamageError{File: s.owner.name(), Position: s.position, Reason: fmt.Sprintf("the file has lost its bytes from position %d on", s.position+at+int64(n))}
	case breaksDisk(err):
		s.owner.env.OnFailure(err)
	}
	return StorageError(err)
}

// WriteTo writes the slice's bytes to w. If w is a socket and the system allows
// it, they go there without passing through the process.
func (s Slice) WriteTo(w io.Writer) (written int64, err error) {
	if s.length == 0 {
		return 0, nil
	}
	if written, err = sendfile(w, s.file, s.position, s.length); err != nil || written == s.length {
		return written, err
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(min(s.length, scanChunk)))
	for written < s.length {
		chunk := (*buffer)[:min(s.length-written, scanChunk)]
		if err := s.readAt(chunk, written); err != nil {
			return written, err
		}
		n, err := w.Write(chunk)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}
