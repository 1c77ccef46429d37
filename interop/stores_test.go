package interop_test

import (
	"os"
	"sync"
	"testing"

	"github.com/ottla/ottla/interop/kafkatest"
)

// sharedStores are made once, since that starts ten JVMs.
type sharedStores struct {
	once sync.Once
	dir  string
	err  error
}

var keytoolStores sharedStores

// copy returns a directory of the test's own with what kafkatest.MakeStores writes.
func (s *sharedStores) copy(t *testing.T) string {
	t.Helper()
	s.once.Do(func() {
		if s.dir, s.err = os.MkdirTemp("", "ottla-stores"); s.err == nil {
			s.err = kafkatest.MakeStores(testContext(t), s.dir)
		}
	})
	if s.err != nil {
		t.Fatalf("making key stores: %v", s.err)
	}
	own := t.TempDir()
	if err := os.CopyFS(own, os.DirFS(s.dir)); err != nil {
		t.Fatal(err)
	}
	return own
}

func (s *sharedStores) close() {
	_ = os.RemoveAll(s.dir) // "" if they were never made, which is no error
}
