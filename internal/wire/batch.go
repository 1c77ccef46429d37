package wire

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

// BatchHeaderSize is the number of bytes before a batch's records.
const BatchHeaderSize = 61

// Where each field of a batch's header starts.
const (
	posLength          = 8
	posLeaderEpoch     = 12
	posMagic           = 16
	posCRC             = 17
	posAttributes      = 21
	posLastOffsetDelta = 23
	posBaseTime        = 27
	posMaxTime         = 35
	posProducerID      = 43
	posProducerEpoch   = 51
	posBaseSequence    = 53
	posCount           = 57

	magic = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Attributes holds a batch's codec and flags. Attributes(codec) has the codec alone.
type Attributes int16

// The flags of a batch.
const (
	// LogAppendTime means that every record's time is the batch's MaxTime.
	LogAppendTime Attributes = 1 << (3 + iota)
	// Transactional marks a batch written in a transaction.
	Transactional
	// Control marks a batch that holds a marker, which is never shown to users.
	Control
	// DeleteHorizon means that BaseTime is when compaction may drop the batch's tombstones.
	DeleteHorizon
)

// Codec returns the codec of the batch's records.
func (a Attributes) Codec() compress.Codec { return compress.Codec(a & 7) }

// Has reports whether flag is set.
func (a Attributes) Has(flag Attributes) bool { return a&flag != 0 }

// BatchHeader is the decoded header of a batch. Times are Unix milliseconds.
// Without idempotence ProducerID, ProducerEpoch and BaseSequence must be -1.
type BatchHeader struct {
	BaseOffset      int64
	LeaderEpoch     int32
	Attributes      Attributes
	LastOffsetDelta int32
	BaseTime        int64
	MaxTime         int64
	ProducerID      int64
	ProducerEpoch   int16
	BaseSequence    int32
	Count           int32
}

// LastOffset returns the last offset that the batch covers. Compaction may have removed its record.
func (h *BatchHeader) LastOffset() int64 { return h.BaseOffset + int64(h.LastOffsetDelta) }

// LastSequence returns the sequence number at LastOffset, or -1 without idempotence.
func (h *BatchHeader) LastSequence() int32 {
	if h.BaseSequence < 0 {
		return -1
	}
	return AddSequence(h.BaseSequence, h.LastOffsetDelta)
}

// RecordTime returns the time, in Unix milliseconds, of one of the batch's records.
func (h *BatchHeader) RecordTime(r *Record) int64 {
	if h.Attributes.Has(LogAppendTime) {
		return h.MaxTime
	}
	return h.BaseTime + r.TimeDelta
}

// AddSequence advances a sequence number, which wraps from the largest int32 to 0.
func AddSequence(sequence, n int32) int32 { return (sequence + n) & math.MaxInt32 }

// Batch is one record batch in format v2, as it lies on the wire and on disk.
//
// To build one, reserve BatchHeaderSize bytes, add records with AppendRecord, and call Seal.
type Batch []byte

// BatchSize returns the whole size of the batch that prefix begins, or 0 if
// prefix is too short to tell. It fails on an impossible length or an older format.
func BatchSize(prefix []byte) (int, error) {
	if len(prefix) <= posMagic {
		return 0, nil
	}
	length := int32(binary.BigEndian.Uint32(prefix[posLength:]))
	switch version := prefix[posMagic]; {
	case version < magic && length > 0:
		return 0, fmt.Errorf("message format v%d is from before Kafka 0.11, and only v2 is supported: %w", version, protocol.ErrUnsupportedForMessageFormat)
	case length < BatchHeaderSize-posLeaderEpoch || length > math.MaxInt32-posLeaderEpoch:
		return 0, fmt.Errorf("record batch has an impossible length of %d bytes: %w", length, protocol.ErrCorruptMessage)
	case version != magic:
		return 0, fmt.Errorf("record batch has the unknown format v%d: %w", version, protocol.ErrCorruptMessage)
	}
	return posLeaderEpoch + int(length), nil
}

// NextBatch splits the first batch from data without checking its CRC. It returns
// a nil batch if data holds no whole one, which is how a fetch reply may end.
func NextBatch(data []byte) (batch Batch, rest []byte, err error) {
	size, err := BatchSize(data)
	if size == 0 || size > len(data) {
		return nil, data, err
	}
	return Batch(data[:size:size]), data[size:], nil
}

// Header decodes the header. It reads only the first BatchHeaderSize bytes.
func (b Batch) Header() BatchHeader {
	_ = b[BatchHeaderSize-1]
	be := binary.BigEndian
	return BatchHeader{
		BaseOffset:      int64(be.Uint64(b)),
		LeaderEpoch:     int32(be.Uint32(b[posLeaderEpoch:])),
		Attributes:      Attributes(be.Uint16(b[posAttributes:])),
		LastOffsetDelta: int32(be.Uint32(b[posLastOffsetDelta:])),
		BaseTime:        int64(be.Uint64(b[posBaseTime:])),
		MaxTime:         int64(be.Uint64(b[posMaxTime:])),
		ProducerID:      int64(be.Uint64(b[posProducerID:])),
		ProducerEpoch:   int16(be.Uint16(b[posProducerEpoch:])),
		BaseSequence:    int32(be.Uint32(b[posBaseSequence:])),
		Count:           int32(be.Uint32(b[posCount:])),
	}
}

// Seal writes h, the length and the CRC in front of the records that b holds.
func (b Batch) Seal(h BatchHeader) {
	be := binary.BigEndian
	b.Place(h.BaseOffset, h.LeaderEpoch)
	be.PutUint32(b[posLength:], uint32(len(b)-posLeaderEpoch))
	b[posMagic] = magic
	be.PutUint16(b[posAttributes:], uint16(h.Attributes))
	be.PutUint32(b[posLastOffsetDelta:], uint32(h.LastOffsetDelta))
	be.PutUint64(b[posBaseTime:], uint64(h.BaseTime))
	be.PutUint64(b[posMaxTime:], uint64(h.MaxTime))
	be.PutUint64(b[posProducerID:], uint64(h.ProducerID))
	be.PutUint16(b[posProducerEpoch:], uint16(h.ProducerEpoch))
	be.PutUint32(b[posBaseSequence:], uint32(h.BaseSequence))
	be.PutUint32(b[posCount:], uint32(h.Count))
	be.PutUint32(b[posCRC:], crc32.Checksum(b[posAttributes:], castagnoli))
}

// Place sets the two fields that a leader assigns. The CRC does not cover them.
func (b Batch) Place(baseOffset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b, uint64(baseOffset))
	binary.BigEndian.PutUint32(b[posLeaderEpoch:], uint32(leaderEpoch))
}

// CheckCRC returns an error that matches protocol.ErrCorruptMessage if the bytes and their CRC disagree.
func (b Batch) CheckCRC() error {
	stored, computed := binary.BigEndian.Uint32(b[posCRC:]), crc32.Checksum(b[posAttributes:], castagnoli)
	if stored != computed {
		return fmt.Errorf("record batch has CRC %08x but its bytes give %08x: %w", stored, computed, protocol.ErrCorruptMessage)
	}
	return nil
}

// Records returns the encoded records. Those of an uncompressed batch are part of b.
// Compressed ones are decompressed over scratch, or into new memory if scratch is nil.
func (b Batch) Records(scratch []byte) ([]byte, error) {
	codec := Attributes(b[posAttributes+1]).Codec()
	if codec == compress.None {
		return b[BatchHeaderSize:], nil
	}
	records, err := codec.Decompress(scratch[:0], b[BatchHeaderSize:])
	if err != nil {
		return nil, fmt.Errorf("%w: %w", err, protocol.ErrInvalidRecord)
	}
	return records, nil
}
