package vfs

import "errors"

// bulkSyncer is a disk that may be able to sync many files in one step.
type bulkSyncer interface{ syncAll(dirs []string) error }

// SyncAll makes every change so far to some directories and to their files
// survive a power cut. It may sync other programs' files too, so it pays only for many files.
// Where the system has no such call, the error is errors.ErrUnsupported.
func SyncAll(disk FS, dirs []string) error {
	if bulk, ok := disk.(bulkSyncer); ok {
		return bulk.syncAll(dirs)
	}
	return errors.ErrUnsupported
}

// Unsynced returns disk with Sync and SyncDir turned off, for changes that SyncAll follows.
func Unsynced(disk FS) FS { return unsyncedFS{disk} }

type unsyncedFS struct{ FS }

func (u unsyncedFS) Open(name string) (File, error)   { return unsynced(u.FS.Open(name)) }
func (u unsyncedFS) Create(name string) (File, error) { return unsynced(u.FS.Create(name)) }
func (unsyncedFS) SyncDir(string) error               { return nil }

type unsyncedFile struct{ File }

func (unsyncedFile) Sync() error { return nil }

func unsynced(file File, err error) (File, error) {
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}
