//go:build unix

package store_test

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
)

func TestOnlyItsOwnerMayReadTheStore(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	eachFile := func(visit func(path string, mode fs.FileMode) error) {
		t.Helper()
		must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			must(err)
			return visit(path, info.Mode().Perm())
		}))
	}
	use := func(when string, writes int) {
		t.Helper()
		s, err := store.OpenEmbedded(vfs.NoSync(vfs.OS()), dir, slog.New(slog.DiscardHandler))
		must(err)
		session, err := s.Connect(t.Context())
		must(err)
		for range writes {
			must(bump(t, session, bumps(t, session)+1))
		}
		must(s.Close())
		eachFile(func(path string, mode fs.FileMode) error {
			if mode&0o077 != 0 {
				return errors.New(when + ", " + path + " has the mode " + mode.String())
			}
			return nil
		})
	}
	use("when it is new", 0)
	use("once it has been rewritten", 20)
	eachFile(func(path string, mode fs.FileMode) error { return os.Chmod(path, mode|0o044) })
	use("though others could read it before the start", 0)
}
