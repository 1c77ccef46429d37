package broker

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const (
	firstFetchWithIDs = 13
	readCommitted     = 1
)

// fetchTarget is one partition of a Fetch request.
type fetchTarget struct {
	topic     string
	partition *replica.Partition // nil if it could not be found
	want      *kmsg.FetchRequestTopicPartition
	result    *kmsg.FetchResponseTopicPartition
	records   log.Slice
	err       error // of the last read
}

func (n *node) fetch(ctx context.Context, from *caller, req *kmsg.FetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	if req.SessionEpoch > 0 {
		// No session is ever granted, so the client must be continuing one with another broker.
		resp.ErrorCode = int16(protocol.ErrFetchSessionIDNotFound)
		return resp
	}
	reply := n.planFetch(req, resp)
	limit := min(int(req.MaxBytes), n.settings.maxFetchBytes)
	if !reply.read(limit, int(req.MinBytes)) && req.MaxWaitMillis > 0 {
		from.parking()
		reply.await(ctx, time.Duration(req.MaxWaitMillis)*time.Millisecond, limit, int(req.MinBytes))
	}
	for _, t := range reply.targets {
		if size := t.records.Len(); size > 0 {
			n.metrics.bytesOut.Record(t.topic, float64(size))
		} else if t.err != nil && t.err != protocol.ErrUnknownTopicOrPartition { // a deleted topic must not get a series again
			n.noteStorageError(t.topic, t.want.Partition, t.err)
			n.metrics.fetchErrors.Record(t.topic, 1)
		}
	}
	return reply
}

// planFetch lays out the response, and finds each partition once for all the reads that follow.
func (n *node) planFetch(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) *fetchReply {
	total := 0
	for _, topic := range req.Topics {
		total += len(topic.Partitions)
	}
	reply := &fetchReply{FetchResponse: resp, targets: make([]fetchTarget, 0, total)}
	resp.Topics = make([]kmsg.FetchResponseTopic, len(req.Topics))
	for i, topic := range req.Topics {
		ref := n.resolve(topicRef{topic.Topic, topic.TopicID, req.Version >= firstFetchWithIDs})
		results := make([]kmsg.FetchResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: results}
		for j := range topic.Partitions {
			t := fetchTarget{topic: ref.name, want: &topic.Partitions[j], result: &results[j]}
			t.result.Default()
			t.result.Partition, t.result.HighWatermark = t.want.Partition, -1
			t.result.RecordBatches = []byte{} // librdkafka cannot parse a null
			if req.IsolationLevel == readCommitted {
				t.result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			}
			p, err := n.replica(ref, t.want.Partition)
			if err == nil && (req.ReplicaID >= 0 || req.ReplicaState.ID >= 0) {
				err = protocol.ErrNotLeaderOrFollower // no partition has followers
			}
			if t.result.ErrorCode = errorCode(err); err == nil {
				t.partition = p
			}
			reply.targets = append(reply.targets, t)
		}
	}
	return reply
}

// read fills the reply afresh, and reports whether it should be sent now.
func (r *fetchReply) read(maxBytes, minBytes int) (ready bool) {
	r.release()
	size := 0
	for i := range r.targets {
		t := &r.targets[i]
		if t.partition == nil {
			ready = true
			continue
		}
		got, err := t.partition.Read(replica.Fetch{
			Offset: t.want.FetchOffset, LeaderEpoch: t.want.CurrentLeaderEpoch, LastFetchedEpoch: t.want.LastFetchedEpoch,
			MaxBytes: max(0, min(int(t.want.PartitionMaxBytes), maxBytes-size)), AtLeastOne: size == 0,
		})
		t.records, t.err = got.Records, err
		t.result.ErrorCode, t.result.LogStartOffset = errorCode(err), got.LogStart
		t.result.HighWatermark, t.result.LastStableOffset = got.HighWatermark, got.HighWatermark
		if got.Diverging != nil {
			t.result.DivergingEpoch.Epoch, t.result.DivergingEpoch.EndOffset = got.Diverging.Epoch, got.Diverging.End
		}
		size += t.records.Len()
		// Waiting cannot add to a partition that already has more than was read.
		behind := t.records.Len() > 0 && t.records.NextOffset() < got.HighWatermark
		ready = ready || err != nil || got.Diverging != nil || behind
	}
	return ready || size >= minBytes || len(r.targets) == 0
}

// await reads again whenever one of the partitions changes, until the reply is ready or the wait is over.
func (r *fetchReply) await(ctx context.Context, maxWait time.Duration, maxBytes, minBytes int) {
	waiter := replica.NewWaiter()
	for _, t := range r.targets {
		t.partition.Watch(waiter)
	}
	defer func() {
		for _, t := range r.targets {
			t.partition.Unwatch(waiter)
		}
	}()
	timer := time.NewTimer(maxWait)
	defer timer.Stop()
	for !r.read(maxBytes, minBytes) {
		select {
		case <-waiter:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}
