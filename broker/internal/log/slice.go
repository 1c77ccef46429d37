package log

import (
	"fmt"
	"io"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// Slice is a run of whole batches in a segment's file. It stays readable until
// Release, even if the segment or its topic is deleted meanwhile. It needs the
// file to be open only while it is being read.
type Slice struct {
	file             *segmentFile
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
	if s.file != nil {
		s.file.unpin()
	}
}

// AppendTo appends the slice's bytes to dst.
func (s Slice) AppendTo(dst []byte) ([]byte, error) {
	if s.length == 0 {
		return dst, nil
	}
	file, err := s.file.acquire()
	if err != nil {
		return dst, s.file.dir.env.storageError(err)
	}
	defer s.file.release()
	grown := slices.Grow(dst, s.Len())[:len(dst)+s.Len()]
	if err := s.readAt(file, grown[len(dst):], 0); err != nil {
		return dst, err
	}
	return grown, nil
}

func (s Slice) readAt(file vfs.File, p []byte, at int64) error {
	n, err := file.ReadAt(p, s.position+at)
	if n == len(p) {
		return nil
	}
	if err == io.EOF {
		err = &DamageError{File: s.file.path(), Position: s.position, Reason: fmt.Sprintf("the file has lost its bytes from position %d on", s.position+at+int64(n))}
	}
	return s.file.dir.env.storageError(err)
}

// WriteTo writes the slice's bytes to w. If w is a socket and the system allows
// it, they go there without passing through the process.
func (s Slice) WriteTo(w io.Writer) (written int64, err error) {
	if s.length == 0 {
		return 0, nil
	}
	file, err := s.file.acquire()
	if err != nil {
		return 0, s.file.dir.env.storageError(err)
	}
	defer s.file.release()
	written, err = sendfile(w, file, s.position, s.length)
	if err != nil || written == s.length {
		return written, err
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(min(s.length, scanChunk)))
	for written < s.length {
		chunk := (*buffer)[:min(s.length-written, scanChunk)]
		if err := s.readAt(file, chunk, written); err != nil {
			return written, err
		}
		n, err := w.Write(chunk)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
