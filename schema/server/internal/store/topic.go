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
		topic, err := s.describe(ctx, c)
		if errors.Is(err, protocol.ErrUnknownTopicOrPartition) && s.nextOffset() == 0 {
			return nil // The first change creates the topic.
		} else if err != nil {
			return fmt.Errorf("topic %s: %w", s.topic, err)
		}
		for {
			end, err := s.fetch(ctx, c, topic)
			if err != nil {
				return fmt.Errorf("topic %s: %w", s.topic, err)
			}
			if s.nextOffset() >= end {
				return nil
			}
		}
	})
}

// describe returns the topic if it is the one that was read so far, and has one partition with a leader.
func (s *Store) describe(ctx context.Context, c *Conn) (topic kmsg.MetadataResponseTopic, err error) {
	resp, err := c.admin.Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.topic}}})
	if err != nil {
		return topic, err
	}
	topics := resp.(*kmsg.MetadataResponse).Topics
	if len(topics) != 1 {
		return topic, protocol.ErrUnknownServerError
	}
	topic = topics[0]
	switch {
	case topic.ErrorCode != 0:
		return topic, protocol.ErrorFor(topic.ErrorCode)
	case len(topic.Partitions) == 0:
		return topic, protocol.ErrLeaderNotAvailable
	case !s.isTopic(topic.TopicID):
		return topic, unusable("it was deleted and made anew, so its ids would be given again; restart the registry to accept that")
	}
	return topic, nil
}

// fetch applies the next records, and returns the partition's high watermark.
func (s *Store) fetch(ctx context.Context, c *Conn, topic kmsg.MetadataResponseTopic) (end int64, err error) {
	leader := int32(-1)
	for _, p := range topic.Partitions {
		if p.Partition == 0 {
			leader = p.Leader
		}
	}
	if leader < 0 {
		return 0, protocol.ErrLeaderNotAvailable
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.FetchOffset, wanted.PartitionMaxBytes = s.nextOffset(), fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = fetchBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	reply, err := c.admin.RequestTo(ctx, admin.ToNode(leader), req)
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
		return 0, unusable("it has lost records, and no longer has offset %d: %w", wanted.FetchOffset, err)
	} else if err != nil {
		return 0, err
	}
	if err := s.applyBatches(got.RecordBatches); err != nil {
		return 0, unusableError{err}
	}
	if next := s.nextOffset(); next == wanted.FetchOffset && next < got.HighWatermark {
		return 0, protocol.ErrOffsetNotAvailable // A quota has held the records back.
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
	_, err := s.describe(ctx, c)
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
	configs, err := c.admin.DescribeConfigs(ctx, scope)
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
