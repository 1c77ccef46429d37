package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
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

// Range is the offsets that a partition holds.
type Range struct {
	Start int64 // It is the oldest offset.
	// Stable is where the oldest open transaction begins, or End. Consumers of committed records stop there.
	Stable int64
	End    int64 // It is the high watermark, which follows the last replicated offset.
}

// Offsets returns the offsets that each partition holds.
func (a *Admin) Offsets(ctx context.Context, partitions ...metadata.TopicPartition) (map[metadata.TopicPartition]Range, error) {
	done, failed := a.ranges(ctx, partitions)
	return done, errorOf("list offsets", failed)
}

func (a *Admin) ranges(ctx context.Context, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]Range, map[metadata.TopicPartition]error) {
	// Each only grows, so asking in this order keeps them in order.
	queries := []query{{earliest, readUncommitted}, {latest, readCommitted}, {latest, readUncommitted}}
	return queryOffsets(ctx, a, partitions, queries, func(found []int64) Range { return Range{found[0], found[1], found[2]} })
}

// OffsetsAt returns the offset of each partition's first record whose time is at
// or after t, or the partition's end if there is no such record.
func (a *Admin) OffsetsAt(ctx context.Context, t time.Time, partitions ...metadata.TopicPartition) (map[metadata.TopicPartition]int64, error) {
	// The end comes first, so that a record written between the two is not passed over.
	queries := []query{{latest, readUncommitted}, {max(t.UnixMilli(), 0), readUncommitted}}
	done, failed := queryOffsets(ctx, a, partitions, queries, func(found []int64) int64 {
		if found[1] < 0 {
			return found[0]
		}
		return found[1]
	})
	return done, errorOf("list offsets by time", failed)
}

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

// DeleteRecords deletes each partition's records below an offset, for good.
func (a *Admin) DeleteRecords(ctx context.Context, before map[metadata.TopicPartition]int64) error {
	return call[metadata.TopicPartition, none]{
		route: rejectingNegative(before, toLeaders),
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
			req := kmsg.NewPtrDeleteRecordsRequest()
			for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
				topic := kmsg.DeleteRecordsRequestTopic{Topic: name}
				for _, number := range numbers {
					topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: number, Offset: before[partitionOf(name, number)]})
				}
				req.Topics = append(req.Topics, topic)
			}
			resp, err := send[*kmsg.DeleteRecordsResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					x.setResult(partitionOf(topic.Topic, p.Partition), none{}, leaderError(p.ErrorCode, nil))
				}
			}
			return nil
		},
	}.change(ctx, a, "delete records", keysOf(before))
}

// rejectingNegative keeps -1, which often stands for "unknown", from reaching a broker that reads it as "all".
func rejectingNegative(offsets map[metadata.TopicPartition]int64, route router[metadata.TopicPartition]) router[metadata.TopicPartition] {
	return func(ctx context.Context, a *Admin, keys []metadata.TopicPartition) func(metadata.TopicPartition) (metadata.Node, error) {
		nodeOf := route(ctx, a, keys)
		return func(tp metadata.TopicPartition) (metadata.Node, error) {
			if offsets[tp] < 0 {
				return metadata.Node{}, messageError{protocol.ErrOffsetOutOfRange, fmt.Sprintf("offset %d is negative", offsets[tp])}
			}
			return nodeOf(tp)
		}
	}
}
