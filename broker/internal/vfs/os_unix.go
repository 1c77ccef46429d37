//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"
)

func fullErrors() []error      { return []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} }
func exhaustedErrors() []error { return []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM} }

// OpenFileLimit returns how many files and sockets the process may have open.
func OpenFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// openFile avoids os.OpenFile, which spends five more system calls on finding
// out that a regular file cannot be polled.
func openFile(name string, flags int) (*os.File, error) {
	for {
		fd, err := syscall.Open(name, flags|syscall.O_RDWR|syscall.O_CLOEXEC, 0o640)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

func makePrivate(name string) error {
	info, err := os.Stat(name)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return err
	}
	return os.Chmod(name, info.Mode()&^0o077)
}

func rename(from, to string) error { return os.Rename(from, to) }

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = file.Sync()
	if errors.Is(err, syscall.EINVAL) {
		err = nil // This file system cannot sync a directory, as some shared folders cannot.
	}
	return errors.Join(err, file.Close())
}

// lock uses flock, which unlike fcntl also keeps out a second broker in this process.
func lock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}
