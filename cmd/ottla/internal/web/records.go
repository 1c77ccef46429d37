package web

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

const (
	maxPageRows    = 200
	maxSearchBytes = 1024
)

// cursor has an offset for each partition.
type cursor map[int32]int64

type pageRequest struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"` // Nil means all partitions.
	Backward  bool   `json:"backward"`
	Search    string `json:"search"`
	Limit     int    `json:"limit"`

	// A partition is read from the first of these that is given, or else from one of its ends.
	Cursor cursor `json:"cursor"`
	Offset *int64 `json:"offset"`
	Time   *int64 `json:"time"`
	// Floor leaves out the records below it.
	Floor cursor `json:"floor"`
}

type pageReply struct {
	Records     []row   `json:"records"`
	Began       cursor  `json:"began"`
	Next        cursor  `json:"next"`
	Left        int64   `json:"left"` // It counts the offsets beyond Next.
	Scanned     int64   `json:"scanned"`
	Unavailable []int32 `json:"unavailable"`
}

func listRecords(ctx context.Context, v *userClient, req pageRequest) (pageReply, error) {
	if req.Limit < 1 || req.Limit > maxPageRows {
		return pageReply{}, httpErrorf(http.StatusBadRequest, "the limit is %d; a page has 1 to %d records", req.Limit, maxPageRows)
	} else if len(req.Search) > maxSearchBytes {
		return pageReply{}, httpErrorf(http.StatusBadRequest, "the search has %d bytes, and the limit is %d", len(req.Search), maxSearchBytes)
	}
	ranges, unavailable, err := v.readable(ctx, req.Topic, req.Partition)
	if err != nil {
		return pageReply{}, err
	}
	starts, err := req.starts(ctx, v, ranges)
	if err != nil {
		return pageReply{}, err
	}
	r := &reader{client: v.client, topic: req.Topic}
	defer r.close(ctx)
	p := pager{read: r.read, backward: req.Backward, search: newMatcher(req.Search), budget: pageBudget}
	reply := pageReply{Began: cursor{}, Next: cursor{}, Unavailable: unavailable}
	for _, number := range slices.Sorted(maps.Keys(ranges)) {
		unread := req.narrow(ranges[number], number, starts)
		p.scans = append(p.scans, &partitionScan{partition: number, unread: unread})
		reply.Began[number] = req.nearEnd(unread)
	}
	reply.Records, err = p.page(ctx, req.Limit)
	if err != nil {
		return pageReply{}, err
	}
	maps.Copy(reply.Next, req.Cursor) // This keeps the place of a partition that is offline.
	for _, l := range p.scans {
		rest := p.rest(l)
		reply.Next[l.partition] = req.nearEnd(rest)
		reply.Left += rest.to - rest.from
	}
	reply.Scanned = p.scanned
	return reply, nil
}

// starts returns where to begin, for the partitions of which the request says that.
func (req pageRequest) starts(ctx context.Context, v *userClient, ranges map[int32]span) (cursor, error) {
	starts := cursor{}
	var timed []metadata.TopicPartition
	for number := range ranges {
		if offset, ok := req.Cursor[number]; ok {
			starts[number] = offset
		} else if req.Offset != nil {
			starts[number] = *req.Offset
		} else if req.Time != nil {
			timed = append(timed, metadata.TopicPartition{Topic: req.Topic, Partition: number})
		}
	}
	if timed == nil {
		return starts, nil
	}
	found, err := v.admin.OffsetsAt(ctx, time.UnixMilli(max(0, *req.Time)), timed...)
	for partition, offset := range found {
		starts[partition.Partition] = offset
	}
	return starts, err
}

// narrow returns the part of what a partition holds that lies ahead of the request.
func (req pageRequest) narrow(held span, partition int32, starts cursor) span {
	within := func(offset int64) int64 { return min(max(offset, held.from), held.to) }
	held.from = within(req.Floor[partition])
	if start, ok := starts[partition]; ok && req.Backward {
		held.to = within(start)
	} else if ok {
		held.from = within(start)
	}
	return held
}

