package brokertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// Seed writes records, and returns once every in-sync replica has them. Keys go
// where Java's client puts them. Records without a key take the partitions in turn, across calls.
func (c *Cluster) Seed(records ...ottla.Record) {
	c.t.Helper()
	if err := c.seed(records); err != nil {
		c.t.Fatalf("brokertest: Seed: %v", err)
	}
}

func (c *Cluster) seed(records []ottla.Record) error {
	ctx, cancel := context.WithTimeout(context.Background(), c.patience)
	defer cancel()
	config := c.ClientConfig()
	config.ClientID, config.Logger = ownClientID, slog.New(slog.DiscardHandler)
	config.Dial = c.dial
	client, err := ottla.New(config)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{Partitioner: spreader{producer.Murmur2(), c}})
	if err != nil {
		return err
	}
	for i := 0; i < len(records) && err == nil; i++ {
		if i == 0 || records[i].Topic != records[i-1].Topic {
			err = c.checkTopic(records[i].Topic)
		}
		if err == nil {
			err = p.Enqueue(ctx, records[i], nil)
		}
	}
	return errors.Join(err, p.Close(ctx))
}

// checkTopic finds a typo at once, where a producer would wait for the topic to appear.
func (c *Cluster) checkTopic(topic string) error {
	if _, known := c.running().Partition(topic, 0); !known && !c.autoCreates && c.Controller() >= 0 {
		return fmt.Errorf("there is no topic %q; add it to Config.Topics", topic)
	}
	return nil
}

// spreader deals out the records without a key, which a producer would keep in one batch.
type spreader struct {
	keyed   producer.Partitioner
	cluster *Cluster
}

func (s spreader) Partition(record ottla.Record, cluster *metadata.Cluster) int32 {
	if record.Key != nil {
		return s.keyed.Partition(record, cluster)
	}
	c := s.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.nextSeeded[record.Topic] % int32(len(cluster.Partitions(record.Topic)))
	c.nextSeeded[record.Topic] = next + 1
	return next
}

// Read returns all that a consumer could read of a topic now, by partition and
// offset. That leaves out aborted transactions, and stops at an open one.
func (c *Cluster) Read(topic string) (messages []consumer.Message) {
	c.t.Helper()
	c.must(fmt.Sprintf("Read(%q)", topic), func(ctx context.Context) (err error) {
		if _, known := c.running().Partition(topic, 0); !known && c.Controller() >= 0 {
			return hopeless{errors.New("there is no such topic")}
		}
		messages, err = c.readTopic(ctx, topic)
		return err
	})
	return messages
}

// WaitForRecords is Read, once it has at least so many messages.
func (c *Cluster) WaitForRecords(topic string, count int) (messages []consumer.Message) {
	c.t.Helper()
	c.must(fmt.Sprintf("WaitForRecords(%q, %d)", topic, count), func(ctx context.Context) (err error) {
		messages, err = c.readTopic(ctx, topic)
		if err == nil && len(messages) < count {
			err = fmt.Errorf("it has %d%s", len(messages), sample(messages))
		}
		return err
	})
	return messages
}

func sample(messages []consumer.Message) string {
	const shown = 10
	var text strings.Builder
	for _, m := range messages[:min(shown, len(messages))] {
		fmt.Fprintf(&text, "\n  %v at %d: key %.40q, value %.80q", m.TopicPartition(), m.Offset, m.Key, m.Value)
	}
	if len(messages) > shown {
		fmt.Fprintf(&text, "\n  and %d more", len(messages)-shown)
	}
	return text.String()
}

func (c *Cluster) readTopic(ctx context.Context, topic string) (all []consumer.Message, err error) {
	partitions, err := c.partitions(topic)
	for _, p := range partitions {
		r, err := c.readPartition(ctx, p, 0, math.MaxInt)
		if err != nil {
			return nil, err
		}
		all = append(all, r.messages...)
	}
	return all, err
}

const (
	latestOffset, earliestOffset = -1, -2
	readCommitted                = 1
)

// reading is a part of a partition.
type reading struct {
	messages []consumer.Message
	end      int64 // the last stable offset
	hidden   bool  // there is more: behind an open transaction, or written meanwhile
}

