package log

// The aborted transactions live in memory, and reach the .txnindex file of their
// marker's segment at a snapshot, like the other indexes.
//
// A segment without aborts has no such file, so the loss of one would go unseen,
// and consumers would read what was aborted. Therefore abortsFile lists the length
// and CRC of each. If one does not match, loading rebuilds them from the batches.

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sort"
	"strings"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/vfs"
)

const (
	abortEntrySize = 34
	// staleAborts in place of a segment's savedAborts says that its file has to be replaced or removed.
	staleAborts = -1
)

type abortedTxn struct {
	producerID    int64
	first, marker int64
	stable        int64 // Every transaction that began below stable had ended with this one.
}

// aborts are in the order of their markers. Entries are never changed in place, so a copy of the slice needs no lock.
type aborts []abortedTxn

// within returns those whose markers lie in a range.
func (as aborts) within(from, to int64) aborts {
	at := func(offset int64) int {
		return sort.Search(len(as), func(i int) bool { return as[i].marker >= offset })
	}
	return slices.Clip(as[at(from):at(max(from, to))])
}

func (as aborts) encode() []byte {
	data := make([]byte, 0, len(as)*abortEntrySize)
	for _, a := range as {
		data = append(data, 0, 0) // An entry starts with its version.
		for _, field := range [...]int64{a.producerID, a.first, a.marker, a.stable} {
			data = binary.BigEndian.AppendUint64(data, uint64(field))
		}
	}
	return data
}

// decodeAborts returns the entries before the first that cannot be one of a segment with that base, and whether that is all.
func decodeAborts(data []byte, base int64) (as aborts, whole bool) {
	for ; len(data) >= abortEntrySize; data = data[abortEntrySize:] {
		field := func(i int) int64 { return int64(binary.BigEndian.Uint64(data[2+8*i:])) }
		a := abortedTxn{field(0), field(1), field(2), field(3)}
		if binary.BigEndian.Uint16(data) != 0 || a.producerID < 0 || a.first < 0 || a.marker <= a.first || a.marker < base || a.stable > a.marker+1 {
			break
		}
		as, base = append(as, a), a.marker+1
	}
	return as, len(data) == 0
}

// abortIndex is a log's aborted transactions. The log's mu guards list, and readers load the other fields without it.
type abortIndex struct {
	list     aborts
	end      atomic.Int64 // end is the offset after the last marker in list.
	removals atomic.Int64 // removals counts the times that entries left list with their records.
}

func (x *abortIndex) set(list aborts) {
	x.list = list
	x.end.Store(0)
	if len(list) > 0 {
		x.end.Store(list[len(list)-1].marker + 1)
	}
}

// of returns the entries of a segment's file.
func (x *abortIndex) of(s *segment) aborts { return x.list.within(s.base, s.end) }

// drop forgets the transactions whose markers lie in a range, now that their records have gone.
func (x *abortIndex) drop(from, to int64) {
	if len(x.list.within(from, to)) > 0 {
		x.removals.Add(1)
		x.set(slices.Concat(x.list.within(0, from), x.list.within(to, never)))
	}
}

// abortsCopy is what a segment's file should hold, and how many of those entries it does.
type abortsCopy struct {
	segment *segment
	entries aborts
	saved   int
}

// unsaved returns what every file should hold, or nothing if they all do.
func (x *abortIndex) unsaved(segments []*segment) (copies []abortsCopy) {
	due := false
	for _, s := range segments {
		if entries := x.of(s); len(entries) > 0 || s.savedAborts != 0 {
			copies, due = append(copies, abortsCopy{s, entries, s.savedAborts}), due || len(entries) != s.savedAborts
		}
	}
	if !due {
		return nil
	}
	return copies
}

// fingerprint is a line of abortsFile. The file may have grown since.
type fingerprint struct {
	size int
	crc  uint32
}

func (f fingerprint) matches(data []byte) bool {
	return f.size <= len(data) && crc32.ChecksumIEEE(data[:f.size]) == f.crc
}

