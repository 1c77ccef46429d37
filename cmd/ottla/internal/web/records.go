package web

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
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

	// A partition is read from its cursor, but not from before the offset or the time. With none of them, it is read from one of its ends.
	Cursor cursor `json:"cursor"`
	Offset *int64 `json:"offset"`
	Time   *int64 `json:"time"`
	// Floor leaves out the records below it, which the live tail has already.
	Floor cursor `json:"floor"`
}

type pageReply struct {
	TopicID     string  `json:"topicId"`
	Records     []row   `json:"records"`
	Began       cursor  `json:"began"`
	Next        cursor  `json:"next"`
	Left        int64   `json:"left"` // It counts the offsets beyond Next.
	Scanned     int64   `json:"scanned"`
	Unavailable []int32 `json:"unavailable"`
	Warning     string  `json:"warning"`

	// Above a floor, Left is made up of records that would have been shown, others that do not match, and those that were not searched.
	Skipped    int64 `json:"skipped"`
	Unsearched int64 `json:"unsearched"`
}

func listRecords(ctx context.Context, v *userClient, req pageRequest) (pageReply, error) {
	if req.Limit < 1 || req.Limit > maxPageRows {
		return pageReply{}, httpErrorf(http.StatusBadRequest, "the limit is %d; a page has 1 to %d records", req.Limit, maxPageRows)
	} else if len(req.Search) > maxSearchBytes {
		return pageReply{}, httpErrorf(http.StatusBadRequest, "the search has %d bytes, and the limit is %d", len(req.Search), maxSearchBytes)
	}
	topic, err := v.readable(ctx, req.Topic, req.Partition)
	if err != nil {
		return pageReply{}, err
	}
	starts, err := req.starts(ctx, v, topic.spans)
	if err != nil {
		return pageReply{}, err
	}
	r := &reader{client: v.client, topic: req.Topic}
	defer r.close(ctx)
	p := pager{read: r.read, backward: req.Backward, search: newMatcher(req.Search), decoder: v.newDecoder(), budget: pageBudget}
	reply := pageReply{TopicID: topic.id, Began: cursor{}, Next: cursor{}, Unavailable: topic.unavailable}
	for _, number := range slices.Sorted(maps.Keys(topic.spans)) {
		unread := req.narrow(topic.spans[number], number, starts)
		p.scans = append(p.scans, &partitionScan{partition: number, unread: unread})
		reply.Began[number] = req.nearEnd(unread)
	}
	reply.Records, err = p.page(ctx, req.Limit)
	if err != nil {
		return pageReply{}, explained(req.Topic, err)
	}
	maps.Copy(reply.Next, req.Cursor) // This keeps the place of a partition that is offline.
	for _, l := range p.scans {
		rest := p.rest(l)
		reply.Next[l.partition] = req.nearEnd(rest)
		reply.Left += rest.to - rest.from
	}
	reply.Scanned = p.scanned
	switch {
	case req.Floor == nil:
	case p.search.matchesAll():
		reply.Skipped = reply.Left
	default:
		reply.Skipped, reply.Unsearched, err = p.countRest(ctx)
	}
	reply.Warning = p.decoder.warning()
	return reply, explained(req.Topic, err)
}

// starts returns where to begin, for the partitions of which the request says that.
func (req pageRequest) starts(ctx context.Context, v *userClient, ranges map[int32]span) (cursor, error) {
	starts := cursor{}
	var timed []metadata.TopicPartition
	for number := range ranges {
		switch {
		case req.Backward && req.Cursor != nil:
			starts[number] = 0 // A partition that the cursor lacks is new, and its records are not among the older ones.
		case req.Offset != nil:
			starts[number] = *req.Offset
		case req.Time != nil:
			timed = append(timed, metadata.TopicPartition{Topic: req.Topic, Partition: number})
		}
	}
	if timed != nil {
		found, err := v.admin.OffsetsAt(ctx, time.UnixMilli(max(0, *req.Time)), timed...)
		if err != nil {
			return nil, explained(req.Topic, err)
		}
		for partition, offset := range found {
			starts[partition.Partition] = offset
		}
	}
	for number, offset := range req.Cursor {
		starts[number] = max(starts[number], offset)
	}
	return starts, nil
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

// readableTopic is what a consumer of committed records can get from a topic now.
type readableTopic struct {
	id          string
	spans       map[int32]span
	unavailable []int32 // These partitions have no leader, or one that does not answer.
}

// readable looks at one partition of a topic, or at all.
func (v *userClient) readable(ctx context.Context, name string, only *int32) (readableTopic, error) {
	if err := wire.CheckTopicName(name); err != nil {
		return readableTopic{}, httpErrorf(http.StatusBadRequest, "%s", explain(name, err))
	}
	topics, err := v.admin.DescribeTopics(ctx, name)
	if err != nil {
		return readableTopic{}, explained(name, err)
	}
	partitions := topics[0].Partitions
	if only != nil {
		if *only < 0 || int(*only) >= len(partitions) {
			return readableTopic{}, httpErrorf(http.StatusNotFound, "topic %s has partitions 0 to %d, and no partition %d", name, len(partitions)-1, *only)
		}
		partitions = partitions[*only:][:1]
	}
	ranges, err := v.ranges(ctx, admin.Topic{Partitions: partitions})
	if err != nil && len(ranges) == 0 {
		return readableTopic{}, explained(name, err)
	}
	topic := readableTopic{id: topics[0].ID.String(), spans: map[int32]span{}, unavailable: []int32{}}
	for _, p := range partitions {
		if held, ok := ranges[p.TopicPartition]; ok {
			topic.spans[p.Partition] = span{held.Start, max(held.Start, held.Stable)}
		} else {
			topic.unavailable = append(topic.unavailable, p.Partition)
		}
	}
	return topic, nil
}

type recordRequest struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// TopicID, unless empty, keeps a later topic of the same name from answering with another record.
	TopicID string `json:"topicId"`
}

// holding returns what can be read of the partition in which a record is said to be.
func (v *userClient) holding(ctx context.Context, req recordRequest) (span, error) {
	topic, err := v.readable(ctx, req.Topic, &req.Partition)
	held, led := topic.spans[req.Partition]
	switch {
	case err != nil:
		return span{}, err
	case req.TopicID != "" && req.TopicID != topic.id:
		return span{}, httpErrorf(http.StatusNotFound, "this record is gone: its topic was deleted, and another has the name now")
	case !led:
		return span{}, httpErrorf(http.StatusServiceUnavailable, "partition %d has no leader; start a node that holds it", req.Partition)
	}
	return held, nil
}

func showRecord(ctx context.Context, v *userClient, req recordRequest) (row, error) {
	held, err := v.holding(ctx, req)
	if err != nil {
		return row{}, err
	}
	var found *row
	if held.from <= req.Offset && req.Offset < held.to {
		r := &reader{client: v.client, topic: req.Topic}
		defer r.close(ctx)
		_, err = r.read(ctx, map[int32]span{req.Partition: {req.Offset, req.Offset + 1}}, func(m consumer.Message) bool {
			d := v.newDecoder()
			decoded := &decodedMessage{Message: m}
			d.decode(ctx, decoded)
			found = new(newRow(decoded, detailLimits()))
			return true
		}, func(int) bool { return true })
	}
	if err != nil {
		return row{}, explained(req.Topic, err)
	} else if found == nil {
		return row{}, httpErrorf(http.StatusNotFound, "partition %d has no record at offset %d; retention or compaction may have removed it", req.Partition, req.Offset)
	}
	return *found, nil
}
