package coordinator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
)

const (
	// maxStringBytes is the longest string that a record can hold.
	maxStringBytes = math.MaxInt16
	// maxWriteBytes bounds one commit, and the subscriptions and assignments of one classic group.
	maxWriteBytes = 8 << 20
	// maxBatchBytes leaves room for the framing of such a write.
	maxBatchBytes = maxWriteBytes + 1<<20
)

// recordKind is the number with which the key of a record starts.
type recordKind int16

const (
	legacyOffsetRecord recordKind = 0  // It is read as offsetRecord.
	offsetRecord       recordKind = 1  // It holds a *committedOffset for a topic and partition.
	classicGroupRecord recordKind = 2  // It holds a *classicSnapshot.
	groupEpochRecord   recordKind = 3  // It holds a *groupEpoch.
	profileRecord      recordKind = 5  // It holds a member's *profile.
	targetEpochRecord  recordKind = 6  // It holds a targetEpoch.
	targetRecord       recordKind = 7  // It holds a member's target.
	ownershipRecord    recordKind = 8  // It holds a member's *ownership.
	unknownRecord      recordKind = -1 // Kafka has more kinds, which are skipped.

	// The kinds of share groups are far from Kafka's, whose formats they do not have.
	shareEpochRecord  recordKind = 10_001 // It holds a *groupEpoch.
	shareMemberRecord recordKind = 10_002 // It holds a member's *shareProfile.
	shareStateRecord  recordKind = 10_003 // It holds a *shareState for a topic id and partition.
)

// record is an entry of the offsets topic.
type record struct {
	key   recordKey
	value recordValue // Nil deletes the key. A value is never changed once written.
	time  int64       // This is in Unix milliseconds.

	producer *producer   // It is set for an offset in a transaction.
	marker   *log.Marker // It is set, in place of key and value, for the end of a transaction.
}

type recordKey struct {
	kind      recordKind
	group     string
	name      string // It names a topic or a member, or has the bytes of a topic id.
	partition int32
}

func (k recordKey) compare(other recordKey) int {
	return cmp.Or(cmp.Compare(k.group, other.group), cmp.Compare(k.name, other.name), cmp.Compare(k.partition, other.partition))
}

type recordValue interface{ encode() []byte }

func (k recordKey) encode() []byte {
	w := writer{}
	w.int16(int16(k.kind))
	w.plainString(k.group)
	switch k.kind {
	case offsetRecord, shareStateRecord:
		w.plainString(k.name)
		w.int32(k.partition)
	case profileRecord, targetRecord, ownershipRecord, shareMemberRecord:
		w.plainString(k.name)
	}
	return w
}

func decodeKey(data []byte) (recordKey, error) {
	r := reader{data: data}
	k := recordKey{kind: recordKind(r.int16())}
	if k.kind == legacyOffsetRecord {
		k.kind = offsetRecord
	}
	switch k.kind {
	case offsetRecord, shareStateRecord:
		k.group = r.plainString()
		k.name = r.plainString()
		k.partition = r.int32()
	case profileRecord, targetRecord, ownershipRecord, shareMemberRecord:
		k.group, k.name = r.plainString(), r.plainString()
	case classicGroupRecord, groupEpochRecord, targetEpochRecord, shareEpochRecord:
		k.group = r.plainString()
	default:
		k.kind = unknownRecord
	}
	return k, r.err
}

func decodeValue(kind recordKind, data []byte) (recordValue, error) {
	if len(data) < 2 {
		return nil, errShortRecord
	}
	newest := uint16(0)
	if kind == offsetRecord || kind == classicGroupRecord {
		newest = 4
	}
	if version := binary.BigEndian.Uint16(data); version > newest {
		return nil, fmt.Errorf("its value has version %d, and %d is the newest known", version, newest)
	}
	switch kind {
	case offsetRecord:
		return decodeOffset(data)
	case classicGroupRecord:
		var snapshot kmsg.GroupMetadataValue
		err := snapshot.ReadFrom(append([]byte(nil), data...)) // It keeps pointers into its input.
		return (*classicSnapshot)(&snapshot), err
	case shareEpochRecord, shareMemberRecord, shareStateRecord:
		return decodeShareValue(kind, data[2:])
	default:
		return decodeConsumerValue(kind, data[2:])
	}
}

