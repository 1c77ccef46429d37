package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const (
	firstFetchFromFollower = 11
	firstFetchWithIDs      = 13
	firstFetchWithBrokers  = 16
	readUncommitted        = 0
	readCommitted          = 1

	// newsDelay is how long a follower's fetch waits for records to carry a new
	// high watermark. Sent alone at once, it would double the fetches of a busy partition.
	newsDelay = 2 * time.Millisecond
)

// fetchTarget is one partition of a Fetch request.
type fetchTarget struct {
	topic     string
	partition *replica.Partition // nil if it could not be found
	want      *kmsg.FetchRequestTopicPartition
	result    *kmsg.FetchResponseTopicPartition
	records   log.Slice
	err       error // of the last read
	led       bool  // a read has found the node leading
	news      bool  // for a follower, in the last read
}

func (n *node) fetch(ctx context.Context, from *caller, req *kmsg.FetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	if req.SessionEpoch > 0 {
		// No session is ever granted, so the client must be continuing one with another broker.
		resp.ErrorCode = int16(protocol.ErrFetchSessionIDNotFound)
		return resp
	}
	reply := n.planFetch(req, resp)
	if ready, _ := reply.read(); !ready && req.MaxWaitMillis > 0 {
		from.parking()
		delay := newsDelay
		if n.settings.replication.RackAware {
			delay = 0 // consumers wait for it
		}
		reply.await(ctx, time.Duration(req.MaxWaitMillis)*time.Millisecond, delay, from.nextRequest)
	}
	n.concludeFetch(reply)
	return reply
}

// planFetch lays out the response, and finds each partition once for all the reads that follow.
func (n *node) planFetch(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) *fetchReply {
	total := 0
	for _, topic := range req.Topics {
		total += len(topic.Partitions)
	}
	reply := &fetchReply{
		FetchResponse: resp, targets: make([]fetchTarget, 0, total),
		minBytes: int(req.MinBytes), maxBytes: min(int(req.MaxBytes), n.settings.maxFetchBytes),
		consumer: replica.Consumer{AnyReplica: req.Version >= firstFetchFromFollower, Rack: req.Rack, Committed: req.IsolationLevel == readCommitted},
		follower: replica.Follower{Node: max(req.ReplicaID, req.ReplicaState.ID), BrokerEpoch: req.ReplicaState.Epoch},
	}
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
			var err error
			t.partition, err = n.replica(ref, t.want.Partition)
			if req.IsolationLevel != readUncommitted && req.IsolationLevel != readCommitted {
				t.partition, err = nil, protocol.ErrInvalidRequest
			}
			if t.result.ErrorCode = errorCode(err); err != nil {
				t.result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			}
			reply.targets = append(reply.targets, t)
		}
	}
	return reply
}

func (r *fetchReply) isForFollower() bool { return r.follower.Node >= 0 }

// read fills the reply afresh. It reports whether that should be sent now, or has news for a follower.
func (r *fetchReply) read() (ready, news bool) {
	r.release()
	size := 0
	for i := range r.targets {
		t := &r.targets[i]
		if t.partition == nil {
			ready = true
			continue
		}
		got, err := r.readTarget(t, replica.Fetch{
			Offset: t.want.FetchOffset, LeaderEpoch: t.want.CurrentLeaderEpoch, LastFetchedEpoch: t.want.LastFetchedEpoch,
			MaxBytes: max(0, min(int(t.want.PartitionMaxBytes), r.maxBytes-size)), AtLeastOne: size == 0, Led: t.led,
		})
		t.records, t.err, t.led, t.news = got.Records, err, t.led || got.Led, got.News
		t.result.ErrorCode, t.result.LogStartOffset, t.result.PreferredReadReplica = errorCode(err), got.LogStart, got.Preferred
		t.result.HighWatermark, t.result.LastStableOffset = got.HighWatermark, got.Stable
		t.result.AbortedTransactions = t.result.AbortedTransactions[:0]
		for _, a := range got.Aborted {
			t.result.AbortedTransactions = append(t.result.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
		}
		// Only a follower is told where the log lies, which spares it a ListOffsets.
		if err != nil && (!r.isForFollower() || !errors.Is(err, protocol.ErrOffsetOutOfRange)) {
			t.result.LogStartOffset, t.result.HighWatermark, t.result.LastStableOffset = -1, -1, -1
		}
		if got.Diverging != nil {
			t.result.DivergingEpoch.Epoch, t.result.DivergingEpoch.EndOffset = got.Diverging.Epoch, got.Diverging.End
		}
		size += t.records.Len()
		// Waiting cannot add to a partition that already has more than was read.
		ready = ready || err != nil || got.Diverging != nil || got.More || got.Preferred >= 0
		news = news || got.News
	}
	return ready || size >= r.minBytes || len(r.targets) == 0, news
}

func (r *fetchReply) readTarget(t *fetchTarget, f replica.Fetch) (replica.Fetched, error) {
	if !r.isForFollower() {
		return t.partition.Read(f, r.consumer)
	}
	from := r.follower
	from.LogStart = t.want.LogStartOffset
	return t.partition.ReadCopy(f, from)
}

// await reads again whenever one of the partitions changes, until the reply is ready or the
// wait is over. A follower's wait also ends soon after news, and at once at its next request.
func (r *fetchReply) await(ctx context.Context, maxWait, newsDelay time.Duration, nextRequest <-chan struct{}) {
	waiter, watch := replica.NewWaiter(), (*replica.Partition).WatchAppends
	if !r.isForFollower() {
		watch, nextRequest = (*replica.Partition).Watch, nil
	}
	for _, t := range r.targets {
		watch(t.partition, waiter)
	}
	defer func() {
		for _, t := range r.targets {
			t.partition.Unwatch(waiter)
		}
	}()
	timer, deadline := time.NewTimer(maxWait), time.Now().Add(maxWait)
	defer timer.Stop()
	for hurried := false; ; {
		ready, news := r.read()
		if ready || news && newsDelay == 0 {
			return
		}
		if news && !hurried {
			hurried = true
			timer.Reset(min(newsDelay, time.Until(deadline)))
		}
		select {
		case <-waiter:
		case <-timer.C:
			return
		case <-nextRequest:
			return
		case <-ctx.Done():
			return
		}
	}
}

// concludeFetch accounts for the last read, and adds where to go for partitions that are led elsewhere.
func (n *node) concludeFetch(r *fetchReply) {
	for _, t := range r.targets {
		if t.news && t.err == nil {
			t.partition.Told(r.follower.Node, t.result.LogStartOffset, t.result.HighWatermark)
		}
		if leader, epoch, ok := n.leaderHint(t.topic, t.want.Partition, t.result.ErrorCode); ok {
			t.result.CurrentLeader.LeaderID, t.result.CurrentLeader.LeaderEpoch = leader.ID, epoch
			if r.Version >= firstFetchWithBrokers && !slices.ContainsFunc(r.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.ID }) {
				r.Brokers = append(r.Brokers, kmsg.FetchResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: nullIfEmpty(leader.Rack)})
			}
		}
		switch size := t.records.Len(); {
		case size > 0 && r.isForFollower():
			n.metrics.bytesCopied.Record(t.topic, float64(size))
		case size > 0:
			n.metrics.bytesOut.Record(t.topic, float64(size))
		case t.err != nil && t.err != protocol.ErrUnknownTopicOrPartition: // a deleted topic must not get a series again
			n.noteStorageError(t.topic, t.want.Partition, t.err)
			if !r.isForFollower() {
				n.metrics.fetchErrors.Record(t.topic, 1)
			}
		}
	}
}
