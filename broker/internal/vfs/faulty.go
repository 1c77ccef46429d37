package vfs

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
)

// Faulty adds two faults to any disk, a real one too: it can be full, and it can
// lose what was not synced. Mem has a harsher power cut, but only for all its files at once.
type Faulty struct {
	FS
	refused atomic.Pointer[func()] // refused is nil unless the disk is full.

	mu     sync.Mutex
	synced map[string]*atomic.Int64 // synced has the size, at its last Sync, of each file that has been opened.
}

// NewFaulty wraps disk, and takes the files that it has as synced.
func NewFaulty(disk FS) *Faulty { return &Faulty{FS: disk, synced: map[string]*atomic.Int64{}} }

// SetFull makes every write call refused and fail with ErrFull. Nil undoes that.
func (d *Faulty) SetFull(refused func()) {
	if refused == nil {
		d.refused.Store(nil)
	} else {
		d.refused.Store(&refused)
	}
}

// LoseUnsynced cuts each file back to its size at its last Sync. Nothing may be using the disk.
func (d *Faulty) LoseUnsynced() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, synced := range d.synced {
		err = errors.Join(err, d.cut(name, synced.Load()))
	}
	clear(d.synced)
	return err
}

func (d *Faulty) cut(name string, size int64) error {
	info, err := d.Stat(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size <= size {
		return nil
	}
	file, err := d.FS.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Close())
}

// Open implements FS.
func (d *Faulty) Open(name string) (File, error) {
	file, err := d.FS.Open(name)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.synced[name] == nil {
		size, err := file.Size()
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		d.synced[name] = new(atomic.Int64)
		d.synced[name].Store(size)
	}
	return d.wrap(file, name), nil
}

// Create implements FS.
func (d *Faulty) Create(name string) (File, error) {
	file, err := d.FS.Create(name)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.synced[name] = new(atomic.Int64)
	return d.wrap(file, name), nil
}

func (d *Faulty) wrap(file File, name string) File {
	wrapped := &faultyFile{File: file, disk: d, name: name, synced: d.synced[name]}
	if system, ok := file.(descriptor); ok {
		return struct { // The descriptor is passed on, so that sendfile still works.
			File
			descriptor
		}{wrapped, system}
	}
	return wrapped
}

// Remove implements FS.
func (d *Faulty) Remove(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.FS.Remove(name)
	if err == nil {
		delete(d.synced, name)
	}
	return err
}

// Rename implements FS.
func (d *Faulty) Rename(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.FS.Rename(from, to); err != nil {
		return err
	}
	synced, isFile := d.synced[from]
	delete(d.synced, from)
	delete(d.synced, to)
	if isFile {
		d.synced[to] = synced
		return nil
	}
	moved := map[string]*atomic.Int64{}
	for name, synced := range d.synced {
		if rest, inside := strings.CutPrefix(name, from+string(filepath.Separator)); inside {
			moved[filepath.Join(to, rest)] = synced
			delete(d.synced, name)
		}
	}
	maps.Copy(d.synced, moved)
	return nil
}

type descriptor interface{ Fd() uintptr }

type faultyFile struct {
	File
	disk   *Faulty
	name   string
	synced *atomic.Int64
}

func (f *faultyFile) WriteAt(p []byte, at int64) (int, error) {
	if refused := f.disk.refused.Load(); refused != nil {
		(*refused)()
		return 0, &fs.PathError{Op: string(OpWrite), Path: f.name, Err: ErrFull}
	}
	return f.File.WriteAt(p, at)
}

func (f *faultyFile) Truncate(size int64) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.synced.Store(min(size, f.synced.Load()))
	return f.File.Truncate(size)
}

func (f *faultyFile) Sync() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	size, err := f.Size()
	if err == nil {
		err = f.File.Sync()
	}
	if err == nil {
		f.synced.Store(size)
	}
	return err
}
