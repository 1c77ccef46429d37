package consumer

import (
	"bytes"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/records"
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
	metadata.TopicPartition
	millis  int64
	time    time.Time // of millis; neighbours mostly share it
	headers records.HeaderSlab
}

const noTime = -1

func newDecoder(tp metadata.TopicPartition) decoder {
	return decoder{TopicPartition: tp, millis: noTime}
}

// at returns the cursor's record. It goes by value, since stores through a pointer would need write barriers.
func (d *decoder) at(c *records.Cursor) (m Message) {
	if millis := c.Millis(); millis != d.millis {
		d.millis, d.time = millis, time.Time{}
		if millis != noTime {
			d.time = time.UnixMilli(millis)
		}
	}
	m.Headers = d.headers.Headers(c)
	m.Topic, m.Key, m.Value, m.Time = d.Topic, c.Key(), c.Value(), d.time
	m.Partition, m.LeaderEpoch, m.Offset = d.Partition, c.Epoch(), c.Offset()
	return m
}
