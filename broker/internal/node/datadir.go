package node

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	temporaryPrefix = "ottla-"
	// temporaryLock is locked for as long as the broker that made a temporary directory runs.
	temporaryLock = "temporary.lock"
	// temporaryMark is written once that lock is held. Only a directory that has it is ever removed by another broker.
	temporaryMark = "temporary"
)

// dataDir is where a host keeps its store and its nodes' logs.
type dataDir struct {
	disk vfs.FS
	// path is empty if log.dirs stands in for a data directory.
	path string
	// lock is nil unless the directory is temporary.
	lock io.Closer
}

func (d dataDir) isTemporary() bool { return d.lock != nil }

// openDataDir makes a temporary directory if it is given no other place.
func openDataDir(disk vfs.FS, path string, logDirs []string, logger *slog.Logger) (dataDir, error) {
	if path != "" {
		// It may be what a killed broker left, which its user now wants to keep. Any trouble with it shows when it is opened.
		if _, err := disk.Stat(filepath.Join(path, temporaryLock)); err == nil {
			return dataDir{disk: disk, path: path}, keepTemporary(disk, path)
		}
	}
	if path != "" || logDirs != nil {
		return dataDir{disk: disk, path: path}, nil
	}
	removeAbandoned(logger)
	path, lock, err := makeTemporary()
	if err != nil {
		return dataDir{}, fmt.Errorf("make a temporary data directory: %w", err)
	}
	return dataDir{disk: vfs.NoSync(disk), path: path, lock: lock}, nil
}

func makeTemporary() (path string, lock io.Closer, err error) {
	path, err = os.MkdirTemp("", temporaryPrefix)
	if err != nil {
		return "", nil, err
	}
	lock, err = vfs.OS().Lock(filepath.Join(path, temporaryLock))
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(path))
	}
	if err := os.WriteFile(filepath.Join(path, temporaryMark), nil, 0o600); err != nil {
		return "", nil, errors.Join(err, lock.Close(), os.RemoveAll(path))
	}
	return path, lock, nil
}

// keepTemporary makes a temporary directory a lasting one, unless its broker still runs.
func keepTemporary(disk vfs.FS, path string) error {
	lock, err := disk.Lock(filepath.Join(path, temporaryLock))
	if err != nil {
		return fmt.Errorf("the data directory %s is another broker's temporary one; stop that broker or choose another: %w", path, err)
	}
	return errors.Join(vfs.RemoveIfExists(disk, filepath.Join(path, temporaryMark)), disk.SyncDir(path), lock.Close())
}

// removeAbandoned removes the temporary directories of brokers that were killed.
func removeAbandoned(logger *slog.Logger) {
	entries, _ := os.ReadDir(os.TempDir()) // If it cannot be listed, there is nothing to do.
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), temporaryPrefix) {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		if !isAbandoned(path) {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			logger.Warn("could not remove the temporary directory of a broker that was killed", "dir", path, "error", err)
		} else {
			logger.Info("removed the temporary directory of a broker that was killed", "dir", path)
		}
	}
}

func isAbandoned(path string) bool {
	// Another user could plant links in a directory that is open to others, and MkdirTemp makes none such.
	if info, err := os.Lstat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o700 {
		return false
	}
	for _, name := range []string{temporaryMark, temporaryLock} {
		if info, err := os.Lstat(filepath.Join(path, name)); err != nil || !info.Mode().IsRegular() {
			return false
		}
	}
	lock, err := vfs.OS().Lock(filepath.Join(path, temporaryLock))
	return err == nil && lock.Close() == nil
}

func (d dataDir) close() error {
	if !d.isTemporary() {
		return nil
	}
	return errors.Join(d.lock.Close(), os.RemoveAll(d.path))
}
