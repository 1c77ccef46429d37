package vfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Op names an operation for a fault function.
type Op string

// These are the operations of a Mem and its files.
const (
	OpOpen     Op = "open"
	OpRead     Op = "read"
	OpStat     Op = "stat" // This covers Stat, Size and ReadDir.
	OpCreate   Op = "create"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"
	OpSyncDir  Op = "syncdir"
	OpSyncAll  Op = "syncall"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpMkdir    Op = "mkdir"
)

// Changes reports whether the operation changes what is, or will stay, on the disk.
func (op Op) Changes() bool { return op != OpOpen && op != OpRead && op != OpStat }

var (
	errGone     = errors.New("the simulated process or machine has stopped")
	errInUse    = errors.New("the file is open, so Windows would refuse this")
	errNotEmpty = errors.New("directory not empty")
	errKind     = errors.New("a file where a directory should be, or the reverse")
)

// Mem is a file system in memory. It starts no goroutine and waits for nothing,
// so it works inside testing/synctest.
type Mem struct {
	mu       sync.Mutex // mu guards every field, and every node.
	root     *node
	fault    func(Op, string) error
	capacity int64 // A negative capacity is no limit.
	used     int64
	open     int
	gone     bool
}

// node is a file or, if it has entries, a directory.
type node struct {
	data        []byte
	syncedSize  int64   // syncedSize is the size at the last Sync.
	overwritten []patch // overwritten has the synced bytes that have changed since, oldest change first.
	modTime     time.Time
	open        int
	locked      bool

	entries        map[string]*node
	durableEntries map[string]*node // durableEntries are the entries at the last SyncDir.
	changes        []change         // changes are those since the last SyncDir.
}

type patch struct {
	at  int64
	old []byte
}

// change is one step in a directory, which a crash keeps or loses as a whole.
type change struct {
	remove, add string
	node        *node
}

func newDir() *node {
	return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}, modTime: time.Now()}
}

func (n *node) isDir() bool { return n.entries != nil }

func (c change) applyTo(entries map[string]*node) {
	delete(entries, c.remove)
	if c.node != nil {
		entries[c.add] = c.node
	}
}

func (n *node) apply(c change) {
	c.applyTo(n.entries)
	n.changes = append(n.changes, c)
}

// NewMem returns an empty file system.
func NewMem() *Mem { return &Mem{root: newDir(), capacity: -1} }

