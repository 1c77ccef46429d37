package vfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorSize is far below a real disk's, so that small tests see torn batches too.
const sectorSize = 32

// Kill returns the disk as the next process finds it after this one was killed:
// nothing is lost, no lock is held, and what was not synced still is not.
// From then on every operation on m fails.
func (m *Mem) Kill() *Mem { return m.restart(nil) }

// Crash returns the disk as it is after a power cut. What was synced is there.
// The seed decides the rest: each directory keeps any subset of its later
// changes, and each file keeps none, all, a prefix or some sectors of its later
// writes. A rename between directories is a change in each, so it may leave
// both names or neither. From then on every operation on m fails.
func (m *Mem) Crash(seed uint64) *Mem {
	return m.restart(rand.New(rand.NewPCG(seed, 0)))
}

func (m *Mem) restart(random *rand.Rand) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gone = true
	c := copier{random: random, copies: map[*node]*node{}}
	next := &Mem{root: c.copy(m.root), capacity: m.capacity}
	next.used = next.root.totalSize()
	return next
}

func (n *node) totalSize() int64 {
	size := int64(len(n.data))
	for _, child := range n.entries {
		size += child.totalSize()
	}
	return size
}

// copier copies a tree, with the losses of a power cut if it has a source of chance.
type copier struct {
	random *rand.Rand
	copies map[*node]*node
}

func (c copier) copy(n *node) *node {
	if n == nil || c.copies[n] != nil {
		return c.copies[n]
	}
	next := &node{modTime: n.modTime}
	c.copies[n] = next
	switch {
	case n.isDir() && c.random == nil:
		next.entries, next.durableEntries = c.copyEntries(n.entries), c.copyEntries(n.durableEntries)
		for _, step := range n.changes {
			step.node = c.copy(step.node)
			next.changes = append(next.changes, step)
		}
	case n.isDir():
		next.entries = c.copyEntries(c.survivingEntries(n))
		next.durableEntries = maps.Clone(next.entries)
	case c.random == nil:
		next.data = slices.Clone(n.data)
		next.syncedSize = n.syncedSize
		next.overwritten = slices.Clone(n.overwritten)
	default:
		next.data = c.survivingBytes(n)
		next.syncedSize = int64(len(next.data))
	}
	return next
}

func (c copier) copyEntries(entries map[string]*node) map[string]*node {
	copies := make(map[string]*node, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) { // The names are sorted so that a seed repeats.
		copies[name] = c.copy(entries[name])
	}
	return copies
}

func (c copier) survivingEntries(dir *node) map[string]*node {
	entries := maps.Clone(dir.durableEntries)
	keep := c.random.IntN(4) // Of the changes, this many thirds survive.
	for _, step := range dir.changes {
		if c.random.IntN(3) >= keep {
			continue
		}
		// A rename whose file never got the old name takes away whatever name it has.
		maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == step.node })
		step.applyTo(entries)
	}
	return entries
}

func (c copier) survivingBytes(file *node) []byte {
	synced := file.syncedBytes()
	if bytes.Equal(file.data, synced) {
		return synced
	}
	same := 0
	for same < min(len(file.data), len(synced)) && file.data[same] == synced[same] {
		same++
	}
	switch c.random.IntN(4) {
	case 0:
		return synced
	case 1:
		return slices.Clone(file.data)
	case 2:
		prefix := slices.Clone(file.data[:same+c.random.IntN(len(file.data)-same+1)])
		if len(prefix) < len(synced) && len(synced) <= len(file.data) {
			return append(prefix, synced[len(prefix):]...) // The writes did not reach the rest.
		}
		return prefix
	}
	torn := slices.Clone(file.data)
	for at := same; at < len(torn); at += sectorSize {
		if c.random.IntN(8) == 0 {
			sector := torn[at:min(at+sectorSize, len(torn))]
			clear(sector)
			copy(sector, synced[min(at, len(synced)):])
		}
	}
	return torn
}
