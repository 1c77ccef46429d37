package consumer

import (
	"bytes"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

// Message is a record and where it was read.
//
// It stays valid for as long as it is held. Its key, value and headers point
// into a buffer shared with its neighbours, which it keeps alive; Clone detaches it.
type Message struct {
	ottla.Record
	Partition int32
	// LeaderEpoch is that under which the record was written, or -1.
	LeaderEpoch int32
	Offset      int64
	// ProducerID and ProducerEpoch are those of the idempotent or transactional producer that wrote the record, or -1.
	ProducerID    int64
	ProducerEpoch int16
	// LogAppendTime says that Time is when the broker stored the record, and not what its producer gave.
	LogAppendTime bool
}

// Clone returns a copy that shares no memory with m. Nil stays nil, and empty stays empty.
func (m Message) Clone() Message {
	m.Key, m.Value = bytes.Clone(m.Key), bytes.Clone(m.Value)
	if m.Headers != nil {
		headers := make([]ottla.Header, len(m.Headers))
		for i, h := range m.Headers {
			headers[i] = ottla.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
		}
		m.Headers = headers
	}
	return m
}

// TopicPartition returns the partition that m came from.
func (m Message) TopicPartition() metadata.TopicPartition {
	return metadata.TopicPartition{Topic: m.Topic, Partition: m.Partition}
}

// Next returns the offset to commit once m, and everything before it, is done with.
func (m Message) Next() ottla.Offset {
	return offsetAt(records.Position{Offset: m.Offset + 1, Epoch: m.LeaderEpoch})
}

// decoder makes the messages of one partition.
type decoder struct {
	message Message
	millis  int64             // of message.Time; neighbours mostly share it
	batch   *wire.BatchHeader // The fields of message that a whole batch shares are from this one.
	headers records.HeaderSlab
}

const noTime = -1

func newDecoder(tp metadata.TopicPartition) decoder {
	return decoder{message: Message{Record: ottla.Record{Topic: tp.Topic}, Partition: tp.Partition}, millis: noTime}
}

// read sets message to the cursor's record. Changing one in place costs half as much as making each anew.
func (d *decoder) read(c *records.Cursor) {
	m := &d.message
	if millis := c.Millis(); millis != d.millis {
		d.millis, m.Time = millis, time.Time{}
		if millis != noTime {
			m.Time = time.UnixMilli(millis)
		}
	}
	m.Headers = d.headers.Headers(c)
	m.Key, m.Value = c.Key(), c.Value()
	m.Offset = c.Offset()
	if batch := c.Batch(); batch != d.batch {
		d.batch, m.LeaderEpoch = batch, batch.LeaderEpoch
		m.ProducerID, m.ProducerEpoch = batch.ProducerID, batch.ProducerEpoch
		m.LogAppendTime = batch.Attributes.Has(wire.LogAppendTime)
	}
}

// at returns the cursor's record.
func (d *decoder) at(c *records.Cursor) Message {
	d.read(c)
	return d.message
}

// only is at for a reader of that one record, for which no headers are allocated ahead.
func (d *decoder) only(c *records.Cursor) Message {
	single := c.Single()
	return d.at(&single)
}
