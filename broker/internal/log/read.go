package log

import (
	"errors"
	"sort"

	"github.com/ottla/ottla/internal/wire"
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
			l.audit(&c, slice)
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

// mayBeEmptyFrom reports whether compaction may have taken all of the current batch's records from an offset on.
func (c *cursor) mayBeEmptyFrom(offset int64) bool {
	return int64(c.header.Count) <= max(offset-c.header.BaseOffset, 0)
}

// hasRecordFrom reports whether the current batch has a record at or after an offset.
// One that cannot be decoded counts as having one, so that it is never skipped.
func (c *cursor) hasRecordFrom(offset int64) bool {
	if !c.mayBeEmptyFrom(offset) {
		return true
	}
	return c.header.Count > 0 && !c.eachRecord(func(record *wire.Record) bool {
		return c.header.BaseOffset+int64(record.OffsetDelta) < offset
	})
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
	return c, min(upTo, end), nil // Kafka's compaction left nothing up to the end
}

// segmentsFrom returns the segments that end after an offset. The caller holds mu.
func (l *Log) segmentsFrom(offset int64) []*segment {
	return l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end > offset }):]
}

// indexedCursor opens a cursor that can seek. The caller holds mu.
func (l *Log) indexedCursor(s *segment, chunk int) (c cursor, err error) {
	err = l.loadIndex(s)
	if err == nil {
		c, err = openCursor(s, chunk)
	}
	if err != nil {
		return cursor{}, l.env.storageError(err)
	}
	return c, nil
}

// slice finds the batches for Read. If it meets damage after the first, it
// returns those before, and the next Read reports it.
func (c *cursor) slice(offset, upTo, maxBytes int64, atLeastOne bool) Slice {
	if !c.seek(offset) || c.header.LastOffset() >= upTo || c.size > maxBytes && !atLeastOne {
		return Slice{}
	}
	s := Slice{file: c.segment.file, position: c.position, length: c.size, next: c.header.LastOffset() + 1}
	s.first = max(offset, c.header.BaseOffset)
	s.mayStartEmpty = c.mayBeEmptyFrom(offset)
	maxBytes = min(maxBytes, c.limit)
	if c.endOffset <= upTo && c.limit-s.position <= maxBytes {
		s.length, s.next = c.limit-s.position, c.endOffset
		return s
	}
	// The batch of the last entry within the bounds may reach beyond them. That of the one before cannot.
	within := c.offsets.countWhile(func(offset, position int64) bool {
		return c.segment.base+offset < upTo && position-s.position <= maxBytes
	})
	ok := true
	if within > 1 && c.offsets[:(within-1)*offsetEntrySize].lastPosition() > s.position {
		ok = c.jump(within - 1)
	}
	if errors.Is(c.err, errStaleIndex) {
		return s
	}
	for ; ok && c.header.LastOffset() < upTo && c.position+c.size-s.position <= maxBytes; ok = c.next() {
		s.length, s.next = c.position+c.size-s.position, c.header.LastOffset()+1
	}
	return s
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
		if s.retired {
			return nil
		}
		if err := l.rebuildIndex(s); err != nil {
			return l.env.storageError(err)
		}
		return nil
	}
	l.noteDamage(s, c.err)
	return l.env.storageError(c.err)
}
