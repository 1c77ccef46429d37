package txn

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

type phase = kmsg.TransactionState

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

type producer struct {
	id    int64
	epoch int16
}

// maxEpoch is never given to a producer, so that there is always an epoch to fence it with.
const maxEpoch = math.MaxInt16

// exhausted reports whether the next epoch needs a new id.
func (p producer) exhausted() bool { return p.epoch >= maxEpoch-1 }

// state is what is stored of a transactional id.
type state struct {
	producer producer
	// former is what producer was raised from, if whoever has that may carry on as producer. Its id is -1 otherwise.
	former producer
	// nextID takes the place of an exhausted producer id once the markers are written. It is -1 otherwise.
	nextID int64

	phase      phase
	bumped     bool                      // The decision raised the epoch.
	partitions []metadata.TopicPartition // They are sorted, and never changed in place.

	timeoutMillis    int32
	started, updated int64 // This is in Unix milliseconds.
}

func noProducer() producer { return producer{-1, -1} }

func (s *state) ending() bool    { return s.phase == prepareCommit || s.phase == prepareAbort }
func (s *state) committed() bool { return s.phase == prepareCommit || s.phase == completeCommit }

// successor returns who writes the next transaction.
func (s *state) successor() producer {
	if s.nextID >= 0 {
		return producer{s.nextID, 0}
	}
	return s.producer
}

func comparePartitions(a, b metadata.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

type topicPartitions = struct {
	Topic       string
	Partitions  []int32
	UnknownTags kmsg.Tags
}

// byTopic returns partitions in any of the shapes that they have on the wire, in the same order.
func byTopic[T ~topicPartitions](partitions []metadata.TopicPartition) (topics []T) {
	for len(partitions) > 0 {
		topic := topicPartitions{Topic: partitions[0].Topic}
		for ; len(partitions) > 0 && partitions[0].Topic == topic.Topic; partitions = partitions[1:] {
			topic.Partitions = append(topic.Partitions, partitions[0].Partition)
		}
		topics = append(topics, T(topic))
	}
	return topics
}

// record is an entry of the state topic.
type record struct {
	id    string
	state *state // Nil deletes the id.
}

const (
	valueVersion = 1
	// formerEpochTag is a field of our own, which Kafka's tools skip. With it a retry is still known after a failover.
	formerEpochTag = 1000
)

func (s *state) encode() []byte {
	value := kmsg.NewTxnMetadataValue()
	value.Version = valueVersion
	value.ProducerID = s.producer.id
	value.ProducerEpoch = s.producer.epoch
	value.NextProducerID = s.nextID
	value.State, value.Topics = s.phase, byTopic[kmsg.TxnMetadataValueTopic](s.partitions)
	value.TimeoutMillis = s.timeoutMillis
	value.StartTimestamp = s.started
	value.LastUpdateTimestamp = s.updated
	if s.bumped {
		value.ClientTransactionVersion = Version2
	}
	if s.former.id >= 0 {
		value.PreviousProducerID = s.former.id
		value.UnknownTags.Set(formerEpochTag, binary.BigEndian.AppendUint16(nil, uint16(s.former.epoch)))
	}
	return value.AppendTo(nil)
}

func decodeState(data []byte) (*state, error) {
	var value kmsg.TxnMetadataValue
	switch err := value.ReadFrom(data); {
	case err != nil:
		return nil, err
	case value.Version < 0 || value.Version > valueVersion:
		return nil, fmt.Errorf("its value has version %d, and %d is the newest known", value.Version, valueVersion)
	case value.State < empty || value.State > completeAbort:
		return nil, fmt.Errorf("it has the state %d, which is never stored", value.State)
	}
	s := &state{
		producer: producer{value.ProducerID, value.ProducerEpoch}, former: noProducer(), nextID: value.NextProducerID,
		phase: value.State, bumped: value.ClientTransactionVersion >= Version2,
		timeoutMillis: value.TimeoutMillis, started: value.StartTimestamp, updated: value.LastUpdateTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == formerEpochTag && len(field) == 2 && value.PreviousProducerID >= 0 {
			s.former = producer{value.PreviousProducerID, int16(binary.BigEndian.Uint16(field))}
		}
	})
	for _, t := range value.Topics {
		for _, index := range t.Partitions {
			s.partitions = append(s.partitions, metadata.TopicPartition{Topic: t.Topic, Partition: index})
		}
	}
	slices.SortFunc(s.partitions, comparePartitions)
	return s, nil
}

func (r record) batch(time int64) wire.Batch {
	key := kmsg.TxnMetadataKey{TransactionalID: r.id}
	var value []byte
	if r.state != nil {
		value = r.state.encode()
	}
	batch := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize, 256), 0, 0, key.AppendTo(nil), value, nil))
	batch.Seal(wire.BatchHeader{LeaderEpoch: -1, Count: 1, BaseTime: time, MaxTime: time, ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1})
	return batch
}

// decodeBatch skips kinds of record that it does not know. It keeps no pointer into the batch.
func decodeBatch(batch wire.Batch, yield func(record)) error {
	header := batch.Header()
	data, err := batch.Records(nil)
	err = errors.Join(batch.CheckCRC(), err)
	if header.Attributes.Has(wire.Control) {
		data = nil
	}
	for err == nil && len(data) > 0 {
		var raw wire.Record
		data, err = raw.Decode(data)
		if err == nil {
			err = decodeRecord(raw.Key, raw.Value, yield)
		}
	}
	if err != nil {
		return fmt.Errorf("the batch at offset %d: %w", header.BaseOffset, err)
	}
	return nil
}

func decodeRecord(rawKey, value []byte, yield func(record)) (err error) {
	if len(rawKey) >= 2 && binary.BigEndian.Uint16(rawKey) != 0 {
		return nil
	}
	var key kmsg.TxnMetadataKey
	var s *state
	err = key.ReadFrom(rawKey)
	if err == nil && value != nil {
		s, err = decodeState(value)
	}
	if err == nil {
		yield(record{key.TransactionalID, s})
	}
	return err
}
