package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/windows"
)

func fullErrors() []error {
	return []error{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}
}

// A sharing violation is listed because a virus scanner's hold on a file passes too.
func exhaustedErrors() []error {
	return []error{windows.ERROR_TOO_MANY_OPEN_FILES, windows.ERROR_NOT_ENOUGH_MEMORY, windows.ERROR_SHARING_VIOLATION}
}

// OpenFileLimit returns how many files and sockets the process may have open. Windows sets no such limit.
func OpenFileLimit() int { return math.MaxInt32 }

// openFile differs from os.OpenFile by FILE_SHARE_DELETE, which lets an open file be renamed.
func openFile(name string, flags int) (*os.File, error) {
	path, err := windows.UTF16PtrFromString(longPath(name))
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	disposition := uint32(windows.OPEN_EXISTING)
	switch {
	case flags&os.O_TRUNC != 0:
		disposition = windows.CREATE_ALWAYS
	case flags&os.O_CREATE != 0:
		disposition = windows.OPEN_ALWAYS
	}
	handle, err := windows.CreateFile(path, windows.GENERIC_READ|windows.GENERIC_WRITE,
		windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE|windows.FILE_SHARE_DELETE,
		nil, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(handle), name), nil
}

// longPath lifts the limit of 260 characters, which a long topic name can pass.
func longPath(name string) string {
	absolute, err := filepath.Abs(name)
	if err != nil || len(absolute) < 248 || strings.HasPrefix(absolute, `\\`) {
		return name
	}
	return `\\?\` + absolute
}

// rename moves a directory's files one by one if some are open, as Windows
// then refuses to rename the directory.
func rename(from, to string) error {
	err := os.Rename(from, to)
	if !errors.Is(err, windows.ERROR_ACCESS_DENIED) && !errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return err
	}
	entries, listErr := os.ReadDir(from)
	if listErr != nil || os.Mkdir(to, 0o750) != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return os.Remove(from)
}

// makePrivate replaces the inherited permissions by full access for this user and the system.
func makePrivate(name string) error {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return err
	}
	descriptor, err := windows.SecurityDescriptorFromString("D:P(A;OICI;FA;;;" + user.User.Sid.String() + ")(A;OICI;FA;;;SY)")
	if err != nil {
		return err
	}
	permissions, _, err := descriptor.DACL()
	if err == nil {
		const replace = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
		err = windows.SetNamedSecurityInfo(longPath(name), windows.SE_FILE_OBJECT, replace, nil, nil, permissions, nil)
	}
	if err != nil {
		return &fs.PathError{Op: "restrict", Path: name, Err: err}
	}
	return nil
}

// syncDir does nothing: Windows cannot sync a directory, and NTFS journals its entries.
func syncDir(string) error { return nil }

func lock(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}
