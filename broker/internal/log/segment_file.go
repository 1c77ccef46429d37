package log

import (
	"errors"
	"io"
	"sync"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// segmentFile is a .log file that opens on demand, so that it can be closed when
// idle or when too many are open, and that is not removed while a Slice refers to it.
type segmentFile struct {
	dir *directory

	mu       sync.Mutex
	name     string
	file     vfs.File // The file is nil while it is closed.
	users    int      // Each user needs the file to stay open.
	pins     int      // Each pin needs it only to exist.
	used     bool     // Somebody has used it since the last closeIfIdle.
	onClosed func()   // onClosed is set by closeWhenReleased.
}

// acquire returns the open file, which stays open until release.
func (f *segmentFile) acquire() (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		file, err := f.dir.open(f.name)
		if err != nil {
			return nil, err
		}
		f.file = file
		f.dir.env.openFiles.Add(1)
	}
	f.users++
	f.used = true
	return f.file, nil
}

func (f *segmentFile) release() { f.letGo(&f.users) }

// pin keeps the file from being removed until unpin. It costs no descriptor,
// so one fetch can hold slices of more files than the process may open.
func (f *segmentFile) pin() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pins++
}

func (f *segmentFile) unpin() { f.letGo(&f.pins) }

func (f *segmentFile) letGo(count *int) {
	f.mu.Lock()
	*count--
	env, onClosed := f.dir.env, f.onClosed
	finished := onClosed != nil && f.users+f.pins == 0
	if finished || f.users == 0 && env.openFiles.Load() > int64(env.MaxOpenFiles) {
		f.close()
	}
	f.mu.Unlock()
	if finished {
		onClosed()
	}
}

// closeWhenReleased closes the file for good, now or when its last user or pin has gone, and then calls onClosed.
func (f *segmentFile) closeWhenReleased(onClosed func()) {
	f.mu.Lock()
	f.onClosed = onClosed
	f.pins++
	f.mu.Unlock()
	f.unpin()
}

// closeIfIdle closes the file if nobody has used it since the last call, and reports that.
func (f *segmentFile) closeIfIdle() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	idle := !f.used && f.users == 0
	f.used = false
	if idle {
		f.close()
	}
	return idle
}

// closeIfUnused closes the file unless someone is using it now.
func (f *segmentFile) closeIfUnused() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users == 0 {
		f.close()
	}
}

func (f *segmentFile) close() {
	if f.file == nil {
		return
	}
	// Some network file systems report a failed write only here.
	if err := f.file.Close(); err != nil {
		f.dir.env.OnFailure(err)
	}
	f.file = nil
	f.dir.env.openFiles.Add(-1)
}

func (f *segmentFile) path() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dir.path(f.name)
}

func (f *segmentFile) rename(to string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.dir.env.FS.Rename(f.dir.path(f.name), f.dir.path(to))
	if err == nil {
		f.name = to
	}
	return err
}

// writeAgain writes a file's bytes from a position on over themselves. After a failed sync
// the system may hold them only in its cache, and yet report the next sync as good.
func writeAgain(disk vfs.FS, path string, from int64) error {
	file, err := disk.Open(path)
	if err != nil {
		return ignoreMissing(err)
	}
	_, err = io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, never-from))
	return errors.Join(err, file.Close())
}
