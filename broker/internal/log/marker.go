package log

import (
	"encoding/binary"
	"fmt"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
	// Bumped says that ProducerEpoch is above the epoch of the transaction's records. It is not stored.
	Bumped bool
}

const markerValueSize = 6 // The value has a version and the coordinator's epoch.

// Batch returns the marker as a control batch with a time in Unix milliseconds.
func (m Marker) Batch(time int64) wire.Batch {
	kind := wire.AbortMarker
	if m.Commit {
		kind = wire.CommitMarker
	}
	key := binary.BigEndian.AppendUint16([]byte{0, 0}, uint16(kind))
	value := binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))
	batch := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize, 80), 0, 0, key, value, nil))
	batch.Seal(wire.BatchHeader{
		LeaderEpoch: -1, Attributes: wire.Transactional | wire.Control, Count: 1, BaseTime: time, MaxTime: time,
		ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, BaseSequence: -1,
	})
	return batch
}

// ReadMarker decodes a control batch. It returns nil for one that ends no transaction.
func ReadMarker(batch wire.Batch) (*Marker, error) {
	h := batch.Header()
	m := &Marker{ProducerID: h.ProducerID, ProducerEpoch: h.ProducerEpoch, Commit: true}
	switch {
	case !h.Attributes.Has(wire.Transactional):
		return nil, nil
	case h.Count == 0:
		return m, nil // Kafka's compaction emptied the marker, after the transaction's records.
	}
	var record wire.Record
	records, err := batch.Records(nil)
	if err == nil {
		_, err = record.Decode(records)
	}
	if err != nil {
		return nil, err
	}
	kind, err := record.Marker()
	switch {
	case err != nil || kind != wire.AbortMarker && kind != wire.CommitMarker:
		return nil, err
	case len(record.Value) < markerValueSize:
		return nil, fmt.Errorf("a transaction's marker has a value of %d bytes, not %d: %w", len(record.Value), markerValueSize, protocol.ErrInvalidRecord)
	}
	m.Commit, m.CoordinatorEpoch = kind == wire.CommitMarker, int32(binary.BigEndian.Uint32(record.Value[2:]))
	return m, nil
}
