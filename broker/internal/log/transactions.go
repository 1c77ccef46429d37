package log

// A transaction is open in a log from its producer's first transactional batch
// to its marker. The last stable offset is where the oldest one starts whose
// marker is not yet below the high watermark.
//
// Only the coordinator can end a transaction, so one must never open without its
// knowledge. The first batch therefore needs a Verification, started before the coordinator
// is asked. A marker that lands between the answer and the append either raises
// the producer's epoch or voids the verification, and the batch is refused.

import (
	"errors"
	"slices"
	"time"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// unreplicatedTxn is a marker that may not be committed yet.
type unreplicatedTxn struct {
	offset        int64
	firstUnstable int64 // firstUnstable is the start of the oldest transaction that was open just before the marker.
}

func (ps *producers) begin(p *producer, offset int64) {
	p.transactionStart = offset
	i, _ := slices.BinarySearch(ps.open, offset)
	ps.open = slices.Insert(ps.open, i, offset)
}

// end closes p's transaction, if it has one, and returns it if it was aborted.
func (ps *producers) end(p *producer, m *Marker, offset int64) *abortedTxn {
	first := p.transactionStart
	p.transactionStart, p.coordinatorEpoch = -1, max(p.coordinatorEpoch, m.CoordinatorEpoch, 0)
	i, open := slices.BinarySearch(ps.open, first)
	if !open {
		return nil
	}
	ps.unreplicated = append(ps.unreplicated, unreplicatedTxn{offset, ps.open[0]})
	ps.open = slices.Delete(ps.open, i, i+1)
	if m.Commit {
		return nil
	}
	aborted := &abortedTxn{producerID: m.ProducerID, first: first, marker: offset, stable: offset + 1}
	if len(ps.open) > 0 {
		aborted.stable = ps.open[0]
	}
	return aborted
}

// Verification lets a producer write in a transaction.
type Verification struct {
	// Open says that the transaction has written here before, so that the coordinator need not be asked.
	Open bool
	// FromZero says that each of the producer's transactions starts at sequence 0.
	FromZero    bool
	markerCount uint32
}

// lowestSequence is the lowest sequence that a producer which the log does not know has asked to write. Any
// sequence would do, so if that batch has to be sent again, one behind it could otherwise get in first.
type lowestSequence struct {
	epoch    int16
	sequence int32
	at       int64 // at is in Unix milliseconds.
}

func (ps *producers) noteSequence(id int64, lowest lowestSequence) {
	if ps.lowestSequences == nil {
		ps.lowestSequences = map[int64]lowestSequence{}
	}
	if old, known := ps.lowestSequences[id]; !known || lowest.epoch > old.epoch || lowest.epoch == old.epoch && lowest.sequence < old.sequence {
		ps.lowestSequences[id] = lowest
	}
}

// checkVerification takes a nil producer for one that the log has not seen.
func (p *producer) checkVerification(id int64, epoch int16, verification Verification) error {
	switch {
	case p == nil && !verification.Open:
		return nil
	case p != nil && epoch < p.epoch:
		return p.fenced(id, epoch)
	case p != nil && p.transactionStart >= 0 && epoch == p.epoch:
		return nil
	case p == nil || verification.Open || verification.markerCount != p.markerCount:
		// The client tries again, and then hears from the coordinator.
		return refuse(protocol.ErrNotEnoughReplicas, "a transaction of producer %d ended while this write was being verified", id)
	}
	return nil
}

// checkTransaction checks a batch that is no duplicate. A nil verification is for one outside a transaction.
func (ps *producers) checkTransaction(h *wire.BatchHeader, verification *Verification) error {
	p := ps.byID[h.ProducerID]
	switch {
	case verification == nil && p != nil && p.transactionStart >= 0:
		return refuse(protocol.ErrInvalidTxnState, "producer %d sent a batch outside the transaction that it has open", h.ProducerID)
	case verification == nil:
		return nil
	case p == nil:
		if lowest, known := ps.lowestSequences[h.ProducerID]; verification.FromZero && h.BaseSequence > 0 || known && lowest.epoch == h.ProducerEpoch && h.BaseSequence > lowest.sequence {
			return refuse(protocol.ErrOutOfOrderSequenceNumber, "producer %d sent sequence %d ahead of its transaction's first batch", h.ProducerID, h.BaseSequence)
		}
	}
	return p.checkVerification(h.ProducerID, h.ProducerEpoch, *verification)
}

// ErrRepeatedMarker is for a marker that comes again after its producer has begun the next transaction.
var ErrRepeatedMarker = errors.New("the marker has been written before")

func (ps *producers) admitMarker(m *Marker) error {
	p := ps.byID[m.ProducerID]
	switch {
	case m.ProducerID < 0 || m.ProducerEpoch < 0:
		return refuse(protocol.ErrInvalidRequest, "the marker is for producer %d in epoch %d", m.ProducerID, m.ProducerEpoch)
	case p == nil:
		p = ps.getOrCreate(m.ProducerID, m.ProducerEpoch, time.Now().UnixMilli())
	case m.ProducerEpoch < p.epoch:
		return p.fenced(m.ProducerID, m.ProducerEpoch)
	case m.CoordinatorEpoch < p.coordinatorEpoch:
		return refuse(protocol.ErrTransactionCoordinatorFenced, "the marker has coordinator epoch %d, and producer %d has had one with epoch %d", m.CoordinatorEpoch, m.ProducerID, p.coordinatorEpoch)
	case m.Bumped && m.ProducerEpoch == p.epoch && p.transactionStart >= 0:
		return ErrRepeatedMarker
	}
	if !m.Bumped {
		p.markerCount++
	}
	return nil
}