func (o *committedOffset) encode() []byte {
	value := kmsg.OffsetCommitValue{
		Version: 4, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata,
		CommitTimestamp: o.committedAt, TopicID: o.topicID,
	}
	if o.expiresAt >= 0 { // Only version 1 can hold that.
		value.Version, value.ExpireTimestamp = 1, o.expiresAt
	}
	return value.AppendTo(nil)
}

func decodeOffset(data []byte) (*committedOffset, error) {
	var value kmsg.OffsetCommitValue
	err := value.ReadFrom(data)
	return &committedOffset{
		offset: value.Offset, leaderEpoch: value.LeaderEpoch, metadata: value.Metadata,
		committedAt: value.CommitTimestamp, expiresAt: value.ExpireTimestamp, topicID: value.TopicID,
	}, err
}

// classicSnapshot is a classic group as of its last completed rebalance.
type classicSnapshot kmsg.GroupMetadataValue

func (s *classicSnapshot) encode() []byte { return (*kmsg.GroupMetadataValue)(s).AppendTo(nil) }

// encodeBatches packs the records of one step, which share their time, into one batch so that they are
// stored together or not at all. Only a mass deletion is too large for that, and may safely be cut short.
// A marker, and the offsets of a transaction, are steps of their own.
func encodeBatches(records []record) []wire.Batch {
	var batches []wire.Batch
	for len(records) > 0 {
		if marker := records[0].marker; marker != nil {
			batches, records = append(batches, marker.Batch(records[0].time)), records[1:]
			continue
		}
		batch, count := make(wire.Batch, wire.BatchHeaderSize, 256), int32(0)
		for _, r := range records {
			var value []byte
			if r.value != nil {
				value = r.value.encode()
			}
			key := r.key.encode()
			if count > 0 && len(batch)+wire.RecordSize(count, 0, key, value, nil) > maxBatchBytes {
				break
			}
			batch = wire.AppendRecord(batch, count, 0, key, value, nil)
			count++
		}
		header := wire.BatchHeader{
			LeaderEpoch: -1, LastOffsetDelta: count - 1, Count: count, BaseTime: records[0].time, MaxTime: records[0].time,
			ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1,
		}
		if p := records[0].producer; p != nil {
			header.Attributes = wire.Transactional
			header.ProducerID = p.id
			header.ProducerEpoch = p.epoch
		}
		batch.Seal(header)
		batches, records = append(batches, batch), records[count:]
	}
	return batches
}

// decodeBatch passes on the records of a batch that have a known kind. It keeps no pointer into the batch.
func decodeBatch(batch wire.Batch, yield func(record)) error {
	header := batch.Header()
	data, err := batch.Records(nil)
	err = errors.Join(batch.CheckCRC(), err)
	if err != nil {
		return fmt.Errorf("the batch at offset %d: %w", header.BaseOffset, err)
	}
	if header.Attributes.Has(wire.Control) {
		marker, err := log.ReadMarker(batch)
		if marker != nil {
			yield(record{marker: marker, time: header.MaxTime})
		}
		return err
	}
	var writer *producer
	if header.Attributes.Has(wire.Transactional) {
		writer = &producer{header.ProducerID, header.ProducerEpoch}
	}
	for range header.Count {
		var raw wire.Record
		data, err = raw.Decode(data)
		if err != nil {
			return fmt.Errorf("the batch at offset %d: %w", header.BaseOffset, err)
		}
		r := record{time: header.RecordTime(&raw), producer: writer}
		r.key, err = decodeKey(raw.Key)
		if err == nil && r.key.kind != unknownRecord && raw.Value != nil {
			r.value, err = decodeValue(r.key.kind, raw.Value)
		}
		if err != nil {
			return fmt.Errorf("the record at offset %d: %w", header.BaseOffset+int64(raw.OffsetDelta), err)
		}
		if r.key.kind != unknownRecord {
			yield(r)
		}
	}
	return nil
}
