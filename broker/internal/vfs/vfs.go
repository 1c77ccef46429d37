// Package vfs is the seam between the broker and its disk. OS is the real disk.
// Mem is one in memory that can lose power, fill up and fail.
//
// Code that is to work on Windows must not remove or replace a file that is
// open. It may rename one, and remove it after the last Close. Mem enforces this.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"
)

var (
	// ErrLocked means that someone else holds the lock.
	ErrLocked = errors.New("locked by another process")
	// ErrFull is what a full Mem returns. IsFull also knows the system's errors.
	ErrFull = errors.New("no space left on device")
)

// TempSuffix ends the name of a file that ReplaceFile has not finished.
const TempSuffix = ".tmp"

// FS is a file system. A change to a directory's entries survives a power cut
// only after SyncDir, and a change to a file's bytes only after Sync.
type FS interface {
	// Open opens an existing file for reading and writing.
	Open(name string) (File, error)
	// Create is Open for a file that it first creates or empties.
	Create(name string) (File, error)
	// Remove removes a file or an empty directory.
	Remove(name string) error
	// Rename moves a file or a directory. It replaces a file at the new name.
	Rename(from, to string) error
	MkdirAll(dir string) error
	// ReadDir lists a directory, sorted by name. It fills in only Name and IsDir.
	ReadDir(dir string) ([]Info, error)
	Stat(name string) (Info, error)
	SyncDir(dir string) error
	// MakePrivate lets only its owner use a file or a directory.
	MakePrivate(name string) error
	// Lock creates the file if need be and locks it until Close or the end of the process.
	Lock(name string) (io.Closer, error)
}

// File is an open file. It has no position, so goroutines can share it.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// Info describes a file or a directory.
type Info struct {
	Name    string
	IsDir   bool
	Size    int64
	ModTime time.Time
}

// IsFull reports whether err comes from a full disk or an exhausted quota.
func IsFull(err error) bool { return errors.Is(err, ErrFull) || isAny(err, fullErrors()) }

// IsExhausted reports whether err comes from a lack of space, file descriptors
// or memory. Such an error passes, and says nothing about the disk's health.
func IsExhausted(err error) bool { return IsFull(err) || isAny(err, exhaustedErrors()) }

func isAny(err error, targets []error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// ReadFile returns a file's bytes.
func ReadFile(disk FS, name string) (data []byte, err error) {
	file, err := disk.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	data = make([]byte, size)
	n, err := file.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// WriteFile creates or overwrites a file, with no promise about a crash.
func WriteFile(disk FS, name string, data []byte) error { return writeFile(disk, name, data, false) }

func writeFile(disk FS, name string, data []byte, sync bool) error {
	file, err := disk.Create(name)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = file.WriteAt(data, 0)
	}
	if err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// StageFile writes and syncs a file's next content, under its name with TempSuffix.
func StageFile(disk FS, name string, data []byte) error {
	return writeFile(disk, name+TempSuffix, data, true)
}

// SwapFile gives a file new content. After a crash it has the old or the new
// content, whole; after a later SyncDir, the new.
func SwapFile(disk FS, name string, data []byte) error {
	temp := name + TempSuffix
	err := StageFile(disk, name, data)
	if err == nil {
		err = disk.Rename(temp, name)
	}
	if err != nil {
		_ = disk.Remove(temp) // The next attempt overwrites it.
	}
	return err
}

// ReplaceFile is SwapFile and SyncDir: when it returns, the new content survives a power cut.
func ReplaceFile(disk FS, name string, data []byte) error {
	if err := SwapFile(disk, name, data); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(name))
}

// RemoveIfExists is Remove for which a missing file is no error.
func RemoveIfExists(disk FS, name string) error {
	if err := disk.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveAll removes a directory and all that it holds. A missing one is no error.
func RemoveAll(disk FS, dir string) error {
	entries, err := disk.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if name := filepath.Join(dir, entry.Name); entry.IsDir {
			err = errors.Join(err, RemoveAll(disk, name))
		} else {
			err = errors.Join(err, RemoveIfExists(disk, name))
		}
	}
	if err != nil {
		return err
	}
	return RemoveIfExists(disk, dir)
}
