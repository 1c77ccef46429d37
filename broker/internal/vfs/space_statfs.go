//go:build linux || darwin || freebsd

package vfs

import "syscall"

func space(dir string) (total, usable int64, err error) {
	var volume syscall.Statfs_t
	err = syscall.Statfs(dir, &volume)
	block := int64(volume.Bsize) //nolint:unconvert // The type differs between systems.
	return int64(volume.Blocks) * block, int64(volume.Bavail) * block, err
}
