package log

import (
	"sort"

	"github.com/ottla/ottla/internal/wire"
)

// Compaction stops at the last stable offset, so every transaction that it meets
// has ended. Committed records count as any others. Aborted ones supersede nothing
// and go, and their index entry with them. A marker is then treated as a tombstone:
// it stays for delete.retention.ms after the last record of its transaction has gone.

// transactionFilter is a compaction's knowledge of transactions.
type transactionFilter struct {
	aborted    map[int64]aborts  // aborted has each producer's aborted transactions.
	indexed    map[*segment]bool // These segments have aborted transactions, or a file that lists some.
	hasRecords map[int64]bool    // These producers have a record kept since their last marker.
}

// newTransactionFilter copies what it needs of l. The caller holds mu.
func newTransactionFilter(l *Log) transactionFilter {
	f := transactionFilter{map[int64]aborts{}, map[*segment]bool{}, map[int64]bool{}}
	for _, a := range l.aborts.list {
		f.aborted[a.producerID] = append(f.aborted[a.producerID], a)
	}
	for _, s := range l.segments {
		f.indexed[s] = s.savedAborts != 0 || len(l.aborts.of(s)) > 0
	}
	return f
}

func (f *transactionFilter) isAborted(h *wire.BatchHeader) bool {
	if !h.Attributes.Has(wire.Transactional) {
		return false
	}
	as := f.aborted[h.ProducerID]
	i := sort.Search(len(as), func(i int) bool { return as[i].marker > h.BaseOffset })
	return i < len(as) && as[i].first <= h.BaseOffset
}

// filterMarker is filter for a control batch.
func (c *compaction) filterMarker(cur *cursor, endsGroup bool) (batch wire.Batch, same bool) {
	h := cur.header
	needed := c.hasRecords[h.ProducerID]
	delete(c.hasRecords, h.ProducerID)
	switch {
	case needed || endsGroup:
	case h.Count > 0 && !h.Attributes.Has(wire.DeleteHorizon):
		c.setHorizon(&h)
		return c.rewrite(cur, &h, func(*wire.Record) bool { return true }), false
	// A consumer that is told of an abort and never meets its marker drops the producer's later records too.
	case (h.Count == 0 || h.BaseTime <= c.now) && !c.indexed[cur.segment]:
		return nil, false
	}
	return cur.batch(), true
}
