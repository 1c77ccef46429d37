package log

import (
	"sync"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// segmentFile is a .log file that opens on demand and counts its users, so that
// it can be closed when idle and deleted under a reader.
type segmentFile struct {
	env *Env

	mu       sync.Mutex
	path     string
	file     vfs.File // nil while closed
	users    int
	used     bool   // since the last closeIfIdle
	onClosed func() // set by closeWhenReleased
}

// acquire returns the open file, which stays open until release.
func (f *segmentFile) acquire() (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		file, err := f.env.FS.Open(f.path)
		if err != nil {
			return nil, err
		}
		f.file = file
		f.env.openFiles.Add(1)
	}
	f.users++
	f.used = true
	return f.file, nil
}

func (f *segmentFile) release() {
	f.mu.Lock()
	f.users--
	onClosed := f.onClosed
	last := f.users == 0
	if last && (onClosed != nil || f.env.openFiles.Load() > int64(f.env.MaxOpenFiles)) {
		f.close()
	}
	f.mu.Unlock()
	if last && onClosed != nil {
		onClosed()
	}
}

// closeWhenReleased closes the file for good, now or at the last release, and then calls onClosed.
func (f *segmentFile) closeWhenReleased(onClosed func()) {
	f.mu.Lock()
	f.onClosed = onClosed
	f.users++
	f.mu.Unlock()
	f.release()
}

// closeIfIdle closes the file if nobody has used it since the last call, and reports that.
func (f *segmentFile) closeIfIdle() (idle bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	idle, f.used = !f.used && f.users == 0, false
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
		f.env.OnFailure(err)
	}
	f.file = nil
	f.env.openFiles.Add(-1)
}

func (f *segmentFile) name() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.path
}

func (f *segmentFile) rename(to string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.env.FS.Rename(f.path, to)
	if err == nil {
		f.path = to
	}
	return err
}
