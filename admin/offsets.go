package admin

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// query is one question to ListOffsets.
type query struct {
	time      int64 // It is in milliseconds, or is the code for one end of the log.
	isolation int8
}

const (
	latest, earliest               = -1, -2
	readUncommitted, readCommitted = 0, 1
)

// queryOffsets puts the queries to each partition's leader in turn, and joins its answers.
func queryOffsets[V any](ctx context.Context, a *Admin, partitions []metadata.TopicPartition, queries []query, join func([]int64) V) (map[metadata.TopicPartition]V, map[metadata.TopicPartition]error) {
	return call[metadata.TopicPartition, V]{route: toLeaders, ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, V]) error {
		answers := map[metadata.TopicPartition][]int64{}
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
func listOffsets[V any](ctx context.Context, x *exchange[metadata.TopicPartition, V], q query) (map[metadata.TopicPartition]int64, error) {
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
	offsets := map[metadata.TopicPartition]int64{}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if tp := partitionOf(topic.Topic, p.Partition); p.ErrorCode != 0 {
				x.failed[tp] = leaderError(p.ErrorCode, nil)
			} else {
				offsets[tp] = p.Offset
			}
		}
	}
	return offsets, nil
}
