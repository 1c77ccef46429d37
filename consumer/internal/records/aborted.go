package records

import (
	"cmp"
	"slices"

	"github.com/ottla/ottla/internal/wire"
)

// Aborted names a transaction that was aborted and overlaps a fetch reply.
type Aborted struct {
	ProducerID  int64
	FirstOffset int64
}

// abortFilter tells which batches belong to aborted transactions. The broker
// sends those too, and leaves the filtering to the client. It must be shown the
// batches of one reply in order.
type abortFilter struct {
	upcoming []Aborted // by first offset
	open     map[int64]bool
}

func newAbortFilter(aborted []Aborted) abortFilter {
	if len(aborted) == 0 {
		return abortFilter{}
	}
	slices.SortFunc(aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return abortFilter{upcoming: aborted, open: map[int64]bool{}}
}

func (f *abortFilter) reach(offset int64) {
	for len(f.upcoming) > 0 && f.upcoming[0].FirstOffset <= offset {
		f.open[f.upcoming[0].ProducerID] = true
		f.upcoming = f.upcoming[1:]
	}
}

// drops reports whether a batch of data was aborted.
func (f *abortFilter) drops(h *wire.BatchHeader) bool {
	f.reach(h.LastOffset())
	return h.Attributes.Has(wire.Transactional) && f.open[h.ProducerID]
}

// control takes note of a marker. An abort marker ends its producer's aborted transaction.
func (f *abortFilter) control(batch wire.Batch, h *wire.BatchHeader) error {
	f.reach(h.LastOffset())
	if !f.open[h.ProducerID] || h.Count == 0 {
		return nil
	}
	data, err := batch.Records(nil)
	if err != nil {
		return err
	}
	var record wire.Record
	if _, err := record.Decode(data); err != nil {
		return err
	}
	marker, err := record.Marker()
	if err == nil && marker == wire.AbortMarker {
		delete(f.open, h.ProducerID)
	}
	return err
}
