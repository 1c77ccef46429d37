package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const fetchBytes = 4 << 20

// Conn is one user's way to the topic. Its connections end with its client.
type Conn struct {
	client *ottla.Client
	admin  *admin.Admin
}

// NewConn does no I/O.
func NewConn(client *ottla.Client) *Conn { return &Conn{client, admin.New(client)} }

// unusableError is a fault of the topic that no retry cures.
type unusableError struct{ error }

func unusable(format string, args ...any) error { return unusableError{fmt.Errorf(format, args...)} }

// Sync reads to the end of the topic. It fetches even if there is nothing new,
// which is how the broker gets to say whether this user may read.
//
// It does not use a consumer, which would cost each request a connection and a login.
func (s *Store) Sync(ctx context.Context, c *Conn) error {
	retriable := func(err error) bool { return !errors.As(err, new(unusableError)) && core.Retriable(err) }
	return core.Retry{Rule: retriable}.Do(ctx, func(ctx context.Context) error {
		if err := s.readToEnd(ctx, c); err != nil {
			return fmt.Errorf("topic %s: %w", s.topic, err)
		}
		return nil
	})
}

func (s *Store) readToEnd(ctx context.Context, c *Conn) error {
	leader, err := s.findLeader(ctx, c)
	if errors.Is(err, protocol.ErrUnknownTopicOrPartition) && s.nextOffset() == 0 {
		return nil // The first change creates the topic.
	} else if err != nil {
		return err
	}
	end, err := s.latestOffset(ctx, c, leader)
	if err != nil {
		return err
	}
	for {
		from := s.nextOffset()
		highWatermark, err := s.fetch(ctx, c, leader, from)
		if err != nil {
			return err
		}
		// Compaction may since have dropped records in favour of later ones, so the end moves on.
		end = max(end, highWatermark)
		if next := s.nextOffset(); next >= end {
			return nil
		} else if next == from {
			return protocol.ErrOffsetNotAvailable // A quota has held the records back, or the leader is new.
		}
	}
}

// findLeader also makes sure that the topic is the one that was read so far. Only its first partition is used.
func (s *Store) findLeader(ctx context.Context, c *Conn) (leader admin.Target, err error) {
	resp, err := c.admin.Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.topic}}})
	if err != nil {
		return leader, err
	}
	for _, topic := range resp.(*kmsg.MetadataResponse).Topics {
		if topic.ErrorCode != 0 {
			return leader, protocol.ErrorFor(topic.ErrorCode)
		}
		if !s.isTopic(topic.TopicID) {
			return leader, unusable("it was deleted and made anew, so its ids would be given again; restart the registry to accept that")
		}
		for _, p := range topic.Partitions {
			if p.Partition == 0 && p.Leader >= 0 {
				return admin.ToNode(p.Leader), nil
			}
		}
	}
	return leader, protocol.ErrLeaderNotAvailable
}

// latestOffset fails while a new leader's high watermark is below what the old
// one acknowledged. A fetch would not, and a schema could then seem to be missing.
func (s *Store) latestOffset(ctx context.Context, c *Conn, leader admin.Target) (int64, error) {
	const latest = -1
	wanted := kmsg.NewListOffsetsRequestTopicPartition()
	wanted.Timestamp = latest
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: s.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{wanted}}}
	reply, err := c.admin.RequestTo(ctx, leader, req)
	if err != nil {
		return 0, err
	}
	topics := reply.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return 0, protocol.ErrUnknownServerError
	}
	return topics[0].Partitions[0].Offset, protocol.ErrorFor(topics[0].Partitions[0].ErrorCode)
}

// fetch applies the records from an offset on, and returns the partition's high watermark.
func (s *Store) fetch(ctx context.Context, c *Conn, leader admin.Target, from int64) (int64, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.FetchOffset, wanted.PartitionMaxBytes = from, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = fetchBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	reply, err := c.admin.RequestTo(ctx, leader, req)
	if err != nil {
		return 0, err
	}
	resp := reply.(*kmsg.FetchResponse)
	if resp.ErrorCode != 0 {
		return 0, protocol.ErrorFor(resp.ErrorCode)
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, protocol.ErrUnknownServerError
	}
	got := resp.Topics[0].Partitions[0]
	if err := protocol.ErrorFor(got.ErrorCode); errors.Is(err, protocol.ErrOffsetOutOfRange) {
		return 0, unusable("it has lost records, and no longer has offset %d: %w", from, err)
	} else if err != nil {
		return 0, err
	}
	if err := s.applyBatches(got.RecordBatches); err != nil {
		return 0, unusableError{err}
	}
	return got.HighWatermark, nil
}

func (s *Store) applyBatches(data []byte) error {
	for {
		batch, rest, err := wire.NextBatch(data)
		if batch == nil || err != nil {
			return err
		}
		if err := s.applyBatch(batch); err != nil {
			return err
		}
		data = rest
	}
}

func (s *Store) applyBatch(batch wire.Batch) error {
	if err := batch.CheckCRC(); err != nil {
		return err
	}
	header := batch.Header()
	records, err := batch.Records(nil)
	for err == nil && len(records) > 0 && !header.Attributes.Has(wire.Control) {
		var r wire.Record
		records, err = r.Decode(records)
		if err == nil {
			err = s.apply(header.BaseOffset+int64(r.OffsetDelta), string(r.Key), r.Value)
		}
	}
	if err == nil {
		s.skipTo(header.LastOffset() + 1)
	}
	return err
}

// prepareTopic creates the topic, or makes sure that the one which exists will keep what it is given.
func (s *Store) prepareTopic(ctx context.Context, c *Conn) error {
	_, err := s.findLeader(ctx, c)
	if errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
		err = c.admin.CreateTopics(ctx, admin.NewTopic{Name: s.topic, Partitions: 1, Configs: map[string]string{
			"cleanup.policy":                 "compact",
			"flush.messages":                 "1", // An id that a power cut took back would be given again.
			"unclean.leader.election.enable": "false",
			"max.message.bytes":              strconv.Itoa(maxRecordBytes),
			"segment.bytes":                  strconv.Itoa(2 * maxRecordBytes),
		}})
		if !errors.Is(err, protocol.ErrTopicAlreadyExists) {
			return err
		}
	}
	scope := admin.TopicScope(s.topic)
	var configs map[admin.Scope][]admin.ConfigEntry
	// On Kafka, the node that is asked may not have heard yet of a topic that another registry has just made.
	notHeardOf := func(err error) bool { return errors.Is(err, protocol.ErrUnknownTopicOrPartition) }
	err = core.Retry{Rule: notHeardOf}.Do(ctx, func(ctx context.Context) (err error) {
		configs, err = c.admin.DescribeConfigs(ctx, scope)
		return err
	})
	if errors.Is(err, protocol.ErrTopicAuthorizationFailed) {
		return nil // Whoever wrote the ACLs has made the topic, and writing needs no DescribeConfigs.
	} else if err != nil {
		return err
	}
	for _, entry := range configs[scope] {
		if entry.Name == "cleanup.policy" && entry.Value != "compact" {
			return unusable("topic %s has cleanup.policy=%s, which would delete schemas as they age; set it to compact", s.topic, entry.Value)
		}
	}
	return nil
}
