package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// syncAll calls syncfs once for each file system, as a symbolic link may lead to another.
func (o osFS) syncAll(dirs []string) error {
	if o.noSync {
		return errors.ErrUnsupported
	}
	synced := map[uint64]bool{}
	for _, dir := range dirs {
		var info unix.Stat_t
		if err := unix.Stat(dir, &info); err != nil {
			return &fs.PathError{Op: "stat", Path: dir, Err: err}
		}
		device := uint64(info.Dev) //nolint:unconvert // It has 32 bits on some processors.
		if synced[device] {
			continue
		}
		synced[device] = true
		if err := syncFileSystem(dir); err != nil {
			return &fs.PathError{Op: "syncfs", Path: dir, Err: err}
		}
	}
	return nil
}

// syncFileSystem trusts only local file systems. Those on a network or in user space may not pass the call on.
func syncFileSystem(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	var info unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &info); err != nil {
		return err
	}
	switch uint32(info.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return unix.Syncfs(int(file.Fd()))
	}
	return errors.ErrUnsupported
}