func appendFingerprint(list []byte, base int64, data []byte) []byte {
	return fmt.Appendf(list, "%d %d %d\n", base, len(data), crc32.ChecksumIEEE(data))
}

func decodeFingerprints(text string) (byBase map[int64]fingerprint, ok bool) {
	byBase = map[int64]fingerprint{}
	for line := range strings.Lines(text) {
		var base int64
		var f fingerprint
		if _, err := fmt.Sscanf(line, "%d %d %d\n", &base, &f.size, &f.crc); err != nil || f.size <= 0 {
			return nil, false
		}
		byBase[base] = f
	}
	return byBase, text != ""
}

// loadAborts puts the aborts below a snapshot in front of those that the replay has found.
func (ld *loader) loadAborts(files *listing, snapshot int64) error {
	list, err := vfs.ReadFile(ld.env.FS, ld.dir.path(abortsFile))
	if ignoreMissing(err) != nil {
		return err
	}
	listed, sound := decodeFingerprints(string(list))
	// Kafka writes no list, and trusts the index of a segment whose offset index is there.
	unlisted := err != nil
	sound = (sound || unlisted) && !files.swapped
	var saved aborts
	onDisk := make([]aborts, len(ld.segments))
	for i, s := range ld.segments {
		var data []byte
		whole, exists := true, files.has(s.base, txnIndexSuffix)
		if exists {
			data, err = vfs.ReadFile(ld.env.FS, ld.dir.offsetPath(s.base, txnIndexSuffix))
			if err != nil {
				return err
			}
			onDisk[i], whole = decodeAborts(data, s.base)
		}
		if exists && (!whole || len(data) == 0) {
			s.savedAborts = staleAborts
		}
		if f, ok := listed[s.base]; ok {
			sound = sound && f.matches(data)
		} else if s.base < snapshot {
			sound = sound && s.savedAborts != staleAborts && (!unlisted || s.size == 0 || files.has(s.base, indexSuffix))
		}
		saved = append(saved, onDisk[i].within(0, min(snapshot, s.end))...)
	}
	if !sound && snapshot > 0 {
		saved, err = ld.rebuildAborts(saved, snapshot)
		if err != nil {
			return err
		}
	}
	ld.aborts.set(append(saved, ld.aborts.list...))
	for i, s := range ld.segments {
		entries, n := ld.aborts.of(s), len(onDisk[i])
		_, isListed := listed[s.base]
		if n > len(entries) || !slices.Equal(onDisk[i], entries[:n]) || isListed != (n > 0) {
			s.savedAborts = staleAborts
		} else if s.savedAborts != staleAborts {
			s.savedAborts = n
		}
	}
	return nil
}

// rebuildAborts finds the aborts below an offset in the batches. Past damage, which reads will report, it keeps those that were saved.
func (ld *loader) rebuildAborts(saved aborts, below int64) (found aborts, err error) {
	var state producers
	for _, s := range ld.segments {
		c, err := openCursor(s, scanChunk)
		if err != nil {
			return nil, err
		}
		for c.next() && c.header.BaseOffset < below {
			if aborted := state.observe(&c.header, c.marker(), 0); aborted != nil {
				found = append(found, *aborted)
			}
			state.unreplicated = state.unreplicated[:0]
		}
		c.close()
		s.file.closeIfUnused()
		if asDamage(c.err) != nil {
			return append(found, saved.within(c.minOffset, below)...), nil
		} else if c.err != nil {
			return nil, c.err
		}
	}
	// Saved ones may start earlier or be needless by now, if compaction has taken their records.
	if slices.ContainsFunc(found, func(a abortedTxn) bool {
		was := saved.within(a.marker, a.marker+1)
		return len(was) == 0 || was[0].producerID != a.producerID || was[0].first > a.first
	}) {
		ld.dir.logger().Warn("rebuilt the indexes of aborted transactions, which were missing or did not match the log", "transactions", len(found))
	}
	return found, nil
}
