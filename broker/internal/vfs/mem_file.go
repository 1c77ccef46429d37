package vfs

import (
	"io"
	"io/fs"
	"slices"
	"time"
)

type memFile struct {
	disk   *Mem
	node   *node
	name   string
	closed bool
}

func (f *memFile) do(op Op, operation func() error) error {
	return f.disk.do(op, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return operation()
	})
}

func (f *memFile) ReadAt(p []byte, at int64) (n int, err error) {
	err = f.do(OpRead, func() error {
		if at < 0 {
			return fs.ErrInvalid
		}
		n = copy(p, f.node.data[min(at, int64(len(f.node.data))):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, at int64) (n int, err error) {
	err = f.do(OpWrite, func() error {
		size, end := int64(len(f.node.data)), at+int64(len(p))
		if f.disk.capacity >= 0 {
			end = min(end, size+max(0, f.disk.capacity-f.disk.used))
		}
		if end > at {
			f.disk.resize(f.node, max(size, end))
			f.node.willChange(at, end)
			n = copy(f.node.data[at:end], p)
		}
		if n < len(p) {
			return ErrFull
		}
		return nil
	})
	return n, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.do(OpStat, func() error {
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (f *memFile) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		f.disk.resize(f.node, size)
		return nil
	})
}

func (f *memFile) Sync() error {
	return f.do(OpSync, func() error {
		f.node.sync()
		return nil
	})
}

func (f *memFile) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.node.open--
	f.disk.open--
	return nil
}

func (m *Mem) resize(n *node, size int64) {
	growth := size - int64(len(n.data))
	if growth < 0 {
		n.willChange(size, int64(len(n.data)))
		n.data = n.data[:size]
	} else {
		n.data = append(n.data, make([]byte, growth)...)
	}
	m.used += growth
	n.modTime = time.Now()
}

// willChange keeps the synced bytes of a range that is about to change.
func (n *node) willChange(from, to int64) {
	to = min(to, n.syncedSize)
	if from < to {
		n.overwritten = append(n.overwritten, patch{at: from, old: slices.Clone(n.data[from:to])})
	}
}

// syncedBytes returns a copy of the file as of its last Sync.
func (n *node) syncedBytes() []byte {
	synced := make([]byte, n.syncedSize)
	copy(synced, n.data)
	for _, p := range slices.Backward(n.overwritten) {
		copy(synced[p.at:], p.old)
	}
	return synced
}
