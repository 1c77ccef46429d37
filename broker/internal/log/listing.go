package log

import (
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// listing is a partition's directory, sorted by what its names mean.
type listing struct {
	offsets     map[string][]int64 // offsets has the offsets in the names with each suffix, ascending.
	leftovers   []string           // Interrupted work has left these files.
	unexplained []string
	swapped     bool    // An interrupted compaction was found.
	removed     []int64 // These segments left their indexes behind, and no sign that the broker deleted them.
}

func (f *listing) has(offset int64, suffix string) bool {
	_, found := slices.BinarySearch(f.offsets[suffix], offset)
	return found
}

func (f *listing) findRemoved() {
	deleting := map[int64]bool{}
	for _, name := range f.leftovers {
		if base, _, ok := splitName(name); ok {
			deleting[base] = true
		}
	}
	for _, base := range f.offsets[timeIndexSuffix] {
		if !f.has(base, logSuffix) && !deleting[base] {
			f.removed = append(f.removed, base)
		}
	}
}

func (ld *loader) list() (*listing, error) {
	entries, err := ld.env.FS.ReadDir(ld.dir.path(""))
	f := &listing{offsets: map[string][]int64{}}
	for _, entry := range entries {
		name := entry.Name
		offset, suffix, hasOffset := splitName(name)
		switch {
		case entry.IsDir:
			f.unexplained = append(f.unexplained, name)
		case name == topicIDFile || name == epochFile || name == abortsFile:
		case name == topicIDFile+vfs.TempSuffix || name == epochFile+vfs.TempSuffix || name == abortsFile+vfs.TempSuffix:
			f.leftovers = append(f.leftovers, name)
		case hasOffset && (isSegmentSuffix(suffix) || suffix == logSuffix+swapSuffix):
			f.offsets[suffix] = append(f.offsets[suffix], offset)
		case hasOffset && isLeftoverSuffix(suffix):
			f.offsets[suffix] = append(f.offsets[suffix], offset)
			f.leftovers = append(f.leftovers, name)
		default:
			f.unexplained = append(f.unexplained, name)
		}
	}
	// An empty directory is a log whose creation a crash interrupted.
	if err == nil && len(entries) > 0 && len(f.unexplained) == len(entries) {
		return nil, ErrNoLog
	}
	return f, err
}

func isSegmentSuffix(suffix string) bool {
	switch suffix {
	case logSuffix, indexSuffix, timeIndexSuffix, txnIndexSuffix, snapshotSuffix, unflushedSuffix:
		return true
	}
	return false
}

func isLeftoverSuffix(suffix string) bool {
	for _, last := range [...]string{deletedSuffix, cleanedSuffix, swapSuffix, vfs.TempSuffix} {
		if first, ok := strings.CutSuffix(suffix, last); ok {
			// A deleted segment's name has a serial number.
			return isSegmentSuffix(strings.TrimSuffix(strings.TrimRight(first, "0123456789"), "."))
		}
	}
	return false
}

// cleanDirectory finishes or undoes what a crash interrupted, and returns what is there then.
func (ld *loader) cleanDirectory() (*listing, error) {
	f, err := ld.list()
	if err != nil {
		return nil, err
	}
	swaps := f.offsets[logSuffix+swapSuffix]
	for _, base := range swaps {
		if err := ld.finishSwap(base, f); err != nil {
			return nil, err
		}
	}
	if len(swaps) > 0 {
		f, err = ld.list()
		if err != nil {
			return nil, err
		}
	}
	f.swapped = len(swaps) > 0
	f.findRemoved()
	for _, name := range f.leftovers {
		ld.dir.removeLeftover(name)
	}
	for _, suffix := range [...]string{indexSuffix, timeIndexSuffix, txnIndexSuffix, unflushedSuffix} {
		for _, base := range f.offsets[suffix] {
			if !f.has(base, logSuffix) {
				ld.dir.removeLeftover(offsetName(base, suffix))
			}
		}
	}
	for _, name := range f.unexplained {
		ld.dir.logger().Warn("skipping an entry that is not part of a log", "file", ld.dir.path(name))
	}
	return f, nil
}

// finishSwap puts a compacted segment in place of those it was made from.
func (ld *loader) finishSwap(base int64, f *listing) error {
	disk, path := ld.env.FS, ld.dir.offsetPath(base, logSuffix+swapSuffix)
	if cleaned := f.offsets[logSuffix+cleanedSuffix]; len(cleaned) > 0 && cleaned[0] <= base {
		return disk.Remove(path) // Kafka was splitting a segment, and had not finished every part.
	}
	s := newSegment(ld.dir, base)
	s.file.name += swapSuffix
	if err := s.stat(); err != nil {
		return err
	}
	err := ld.scan(s, nil)
	s.file.closeIfUnused()
	if s.end == base && (err == nil || asDamage(err) != nil) {
		// Our compaction keeps a batch, and syncs it first. Kafka may keep none, and then loses nothing by a second try.
		ld.dir.logger().Warn("skipping an entry that is not part of a log", "file", path)
		return nil
	}
	if err == nil {
		err = ld.dir.sync() // The last process may have been killed before it synced the rename.
	}
	for _, old := range append([]int64{base}, f.offsets[logSuffix]...) {
		if err == nil && (old == base || old > base && old < s.end) {
			err = ld.dir.removeFiles(old, indexSuffix, timeIndexSuffix, logSuffix)
		}
	}
	if err == nil {
		err = ld.dir.sync()
	}
	if err == nil {
		err = disk.Rename(path, ld.dir.offsetPath(base, logSuffix))
	}
	if err == nil && f.has(base, txnIndexSuffix+swapSuffix) {
		err = disk.Rename(ld.dir.offsetPath(base, txnIndexSuffix+swapSuffix), ld.dir.offsetPath(base, txnIndexSuffix))
	}
	if err != nil {
		return err
	}
	ld.dir.logger().Info("finished a compaction that was interrupted", "file", ld.dir.offsetPath(base, logSuffix))
	return ld.dir.sync()
}
