package vfs

import "golang.org/x/sys/windows"

func space(dir string) (total, usable int64, err error) {
	path, err := windows.UTF16PtrFromString(longPath(dir))
	if err != nil {
		return 0, 0, err
	}
	var available, size uint64
	err = windows.GetDiskFreeSpaceEx(path, &available, &size, nil)
	return int64(size), int64(available), err
}
