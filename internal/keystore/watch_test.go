package keystore_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/internal/keystore"
)

func TestWatchReadsAgainOnlyAfterAChange(t *testing.T) { synctest.Test(t, testWatch) }

func testWatch(t *testing.T) {
	file, longAgo := filepath.Join(t.TempDir(), "store"), time.Now().Add(-time.Hour)
	// Each file has the same size and time, as those in a container's image may.
	replace := func(text string) error {
		return errors.Join(os.WriteFile(file+".new", []byte(text), 0o600), os.Chtimes(file+".new", longAgo, longAgo), os.Rename(file+".new", file))
	}
	// A file system with a coarse clock gives two writes the same time.
	lately := time.Now()
	overwrite := func(text string) error {
		return errors.Join(os.WriteFile(file, []byte(text), 0o600), os.Chtimes(file, lately, lately))
	}
	reads, failures := 0, 0
	read := func() (string, error) {
		reads++
		text, err := os.ReadFile(file)
		return string(text), err
	}
	if err := replace("a"); err != nil {
		t.Fatal(err)
	}
	watched, err := keystore.Watch(read, func(error) { failures++ }, file, "")
	if err != nil {
		t.Fatal(err)
	}
	nothing := func() error { return nil }
	for i, step := range []struct {
		change          func() error
		want            string
		reads, failures int
	}{
		{nothing, "a", 1, 0},
		{func() error { return replace("b") }, "b", 2, 0},
		{func() error { return os.Remove(file) }, "b", 3, 1},
		{nothing, "b", 3, 1},
		{func() error { return overwrite("c") }, "c", 4, 1},
		{func() error { return overwrite("d") }, "d", 5, 1},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if got := watched.Get(); got != step.want || reads != step.reads || failures != step.failures {
			t.Errorf("step %d: got %q after %d reads and %d failures", i, got, reads, failures)
		}
	}
}