// SetFault makes m call fault before each operation, which fails with the error
// that fault returns. fault must not use m. Nil removes it.
func (m *Mem) SetFault(fault func(op Op, path string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// SetCapacity limits the sum of all file sizes. A write past it is cut short
// and fails with ErrFull. A negative capacity lifts the limit.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// Used returns the sum of all file sizes.
func (m *Mem) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// OpenFiles returns the number of files opened and not yet closed, locks aside.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}

// do runs one operation under the lock, unless a fault stops it.
func (m *Mem) do(op Op, path string, operation func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	if m.gone {
		err = errGone
	} else if m.fault != nil {
		err = m.fault(op, path)
	}
	if err == nil {
		err = operation()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

func splitPath(path string) []string {
	return strings.FieldsFunc(filepath.ToSlash(filepath.Clean("/"+path)), func(r rune) bool { return r == '/' })
}

func (m *Mem) walk(names []string) (*node, error) {
	n := m.root
	for _, name := range names {
		n = n.entries[name]
		if n == nil {
			return nil, fs.ErrNotExist
		}
	}
	return n, nil
}

func (m *Mem) findDir(names []string) (*node, error) {
	n, err := m.walk(names)
	if err == nil && !n.isDir() {
		return nil, errKind
	}
	return n, err
}

// parent returns the directory that holds path, and path's name in it.
func (m *Mem) parent(path string) (dir *node, name string, err error) {
	names := splitPath(path)
	if len(names) == 0 {
		return nil, "", fs.ErrInvalid
	}
	dir, err = m.findDir(names[:len(names)-1])
	return dir, names[len(names)-1], err
}

func (m *Mem) findFile(path string, create bool) (*node, error) {
	dir, name, err := m.parent(path)
	if err != nil {
		return nil, err
	}
	n := dir.entries[name]
	switch {
	case n == nil && create:
		n = &node{modTime: time.Now()}
		dir.apply(change{add: name, node: n})
	case n == nil:
		return nil, fs.ErrNotExist
	case n.isDir():
		return nil, errKind
	}
	return n, nil
}

// Open implements FS.
func (m *Mem) Open(name string) (File, error) { return m.openFile(OpOpen, name) }

// Create implements FS.
func (m *Mem) Create(name string) (File, error) { return m.openFile(OpCreate, name) }

func (m *Mem) openFile(op Op, name string) (file File, err error) {
	err = m.do(op, name, func() error {
		n, err := m.findFile(name, op == OpCreate)
		if err != nil {
			return err
		}
		if op == OpCreate {
			m.resize(n, 0)
		}
		n.open++
		m.open++
		file = &memFile{disk: m, node: n, name: name}
		return nil
	})
	return file, err
}

// Remove implements FS.
func (m *Mem) Remove(path string) error {
	return m.do(OpRemove, path, func() error {
		dir, name, err := m.parent(path)
		if err != nil {
			return err
		}
		if err := m.discard(dir.entries[name]); err != nil {
			return err
		}
		dir.apply(change{remove: name})
		return nil
	})
}

// discard checks that n may lose its name, and frees its space.
func (m *Mem) discard(n *node) error {
	switch {
	case n == nil:
		return fs.ErrNotExist
	case n.open > 0:
		return errInUse
	case len(n.entries) > 0:
		return errNotEmpty
	}
	m.used -= int64(len(n.data))
	return nil
}

// Rename implements FS.
func (m *Mem) Rename(from, to string) error {
	return m.do(OpRename, from, func() error {
		fromDir, fromName, err := m.parent(from)
		if err != nil {
			return err
		}
		toDir, toName, err := m.parent(to)
		if err != nil {
			return err
		}
		n := fromDir.entries[fromName]
		if n == nil {
			return fs.ErrNotExist
		}
		if old := toDir.entries[toName]; old != nil && old != n {
			if old.isDir() || n.isDir() {
				return fs.ErrExist
			}
			if err := m.discard(old); err != nil {
				return err
			}
		}
		if fromDir == toDir {
			toDir.apply(change{remove: fromName, add: toName, node: n})
		} else {
			fromDir.apply(change{remove: fromName})
			toDir.apply(change{add: toName, node: n})
		}
		return nil
	})
}

// MkdirAll implements FS.
func (m *Mem) MkdirAll(path string) error {
	return m.do(OpMkdir, path, func() error {
		dir := m.root
		for _, name := range splitPath(path) {
			if dir.entries[name] == nil {
				dir.apply(change{add: name, node: newDir()})
			}
			dir = dir.entries[name]
			if !dir.isDir() {
				return errKind
			}
		}
		return nil
	})
}

// ReadDir implements FS.
func (m *Mem) ReadDir(path string) (infos []Info, err error) {
	err = m.do(OpStat, path, func() error {
		dir, err := m.findDir(splitPath(path))
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
			infos = append(infos, Info{Name: name, IsDir: dir.entries[name].isDir()})
		}
		return nil
	})
	return infos, err
}

// Stat implements FS.
func (m *Mem) Stat(path string) (info Info, err error) {
	err = m.do(OpStat, path, func() error {
		n, err := m.walk(splitPath(path))
		if err == nil {
			info = Info{Name: filepath.Base(path), IsDir: n.isDir(), Size: int64(len(n.data)), ModTime: n.modTime}
		}
		return err
	})
	return info, err
}

// MakePrivate implements FS. A Mem has no other users, so it only looks for the name.
func (m *Mem) MakePrivate(path string) error {
	_, err := m.Stat(path)
	return err
}

// SyncDir implements FS.
func (m *Mem) SyncDir(path string) error {
	return m.do(OpSyncDir, path, func() error {
		dir, err := m.findDir(splitPath(path))
		if err != nil {
			return err
		}
		dir.sync()
		return nil
	})
}

// syncAll syncs no more than it promises, so that tests notice a directory that was left out.
func (m *Mem) syncAll(dirs []string) error {
	return m.do(OpSyncAll, dirs[0], func() error {
		for _, path := range dirs {
			dir, err := m.findDir(splitPath(path))
			if err != nil {
				return err
			}
			dir.sync()
			for _, entry := range dir.entries {
				if !entry.isDir() {
					entry.sync()
				}
			}
		}
		return nil
	})
}

// sync makes a file's bytes, or a directory's entries, survive a power cut.
func (n *node) sync() {
	n.syncedSize, n.overwritten = int64(len(n.data)), nil
	for _, c := range n.changes {
		c.applyTo(n.durableEntries)
	}
	n.changes = nil
}

// Lock implements FS.
func (m *Mem) Lock(name string) (lock io.Closer, err error) {
	err = m.do(OpOpen, name, func() error {
		n, err := m.findFile(name, true)
		if err != nil {
			return err
		}
		if n.locked {
			return ErrLocked
		}
		n.locked = true
		lock = &memLock{disk: m, node: n}
		return nil
	})
	return lock, err
}

type memLock struct {
	disk *Mem
	node *node // node is nil once the lock is closed.
}

func (l *memLock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	if l.node != nil {
		l.node.locked, l.node = false, nil
	}
	return nil
}
