package keystore

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// settleTime is the coarsest clock of a file system. A file that was written more
// recently than that can be written again without a change in its time.
const settleTime = 2 * time.Second

// Watched is something that was read from files, and is read again once they have changed.
// It looks at them when it is asked, so it needs no goroutine.
type Watched[T any] struct {
	files  []string
	read   func() (T, error)
	failed func(error)

	mu    sync.Mutex // It guards the fields below.
	value T
	// seen is nil if the next call must read the files whatever they look like.
	seen        []os.FileInfo
	lastFailure string
}

// Watch calls read, which reads the files or directories; empty names are passed over. If a later call
// fails, as it does between the writing of a certificate and of its key, the last good
// value stays and failed hears of it once.
func Watch[T any](read func() (T, error), failed func(error), files ...string) (*Watched[T], error) {
	w := &Watched[T]{read: read, failed: failed, files: slices.DeleteFunc(slices.Clone(files), func(file string) bool { return file == "" })}
	if slices.ContainsFunc(w.files, isStream) {
		w.files = nil // A pipe can be read only once.
	}
	w.remember(w.look())
	var err error
	w.value, err = read()
	return w, err
}

func isStream(file string) bool {
	info, err := os.Stat(file)
	return err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

// Get returns the last good value.
func (w *Watched[T]) Get() T {
	if len(w.files) == 0 {
		return w.value // Nothing writes it.
	}
	now := w.look()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen != nil && slices.EqualFunc(w.seen, now, isUnchanged) {
		return w.value
	}
	w.remember(now)
	value, err := w.read()
	switch {
	case err == nil:
		w.value, w.lastFailure = value, ""
	case err.Error() != w.lastFailure:
		w.lastFailure = err.Error()
		w.failed(err)
	}
	if _, unreadable := errors.AsType[*os.PathError](err); unreadable && !errors.Is(err, os.ErrNotExist) {
		w.seen = nil // A new owner, or a free file descriptor, changes nothing that look sees.
	}
	return w.value
}

func (w *Watched[T]) remember(seen []os.FileInfo) {
	w.seen = seen
	if slices.ContainsFunc(seen, func(info os.FileInfo) bool { return info != nil && time.Since(info.ModTime()).Abs() < settleTime }) {
		w.seen = nil
	}
}

// look follows links, by which Kubernetes replaces files. A file that is missing gives nil.
func (w *Watched[T]) look() (seen []os.FileInfo) {
	for _, file := range w.files {
		info, _ := os.Stat(file)
		seen = append(seen, info)
		if info == nil || !info.IsDir() {
			continue
		}
		entries, _ := os.ReadDir(file) // If that fails, so does reading.
		for _, entry := range entries {
			info, _ := os.Stat(filepath.Join(file, entry.Name()))
			seen = append(seen, info)
		}
	}
	return seen
}

func isUnchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
