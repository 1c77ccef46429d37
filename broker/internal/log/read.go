package log

import (
	"cmp"
	"errors"
	"slices"
	"sort"

	"github.com/ottla/ottla/protocol"
)

// Read returns whole batches of one segment, from the one that holds offset, or
// the next after it, and ending below upTo. They take at most maxBytes, except
// that with atLeastOne the first may take more. The caller releases the Slice.
//
// An offset between upTo and the log's end gives an empty Slice. One outside
// the log gives ErrOffsetOutOfRange.
func (l *Log) Read(offset, upTo int64, maxBytes int, atLeastOne bool) (Slice, error) {
	for rebuilt := false; ; rebuilt = true {
		c, next, err := l.cursorForRead(offset, upTo)
		if c.file == nil {
			return Slice{next: next}, err
		}
		slice := c.slice(offset, upTo, int64(maxBytes), atLeastOne)
		if slice.length > 0 {
			c.verifyInherited(slice)
			slice.file.pin()
			c.close()
			return slice, nil
		}
		c.close()
		if c.err == nil {
			return Slice{next: offset}, nil
		}
		if err := l.repair(&c, rebuilt); err != nil {
			return Slice{next: offset}, err
		}
	}
}

// ReadUncommitted is Read for a consumer. It starts at the first batch that has a
// record at or after offset, in whichever segment that is.
//
// Compaction leaves batches with no such record, and many clients cannot get past a reply
// that has nothing else. If there are only those below upTo, the Slice has the last of
// them, from which the other clients learn that they have reached the end.
func (l *Log) ReadUncommitted(offset, upTo int64, maxBytes int, atLeastOne bool) (Slice, error) {
	for {
		slice, err := l.Read(offset, upTo, maxBytes, atLeastOne)
		if !slice.mayStartEmpty {
			return slice, err
		}
		next, err := l.skipEmptyBatches(offset, upTo)
		if err == nil && next <= slice.first {
			return slice, nil
		}
		slice.Release()
		if err != nil {
			return Slice{next: offset}, err
		}
		offset = next
	}
}

// skipEmptyBatches returns the offset from which ReadUncommitted should read.
func (l *Log) skipEmptyBatches(offset, upTo int64) (int64, error) {
	found := offset
	for from := offset; ; {
		c, _, err := l.cursorForRead(from, upTo)
		if c.file == nil {
			return found, err
		}
		for ok := c.seek(from); ok && c.header.LastOffset() < upTo; ok = c.next() {
			found = max(offset, c.header.BaseOffset)
			if c.hasRecordFrom(offset) {
				c.close()
				return found, nil
			}
			from = c.header.LastOffset() + 1
		}
		c.close()
		if c.err != nil {
			return from, nil // Read meets the same error there, and deals with it.
		}
		from = c.endOffset
	}
}

// cursorForRead returns no cursor if there is nothing to read, and then next is where to go on.
func (l *Log) cursorForRead(offset, upTo int64) (c cursor, next int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	start, end := l.start.Load(), l.end.Load()
	switch {
	case l.unusable != nil:
		return c, offset, l.unusable
	case offset < start || offset > end:
		return c, offset, refuse(protocol.ErrOffsetOutOfRange, "offset %d is outside the log, which starts at %d and ends at %d", offset, start, end)
	case offset >= min(upTo, end):
		return c, offset, nil
	}
	for _, s := range l.segmentsFrom(offset) {
		if s.size > 0 {
			c, err = l.indexedCursor(s, seekChunk)
			return c, offset, err
		}
	}
	return c, min(upTo, end), nil // Kafka's compaction left nothing up to the end.
}

// segmentsFrom returns the segments that end after an offset. The caller holds mu.
func (l *Log) segmentsFrom(offset int64) []*segment {
	return l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end > offset }):]
}

// indexedCursor opens a cursor that can seek. The caller holds mu.
func (l *Log) indexedCursor(s *segment, chunk int) (c cursor, err error) {
	err = s.loadIndex(l.indexInterval())
	if err == nil {
		c, err = openCursor(s, chunk)
	}
	if err != nil {
		return cursor{}, l.env.storageError(err)
	}
	return c, nil
}