// readPartition reads from an offset to the end, or until it has enough messages.
func (c *Cluster) readPartition(ctx context.Context, p metadata.Partition, from int64, enough int) (r reading, err error) {
	if p.Leader < 0 {
		return r, fmt.Errorf("%v has no leader", p.TopicPartition)
	}
	start, err := c.listOffset(ctx, p, earliestOffset)
	if err == nil {
		r.end, err = c.listOffset(ctx, p, latestOffset)
	}
	from = max(from, start)
	// A look for one message, as at a group's lag, must not cost more with a longer backlog.
	fetchBytes := int32(4 << 20)
	if enough == 1 {
		fetchBytes = 16 << 10
	}
	for err == nil {
		if len(r.messages) >= enough {
			return r, nil
		}
		var got kmsg.FetchResponseTopicPartition
		got, err = c.fetch(ctx, p, min(from, r.end), fetchBytes)
		if err != nil {
			break
		}
		if from >= r.end || len(got.RecordBatches) == 0 {
			r.hidden = got.HighWatermark > r.end
			return r, nil
		}
		r.messages, from, err = appendMessages(r.messages, p.TopicPartition, got, from, enough)
		r.end = max(r.end, from)
	}
	return r, fmt.Errorf("%v on node %d: %w", p.TopicPartition, p.Leader, err)
}

func (c *Cluster) listOffset(ctx context.Context, p metadata.Partition, which int64) (int64, error) {
	resp, err := ask[*kmsg.ListOffsetsResponse](ctx, c, p.Leader, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: readCommitted,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: p.Partition, CurrentLeaderEpoch: p.LeaderEpoch, Timestamp: which},
		}}},
	})
	if err != nil {
		return 0, err
	}
	got := resp.Topics[0].Partitions[0]
	return got.Offset, protocol.ErrorFor(got.ErrorCode)
}

func (c *Cluster) fetch(ctx context.Context, p metadata.Partition, from int64, bytes int32) (got kmsg.FetchResponseTopicPartition, err error) {
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition = p.Partition
	want.CurrentLeaderEpoch = p.LeaderEpoch
	want.FetchOffset = from
	want.PartitionMaxBytes = bytes
	req := kmsg.NewPtrFetchRequest()
	req.Version = 12
	req.ReplicaID = -1
	req.IsolationLevel = readCommitted
	req.MaxBytes = math.MaxInt32
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
	resp, err := ask[*kmsg.FetchResponse](ctx, c, p.Leader, req)
	if err != nil {
		return got, err
	}
	got = resp.Topics[0].Partitions[0]
	return got, protocol.ErrorFor(got.ErrorCode)
}

// appendMessages shares no code with package consumer, so that it can be a judge of it.
func appendMessages(messages []consumer.Message, tp metadata.TopicPartition, got kmsg.FetchResponseTopicPartition, from int64, enough int) (_ []consumer.Message, next int64, err error) {
	aborted, data := got.AbortedTransactions, got.RecordBatches
	next = from
	for {
		var batch wire.Batch
		batch, data, err = wire.NextBatch(data)
		if batch == nil || len(messages) >= enough {
			return messages, next, err
		}
		h := batch.Header()
		inAborted := func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return a.ProducerID == h.ProducerID && a.FirstOffset <= h.LastOffset()
		}
		next = h.LastOffset() + 1
		switch {
		case h.Attributes.Has(wire.Control):
			aborted = slices.DeleteFunc(aborted, inAborted)
		case !h.Attributes.Has(wire.Transactional) || !slices.ContainsFunc(aborted, inAborted):
			messages, err = appendBatch(messages, tp, batch, from, enough)
			if err != nil {
				return nil, 0, err
			}
		}
	}
}

func appendBatch(messages []consumer.Message, tp metadata.TopicPartition, batch wire.Batch, from int64, enough int) ([]consumer.Message, error) {
	h := batch.Header()
	data, err := batch.Records(nil)
	for err == nil && len(data) > 0 && len(messages) < enough {
		var r wire.Record
		data, err = r.Decode(data)
		if err == nil && h.BaseOffset+int64(r.OffsetDelta) >= from {
			messages = append(messages, consumer.Message{
				Record:    ottla.Record{Topic: tp.Topic, Key: r.Key, Value: r.Value, Headers: r.AppendHeaders(nil), Time: time.UnixMilli(h.RecordTime(&r))},
				Partition: tp.Partition, LeaderEpoch: h.LeaderEpoch, Offset: h.BaseOffset + int64(r.OffsetDelta),
				ProducerID: h.ProducerID, ProducerEpoch: h.ProducerEpoch, LogAppendTime: h.Attributes.Has(wire.LogAppendTime),
			})
		}
	}
	return messages, err
}
