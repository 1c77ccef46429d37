package log

import (
	"github.com/ottla/ottla/internal/wire"
)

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

// searchByTime searches one segment, and reports whether to go on with the next.
func (c *cursor) searchByTime(time *int64, from, upTo int64, visit func(Found) bool) bool {
	first := from
	if n := c.times.countWhile(func(entryTime, _ int64) bool { return entryTime <= *time }); n > 0 {
		_, offset := c.times.entry(n - 1)
		first = max(first, c.segment.base+offset)
	}
	h := &c.header
	for ok := c.seek(first); ok && h.BaseOffset < upTo; ok = c.next() {
		if h.MaxTime < *time || h.Count == 0 {
			continue
		}
		more := c.eachRecord(func(record *wire.Record) bool {
			found := Found{Offset: h.BaseOffset + int64(record.OffsetDelta), Time: h.RecordTime(record), LeaderEpoch: h.LeaderEpoch}
			return found.Offset < from || found.Offset >= upTo || found.Time < *time || visit(found)
		})
		if !more {
			return false
		}
	}
	return true
}