// repair deals with a cursor's error. It returns nil if it rebuilt the index, so that the caller should try again.
func (l *Log) repair(c *cursor, rebuiltBefore bool) error {
	s := c.segment
	if errors.Is(c.err, errStaleIndex) {
		if rebuiltBefore {
			return refuse(protocol.ErrKafkaStorageError, "%s is changing under the broker: %v", s.file.path(), c.err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if s.dropped {
			return nil
		}
		if err := s.rebuildIndex(l.indexInterval()); err != nil {
			return l.env.storageError(err)
		}
		return nil
	}
	s.noteDamage(c.err)
	return l.env.storageError(c.err)
}

// Aborted is a transaction whose records a consumer must drop, from an offset to the producer's next marker.
type Aborted struct{ ProducerID, FirstOffset int64 }

// ReadCommitted is ReadUncommitted with the aborted transactions that overlap the slice. upTo must not be above the last stable offset.
func (l *Log) ReadCommitted(offset, upTo int64, maxBytes int, atLeastOne bool) (Slice, []Aborted, error) {
	for {
		removals := l.aborts.removals.Load()
		slice, err := l.ReadUncommitted(offset, upTo, maxBytes, atLeastOne)
		var found []Aborted
		if slice.length > 0 && offset < l.aborts.end.Load() {
			found = l.abortedIn(slice.first, slice.next)
		}
		if l.aborts.removals.Load() == removals {
			return slice, found, err
		}
		slice.Release() // The slice may be of a segment that has just gone, with its aborted transactions.
	}
}

func (l *Log) abortedIn(from, to int64) (found []Aborted) {
	l.mu.Lock()
	later := l.aborts.list.within(from, never)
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

// Found is the record that a look-up by time found. If there is none, every field is -1.
type Found struct {
	Offset, Time int64
	LeaderEpoch  int32
}

func notFound() Found { return Found{Offset: -1, Time: noTime, LeaderEpoch: -1} }

// OffsetForTime returns the first record below upTo whose time is at or after the given one.
func (l *Log) OffsetForTime(time, upTo int64) (Found, error) {
	found := notFound()
	err := l.searchByTime(&time, upTo, func(record Found) bool {
		found = record
		return false
	})
	return found, err
}

// LargestTime returns the first record below upTo with the largest time.
func (l *Log) LargestTime(upTo int64) (Found, error) {
	l.mu.Lock()
	time := int64(0)
	for _, s := range l.segments {
		time = max(time, s.maxTime)
	}
	l.mu.Unlock()
	found, err := l.OffsetForTime(time, upTo)
	if err != nil || found.Offset >= 0 {
		return found, err
	}
	// The largest time in the segments lies outside the range, so search for ever larger ones.
	time = 0
	err = l.searchByTime(&time, upTo, func(record Found) bool {
		found, time = record, record.Time+1
		return true
	})
	return found, err
}

// searchByTime calls visit, until it returns false, with each record below upTo
// whose time is at least *time. visit may raise *time.
func (l *Log) searchByTime(time *int64, upTo int64, visit func(Found) bool) error {
	for from, rebuilt := l.start.Load(), false; from < upTo; {
		c, err := l.cursorForTime(*time, from)
		if c.file == nil {
			return err
		}
		more := c.searchByTime(time, from, upTo, visit)
		c.close()
		switch {
		case c.err != nil:
			if err := l.repair(&c, rebuilt); err != nil {
				return err
			}
			rebuilt = true
		case !more:
			return nil
		default:
			from, rebuilt = c.endOffset, false
		}
	}
	return nil
}

func (l *Log) cursorForTime(time, from int64) (cursor, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusable != nil {
		return cursor{}, l.unusable
	}
	for _, s := range l.segmentsFrom(from) {
		if s.size > 0 && s.maxTime >= time {
			return l.indexedCursor(s, seekChunk)
		}
	}
	return cursor{}, nil
}

// LatestEpoch returns the newest leader epoch that the log has seen, or -1.
func (l *Log) LatestEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.latest()
}

// EpochAt returns the leader epoch that an offset belongs to, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.below(offset + 1).latest()
}

// EndOfEpoch answers OffsetForLeaderEpoch: the newest known epoch that is not
// above the given one, and the offset at which it ends. For an epoch that is
// beyond all, both are -1.
func (l *Log) EndOfEpoch(epoch int32) (found int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	es := l.epochs
	later := sort.Search(len(es), func(i int) bool { return es[i].epoch > epoch })
	switch {
	case epoch < 0 || epoch > es.latest():
		return -1, -1
	case later == len(es):
		return epoch, l.end.Load()
	case later == 0:
		return epoch, es[0].offset
	}
	return es[later-1].epoch, es[later].offset
}

// LastRecordEpoch returns the leader epoch of the log's last batch, or -1 if it has none.
func (l *Log) LastRecordEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.below(l.end.Load()).latest()
}

// StableOffset returns the last stable offset: below it every record is committed, and every transaction has ended.
// A later call of HighWatermark returns no less.
func (l *Log) StableOffset() int64 {
	if committed := l.highWatermark.Load(); committed <= l.firstUnstable.Load() {
		return committed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stableOffset()
}

func (l *Log) stableOffset() int64 {
	l.updateFirstUnstable()
	return min(max(l.firstUnstable.Load(), l.start.Load()), l.highWatermark.Load())
}

// Producer is what a log remembers of one.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32 // LastSequence is -1 if the producer has written nothing in this epoch.
	LastSeen         int64 // LastSeen is in Unix milliseconds.
	CoordinatorEpoch int32 // CoordinatorEpoch is that of the producer's last marker, or -1.
	TransactionStart int64 // TransactionStart is -1 unless the producer has a transaction open.
}

// Producers returns them in the order of their ids.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]Producer, 0, len(l.producers.byID))
	for id, p := range l.producers.byID {
		described := Producer{id, p.epoch, -1, p.lastSeen, p.coordinatorEpoch, p.transactionStart}
		if n := len(p.batches); n > 0 {
			described.LastSequence = p.batches[n-1].lastSequence
		}
		all = append(all, described)
	}
	slices.SortFunc(all, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// MaxProducerID returns the largest id of a producer that the log remembers, or -1.
func (l *Log) MaxProducerID() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	largest := int64(-1)
	for id := range l.producers.byID {
		largest = max(largest, id)
	}
	return largest
}
