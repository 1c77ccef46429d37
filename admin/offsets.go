package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// DatedOffset is a record's offset and its time.
type DatedOffset struct {
	Offset int64
	Time   time.Time
}

// Tiers is where a partition is divided between its leader's disk and remote storage.
type Tiers struct {
	LocalStart int64 // It is the oldest offset on the leader's disk.
	LastRemote int64 // It is the newest offset in remote storage, or -1.
	// FirstPending is the oldest offset that waits to be uploaded, or -1 if none does or the broker is older than Kafka 4.2.
	FirstPending int64
}

// query is one question to ListOffsets.
type query struct {
	time      int64 // It is in milliseconds, or is the code for one end of the log.
	isolation int8
}

const (
	latest, earliest               = -1, -2
	newestTime                     = -3
	earliestLocal, latestTiered    = -4, -5
	earliestPendingUpload          = -6
	readUncommitted, readCommitted = 0, 1
)

// since returns the first version of ListOffsets that knows the query, and the first Kafka
// that has that. An older broker may take its code for a time, and give a wrong offset.
func (q query) since() (version int16, kafka string) {
	switch q.time {
	case newestTime:
		return 7, "3.0"
	case earliestLocal, latestTiered:
		return 9, "3.9"
	case earliestPendingUpload:
		return 11, "4.2"
	}
	return 0, ""
}

// queryOffsets puts the queries to each partition's leader in turn, and joins its answers.
func queryOffsets[V any](ctx context.Context, a *Admin, partitions []metadata.TopicPartition, queries []query, join func([]DatedOffset) V) (map[metadata.TopicPartition]V, map[metadata.TopicPartition]error) {
	return call[metadata.TopicPartition, V]{route: toLeaders, ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, V]) error {
		answers := map[metadata.TopicPartition][]DatedOffset{}
		for _, q := range queries {
			offsets, err := listOffsets(ctx, x, q)
			if err != nil {
				return err
			}
			for tp, offset := range offsets {
				answers[tp] = append(answers[tp], offset)
				if len(answers[tp]) == len(queries) {
					x.done[tp] = join(answers[tp])
				}
			}
		}
		return nil
	}}.run(ctx, a, partitions)
}

// listOffsets records the partitions that fail, and returns the others' offsets.
func listOffsets[V any](ctx context.Context, x *exchange[metadata.TopicPartition, V], q query) (map[metadata.TopicPartition]DatedOffset, error) {
	offsets := map[metadata.TopicPartition]DatedOffset{}
	version, kafka := q.since()
	switch err := x.require(ctx, kmsg.ListOffsets, version, "this look-up needs Kafka "+kafka); {
	case q.time == earliestPendingUpload && errors.Is(err, protocol.ErrUnsupportedVersion):
		for _, tp := range x.keys {
			offsets[tp] = DatedOffset{Offset: -1}
		}
		return offsets, nil
	case err != nil:
		return nil, err
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = q.isolation
	for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: number, CurrentLeaderEpoch: -1, Timestamp: q.time})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := send[*kmsg.ListOffsetsResponse](ctx, x, req)
	if err != nil {
		return nil, err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if tp := partitionOf(topic.Topic, p.Partition); p.ErrorCode != 0 {
				x.failed[tp] = leaderError(p.ErrorCode, nil)
			} else {
				offsets[tp] = DatedOffset{p.Offset, timeOf(p.Timestamp)}
			}
		}
	}
	return offsets, nil
}
