package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	acksAll = -1

	firstProduceWithZstd  = 7
	firstProduceWithHints = 10
	firstProduceWithIDs   = 13
)

// produceReply is a Produce response that has to wait for the in-sync replicas before it is sent.
type produceReply struct {
	*kmsg.ProduceResponse
	node     *node
	waiting  []uncommitted
	deadline time.Time
}

// uncommitted is an append whose acknowledgement waits for the high watermark.
type uncommitted struct {
	partition *replica.Partition
	replica.Appended
	result *kmsg.ProduceResponseTopicPartition
	topic  string
}

func (n *node) produce(ctx context.Context, from *caller, req *kmsg.ProduceRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	var waiting []uncommitted
	cleared := n.clearBatches(ctx, from, req)
	for i, topic := range req.Topics {
		ref := n.resolve(topicRef{topic.Topic, topic.TopicID, req.Version >= firstProduceWithIDs})
		results := make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: results}
		for j, part := range topic.Partitions {
			result := &results[j]
			result.Default()
			result.Partition = part.Partition
			p, err := n.replica(ref, part.Partition)
			if isInternal(ref.name) {
				err = protocol.ErrInvalidTopic
			}
			if err != nil {
				n.failProduce(resp, ref.name, result, err)
				continue
			}
			appended, err := n.appendBatch(req, ref.name, p, part.Records, cleared[&topic.Partitions[j]])
			if err != nil {
				n.metrics.produceErrors.Record(ref.name, 1)
				n.noteStorageError(ref.name, part.Partition, err)
				n.failProduce(resp, ref.name, result, err)
				continue
			}
			result.BaseOffset = appended.Base
			result.LogAppendTime = appended.LogAppendTime
			result.LogStartOffset = appended.LogStart
			if req.Acks == acksAll && !appended.Committed {
				waiting = append(waiting, uncommitted{p, appended, result, ref.name})
			}
		}
	}
	if len(waiting) > 0 {
		return &produceReply{resp, n, waiting, time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond)}
	}
	return resp
}

// await returns the response once each of its appends is committed or has failed.
func (r *produceReply) await(ctx context.Context) *kmsg.ProduceResponse {
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	for _, w := range r.waiting {
		err := w.partition.AwaitAcks(ctx, w.End, w.LeaderEpoch)
		if err != nil && err == ctx.Err() {
			err = fmt.Errorf("the in-sync replicas did not all get the batch in time, but may yet: %w", protocol.ErrRequestTimedOut)
		}
		if err != nil {
			r.node.failProduce(r.ProduceResponse, w.topic, w.result, err)
		}
	}
	return r.ProduceResponse
}

// appendBatch takes a clearance only with a transactional batch.
func (n *node) appendBatch(req *kmsg.ProduceRequest, topic string, p *replica.Partition, batch wire.Batch, cleared *clearance) (appended replica.Appended, err error) {
	switch {
	case req.Acks < acksAll || req.Acks > 1:
		err = protocol.ErrInvalidRequiredAcks
	case req.Version < firstProduceWithZstd && isZstd(batch):
		err = protocol.ErrUnsupportedCompressionType
	case len(batch) >= wire.BatchHeaderSize && binary.BigEndian.Uint64(batch) != 0:
		err = fmt.Errorf("a producer's batch must have the base offset 0: %w", protocol.ErrInvalidRecord)
	case cleared != nil && cleared.err != nil:
		err = cleared.err
	case req.Acks == acksAll:
		err = p.CheckInSync()
	}
	if err != nil {
		return replica.Appended{}, err
	}
	if cleared == nil {
		appended, err = p.Append(batch, replica.AnyEpoch)
	} else {
		appended, err = p.AppendWithTicket(batch, &cleared.ticket)
	}
	if err == nil && !appended.Duplicate {
		n.metrics.bytesIn.Record(topic, float64(len(batch)))
		n.metrics.recordsIn.Record(topic, float64(appended.End-appended.Base))
	}
	return appended, err
}

func isZstd(data []byte) bool {
	batch, _, err := wire.NextBatch(data)
	return err == nil && batch != nil && batch.Header().Attributes.Codec() == compress.Zstd
}

func (n *node) failProduce(resp *kmsg.ProduceResponse, topic string, result *kmsg.ProduceResponseTopicPartition, err error) {
	result.BaseOffset = -1
	result.LogAppendTime = -1
	result.LogStartOffset = -1
	result.ErrorCode = errorCode(err)
	if _, bare := err.(protocol.Error); !bare { //nolint:errorlint // a bare code has nothing to add
		result.ErrorMessage = errorMessage(err)
	}
	if cause, ok := errors.AsType[*log.Error](err); ok && cause.Record >= 0 {
		result.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: cause.Record, ErrorMessage: result.ErrorMessage}}
	}
	leader, epoch, ok := n.leaderHint(topic, result.Partition, result.ErrorCode)
	if !ok || resp.Version < firstProduceWithHints {
		return
	}
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = leader.ID, epoch
	if !slices.ContainsFunc(resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.ID }) {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: nullIfEmpty(leader.Rack)})
	}
}

// checkUnacknowledged turns a failure under acks=0 into a closed connection,
// which is all that such a producer can be told.
func checkUnacknowledged(resp kmsg.Response) error {
	produced, ok := resp.(*kmsg.ProduceResponse)
	if !ok {
		return errUnanswered
	}
	for _, topic := range produced.Topics {
		for _, result := range topic.Partitions {
			if err := protocol.ErrorFor(result.ErrorCode); err != nil {
				return fmt.Errorf("%w: a write with acks=0 to partition %d of %.300q failed: %w", errRefused, result.Partition, topic.Topic, err)
			}
		}
	}
	return nil
}

func guardProduce(c call, req *kmsg.ProduceRequest) kmsg.Response {
	mayTransact := req.TransactionID != nil && c.transaction(opWrite, *req.TransactionID)
	barred := !mayTransact && slices.ContainsFunc(req.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			batch, _, err := wire.NextBatch(p.Records)
			return err == nil && batch != nil && batch.Header().Attributes&wire.Transactional != 0
		})
	})
	allowed, rest := screen(req.Topics, func(t kmsg.ProduceRequestTopic) int16 {
		if barred {
			return transactionDenied
		}
		return c.topicCode(opWrite, topicRef{t.Topic, t.TopicID, req.Version >= firstProduceWithIDs})
	})
	if rest == nil {
		return c.serve(req)
	}
	own := *req
	own.Topics = allowed
	answer := c.serve(&own)
	resp, _ := answer.(*kmsg.ProduceResponse)
	if waiting, ok := answer.(*produceReply); ok {
		resp = waiting.ProduceResponse
	} else if resp == nil {
		return nil
	}
	for _, r := range rest {
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{
			Topic: r.item.Topic, TopicID: r.item.TopicID,
			Partitions: each(r.item.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
				result := kmsg.NewProduceResponseTopicPartition()
				result.Partition = p.Partition
				result.ErrorCode = r.code
				result.BaseOffset = -1
				return result
			}),
		})
	}
	return answer
}
