package vfs

import "errors"

// Space returns the size of the volume that holds a directory, and how much of it this process may still use.
// For a disk in memory the error is errors.ErrUnsupported.
func Space(disk FS, dir string) (total, usable int64, err error) {
	switch disk := disk.(type) {
	case osFS:
		return space(dir)
	case *Faulty:
		return Space(disk.FS, dir)
	}
	return 0, 0, errors.ErrUnsupported
}
