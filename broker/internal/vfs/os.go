package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// OS returns the operating system's file system. Its files have the method Fd.
func OS() FS { return osFS{} }

// NoSync returns disk with Sync and SyncDir turned off, for data that nobody
// will want after a power cut. A killed process still loses nothing.
func NoSync(disk FS) FS {
	if _, ok := disk.(osFS); ok {
		return osFS{noSync: true}
	}
	return disk // In memory a sync costs nothing.
}

type osFS struct{ noSync bool }

func (o osFS) Open(name string) (File, error)   { return o.open(name, 0) }
func (o osFS) Create(name string) (File, error) { return o.open(name, os.O_CREATE|os.O_TRUNC) }
func (osFS) Remove(name string) error           { return os.Remove(name) }
func (osFS) Rename(from, to string) error       { return rename(from, to) }
func (osFS) MakePrivate(name string) error      { return makePrivate(name) }
func (osFS) MkdirAll(dir string) error          { return os.MkdirAll(dir, 0o750) }

func (o osFS) open(name string, flags int) (File, error) {
	file, err := openFile(name, flags)
	if err != nil {
		return nil, err
	}
	return &osFile{File: file, noSync: o.noSync}, nil
}

// ReadDir does not follow symbolic links, so that RemoveAll cannot leave the directory it was given.
func (osFS) ReadDir(dir string) ([]Info, error) {
	entries, err := os.ReadDir(dir)
	infos := make([]Info, len(entries))
	for i, entry := range entries {
		infos[i] = Info{Name: entry.Name(), IsDir: entry.IsDir()}
	}
	return infos, err
}

func (osFS) Stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return Info{Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), ModTime: info.ModTime()}, nil
}

func (o osFS) SyncDir(dir string) error {
	if o.noSync {
		return nil
	}
	return syncDir(dir)
}

func (osFS) Lock(name string) (io.Closer, error) {
	file, err := openFile(name, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: name, Err: err}, file.Close())
	}
	return file, nil
}

type osFile struct {
	*os.File
	noSync bool
}

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *osFile) Sync() error {
	if f.noSync {
		return nil
	}
	return f.File.Sync()
}