func (req pageRequest) nearEnd(s span) int64 {
	if req.Backward {
		return s.to
	}
	return s.from
}

// readable returns the offsets that a consumer of committed records can get
// from one partition of a topic or from all, and the partitions that do not answer.
func (v *userClient) readable(ctx context.Context, name string, only *int32) (spans map[int32]span, unavailable []int32, err error) {
	if err := wire.CheckTopicName(name); err != nil {
		return nil, nil, httpError{http.StatusBadRequest, err}
	}
	topics, err := v.admin.DescribeTopics(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	partitions := topics[0].Partitions
	if only != nil {
		if *only < 0 || int(*only) >= len(partitions) {
			return nil, nil, httpErrorf(http.StatusNotFound, "topic %s has partitions 0 to %d, and no partition %d", name, len(partitions)-1, *only)
		}
		partitions = partitions[*only:][:1]
	}
	ranges, err := v.ranges(ctx, admin.Topic{Partitions: partitions})
	if err != nil && len(ranges) == 0 {
		return nil, nil, err
	}
	spans, unavailable = map[int32]span{}, []int32{}
	for _, p := range partitions {
		if held, ok := ranges[p.TopicPartition]; ok {
			spans[p.Partition] = span{held.Start, max(held.Start, held.Stable)}
		} else {
			unavailable = append(unavailable, p.Partition)
		}
	}
	return spans, unavailable, nil
}

type recordRequest struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func showRecord(ctx context.Context, v *userClient, req recordRequest) (row, error) {
	ranges, _, err := v.readable(ctx, req.Topic, &req.Partition)
	held, led := ranges[req.Partition]
	if err != nil {
		return row{}, err
	} else if !led {
		return row{}, httpErrorf(http.StatusServiceUnavailable, "partition %d has no leader; start a node that holds it", req.Partition)
	}
	var found *row
	if held.from <= req.Offset && req.Offset < held.to {
		r := &reader{client: v.client, topic: req.Topic}
		defer r.close(ctx)
		_, err = r.read(ctx, map[int32]span{req.Partition: {req.Offset, req.Offset + 1}}, func(m consumer.Message) bool {
			found = new(newRow(m, detailLimits()))
			return true
		}, func(int) bool { return true })
	}
	if err != nil {
		return row{}, err
	} else if found == nil {
		return row{}, httpErrorf(http.StatusNotFound, "partition %d has no record at offset %d; retention or compaction may have removed it", req.Partition, req.Offset)
	}
	return *found, nil
}

type sendRequest struct {
	Topic     string         `json:"topic"`
	Partition *int32         `json:"partition"` // Nil leaves it to the key.
	Key       []byte         `json:"key"`
	Value     []byte         `json:"value"`
	Headers   []ottla.Header `json:"headers"`
}

type sendReply struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

func sendRecord(ctx context.Context, v *userClient, req sendRequest) (_ sendReply, err error) {
	// A topic that was deleted while the form was open must not come back by first use.
	if _, _, err := v.readable(ctx, req.Topic, req.Partition); err != nil {
		return sendReply{}, err
	}
	p, err := producer.New(v.client, producer.Config{MaxRecordBytes: maxBodyBytes, DeliveryTimeout: requestTimeout / 2})
	if err != nil {
		return sendReply{}, err
	}
	record := ottla.Record{Topic: req.Topic, Key: req.Key, Value: req.Value, Headers: req.Headers}
	var receipt producer.Receipt
	if req.Partition == nil {
		receipt, err = p.Send(ctx, record)
	} else {
		receipt, err = p.SendTo(ctx, *req.Partition, record)
	}
	_ = p.Close(ctx) // Send has told the outcome of the only record
	return sendReply{Partition: receipt.Partition, Offset: receipt.Offset}, err
}
