package web

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

const (
	// maxWaiting bounds the partitions of one request, each of which costs a fetch.
	maxWaiting = 100
	// peekBytes is the size of such a fetch. A larger batch still comes whole.
	peekBytes = 32 << 10
)

// place is an offset in a partition.
type place struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

type waitingRequest struct {
	Commits []place `json:"commits"`
}

// waitingRecord is the first that a group would read in a partition. It need not be at
// the commit, where there may be a transaction's marker, an aborted record or a gap.
// Its offset is -1 if nothing can be read, and its time if it has none.
type waitingRecord struct {
	place
	Time int64 `json:"time"`
}

// findWaiting leaves out the partitions that do not answer, or that the user may not read.
func findWaiting(ctx context.Context, v *userClient, req waitingRequest) ([]waitingRecord, error) {
	if len(req.Commits) > maxWaiting {
		return nil, httpErrorf(http.StatusBadRequest, "the request has %d partitions, and the limit is %d", len(req.Commits), maxWaiting)
	}
	commits := map[metadata.TopicPartition]int64{}
	for _, c := range req.Commits {
		commits[metadata.TopicPartition{Topic: c.Topic, Partition: c.Partition}] = c.Offset
	}
	asking, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	ranges, _ := v.admin.Offsets(asking, slices.Collect(maps.Keys(commits))...) // The list of groups tells of the failures.
	unread := map[string]map[int32]span{}
	found := []waitingRecord{}
	for tp, held := range ranges {
		from := max(commits[tp], held.Start)
		if from >= held.Stable {
			found = append(found, waitingRecord{place{tp.Topic, tp.Partition, unknown}, unknown})
			continue
		}
		if unread[tp.Topic] == nil {
			unread[tp.Topic] = map[int32]span{}
		}
		unread[tp.Topic][tp.Partition] = span{from, held.Stable}
	}
	reading, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	for topic, spans := range unread {
		found = append(found, firstRecords(reading, v, topic, spans)...)
	}
	return found, nil
}

func firstRecords(ctx context.Context, v *userClient, topic string, spans map[int32]span) (found []waitingRecord) {
	r := &reader{client: v.client, topic: topic, partitionBytes: peekBytes}
	defer r.close(ctx)
	firsts := map[int32]row{}
	finished, _ := r.read(ctx, spans, func(m consumer.Message) bool { // Those that it has not finished are left out.
		firsts[m.Partition] = newRow(&decodedMessage{Message: m}, rowLimits{})
		return true
	}, func(int) bool { return true })
	for _, number := range finished {
		first, ok := firsts[number]
		if !ok {
			first = row{Offset: unknown, Time: unknown}
		}
		found = append(found, waitingRecord{place{topic, number, first.Offset}, first.Time})
	}
	return found
}
