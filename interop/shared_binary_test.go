package interop_test

import (
	"os"
	"sync"
	"testing"

	"github.com/ottla/ottla/interop/ottlaproc"
)

// ottlaCommand is built once for all tests, since each link takes seconds.
var ottlaCommand sharedBinary

type sharedBinary struct {
	once      sync.Once
	dir, file string
	err       error
}

func (s *sharedBinary) path(t *testing.T) string {
	t.Helper()
	s.once.Do(func() {
		s.dir, s.err = os.MkdirTemp("", "ottla-command")
		if s.err == nil {
			s.file, s.err = ottlaproc.Build(testContext(t), s.dir)
		}
	})
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.file
}

func (s *sharedBinary) close() {
	_ = os.RemoveAll(s.dir) // It is "" if nothing was built, which is no error.
}
