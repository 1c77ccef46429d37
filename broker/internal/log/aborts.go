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
	stable        int64 // every transaction that began below it had ended with this one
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
		data = append(data, 0, 0) // the version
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

func (l *Log) setAborts(as aborts) {
	l.aborts = as
	l.abortsEnd.Store(0)
	if len(as) > 0 {
		l.abortsEnd.Store(as[len(as)-1].marker + 1)
	}
}

// abortsOf returns the entries of the ith segment's file. The caller holds mu.
func (l *Log) abortsOf(i int) aborts { return l.aborts.within(l.segments[i].base, l.segments[i].end) }

// Aborted is a transaction whose records a consumer must drop, from an offset to the producer's next marker.
type Aborted struct{ ProducerID, FirstOffset int64 }

// ReadCommitted is ReadUncommitted with the aborted transactions that overlap the slice. upTo must not be above the last stable offset.
func (l *Log) ReadCommitted(offset, upTo int64, maxBytes int, atLeastOne bool) (Slice, []Aborted, error) {
	for {
		removals := l.abortRemovals.Load()
		slice, err := l.ReadUncommitted(offset, upTo, maxBytes, atLeastOne)
		var found []Aborted
		if slice.length > 0 && offset < l.abortsEnd.Load() {
			found = l.abortedIn(slice.first, slice.next)
		}
		if l.abortRemovals.Load() == removals {
			return slice, found, err
		}
		slice.Release() // it may be of a segment that has just gone, with its entries
	}
}

func (l *Log) abortedIn(from, to int64) (found []Aborted) {
	l.mu.Lock()
	later := l.aborts.within(from, never)
	l.mu.Unlock()
	for _, a := range later {
		if a.first < to {
			found = append(found, Aborted{a.producerID, a.first})
		}
		if a.stable >= to {
			break
		}
	}
	return found
}

// dropAborts forgets the transactions whose markers lie in a range, now that their records have gone. The caller holds mu.
func (l *Log) dropAborts(from, to int64) {
	if len(l.aborts.within(from, to)) > 0 {
		l.abortRemovals.Add(1)
		l.setAborts(slices.Concat(l.aborts.within(0, from), l.aborts.within(to, never)))
	}
}

// abortsCopy is what a segment's file should hold, and how many of those entries it does.
type abortsCopy struct {
	segment *segment
	entries aborts
	saved   int
}

// planAborts returns nothing if the files are as they should be. The caller holds mu.
func (l *Log) planAborts() (copies []abortsCopy) {
	due := false
	for i, s := range l.segments {
		if entries := l.abortsOf(i); len(entries) > 0 || s.savedAborts != 0 {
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
	ld.setAborts(append(saved, ld.aborts...))
	for i, s := range ld.segments {
		entries, n := ld.abortsOf(i), len(onDisk[i])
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
			state.endings = state.endings[:0]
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
