package api

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/shape"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &produceHandler{
			partitions: s.Partitions,
			verifier:   &batchVerifier{s.Partitions, s.Coordinators.Verifier, s.Settings.Static.Transactions.Version},
			metrics:    s.Metrics,
			quota:      newByteQuota(s, quota.ProducerByteRate),
		}
		r := serves(3, 13, guardProduce, h.handle).with(server.Traits{
			MaxBytes: math.MaxInt32, CheckBody: shape.CheckProduce, ReusesFrame: true, Parking: server.SaysWhenItParks,
			Pipelines: mayPipeline, Silent: isUnacknowledged, Readdress: readdress(s.View, readdressProduce),
		})
		r.advertisedOldest = 0 // Otherwise librdkafka before 2.11.1 quietly turns compression off.
		return r
	})
}

type produceHandler struct {
	partitions *cluster.Partitions
	verifier   *batchVerifier
	metrics    *metrics.Node
	quota      byteQuota
}

const (
	acksAll = -1

	firstProduceWithZstd  = 7
	firstProduceWithHints = 10
	firstProduceWithIDs   = 13
)

// pendingProduce is a Produce response that has to wait for the in-sync replicas before it is sent.
type pendingProduce struct {
	*kmsg.ProduceResponse
	handler  *produceHandler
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

func (h *produceHandler) handle(ctx context.Context, from *server.Client, req *kmsg.ProduceRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	var waiting []uncommitted
	var namedRecords int
	verified := h.verifier.verifyBatches(ctx, from, req)
	for i, topic := range req.Topics {
		ref := h.partitions.Resolve(cluster.TopicRef{Name: topic.Topic, ID: topic.TopicID, ByID: req.Version >= firstProduceWithIDs})
		results := make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: results}
		for j, part := range topic.Partitions {
			result := &results[j]
			result.Default()
			result.Partition = part.Partition
			p, err := h.partitions.Replica(ref, part.Partition)
			if cluster.IsInternal(ref.Name) {
				err = protocol.ErrInvalidTopic
			}
			if err != nil {
				h.fail(resp, ref.Name, result, err)
				continue
			}
			appended, err := h.appendBatch(req, ref.Name, p, part.Records, verified[&topic.Partitions[j]])
			if err != nil {
				h.metrics.ProduceErrors.Record(ref.Name, 1)
				h.partitions.LogStorageError(ref.Name, part.Partition, err)
				result.ErrorRecords = errorRecords(err, log.MaxRecordErrors-namedRecords)
				namedRecords += len(result.ErrorRecords)
				h.fail(resp, ref.Name, result, err)
				continue
			}
			result.BaseOffset = appended.Base
			result.LogAppendTime = appended.LogAppendTime
			result.LogStartOffset = appended.LogStart
			if req.Acks == acksAll && !appended.Committed {
				waiting = append(waiting, uncommitted{p, appended, result, ref.Name})
			}
		}
	}
	resp.ThrottleMillis = h.quota.chargeRequest(from)
	if len(waiting) > 0 {
		return &pendingProduce{resp, h, waiting, time.Now().Add(time.Duration(req.TimeoutMillis) * time.Millisecond)}
	}
	return resp
}

// Await returns the response once each of its appends is committed or has failed.
func (r *pendingProduce) Await(ctx context.Context) kmsg.Response {
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	for _, w := range r.waiting {
		err := w.partition.AwaitAcks(ctx, w.End, w.LeaderEpoch)
		if err != nil && err == ctx.Err() {
			err = fmt.Errorf("the in-sync replicas did not all get the batch in time, but may yet: %w", protocol.ErrRequestTimedOut)
		}
		if errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
			// That code tells a producer that nothing was written, and a consumer may have read the batch.
			err = fmt.Errorf("the partition was removed after the batch was appended: %w", protocol.ErrNotLeaderOrFollower)
		}
		if err != nil {
			r.handler.fail(r.ProduceResponse, w.topic, w.result, err)
		}
	}
	return r.ProduceResponse
}

// appendBatch takes a verification only with a transactional batch.
func (h *produceHandler) appendBatch(req *kmsg.ProduceRequest, topic string, p *replica.Partition, batch wire.Batch, verified *verification) (appended replica.Appended, err error) {
	switch {
	case req.Acks < acksAll || req.Acks > 1:
		err = protocol.ErrInvalidRequiredAcks
	case req.Version < firstProduceWithZstd && isZstd(batch):
		err = protocol.ErrUnsupportedCompressionType
	case len(batch) >= wire.BatchHeaderSize && binary.BigEndian.Uint64(batch) != 0:
		err = fmt.Errorf("a producer's batch must have the base offset 0: %w", protocol.ErrInvalidRecord)
	case verified != nil && verified.err != nil:
		err = verified.err
	case req.Acks == acksAll:
		err = p.CheckInSync()
	}
	if err != nil {
		return replica.Appended{}, err
	}
	if verified == nil {
		appended, err = p.Append(batch, replica.AnyEpoch)
	} else {
		appended, err = p.AppendVerified(batch, &verified.verification)
	}
	if err == nil && !appended.Duplicate {
		h.metrics.BytesIn.Record(topic, float64(len(batch)))
		h.metrics.RecordsIn.Record(topic, float64(appended.End-appended.Base))
	}
	return appended, err
}

// errorRecords names up to limit of the records for which a batch was refused.
func errorRecords(err error, limit int) []kmsg.ProduceResponseTopicPartitionErrorRecord {
	refusal, ok := errors.AsType[*log.Error](err)
	if !ok {
		return nil
	}
	return each(refusal.Records[:min(limit, len(refusal.Records))], func(r log.RecordError) kmsg.ProduceResponseTopicPartitionErrorRecord {
		return kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: nullIfEmpty(r.Message)}
	})
}

func isZstd(data []byte) bool {
	batch, _, err := wire.NextBatch(data)
	return err == nil && batch != nil && batch.Header().Attributes.Codec() == compress.Zstd
}

func (h *produceHandler) fail(resp *kmsg.ProduceResponse, topic string, result *kmsg.ProduceResponseTopicPartition, err error) {
	result.BaseOffset = -1
	result.LogAppendTime = -1
	result.LogStartOffset = -1
	result.ErrorCode = errorCode(err)
	if _, bare := err.(protocol.Error); !bare { //nolint:errorlint // A bare code has nothing to add.
		result.ErrorMessage = errorMessage(err)
	}
	leader, epoch, ok := h.partitions.LeaderHint(topic, result.Partition, result.ErrorCode)
	if !ok || resp.Version < firstProduceWithHints {
		return
	}
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = leader.ID, epoch
	if !slices.ContainsFunc(resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.ID }) {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: nullIfEmpty(leader.Rack)})
	}
}

// mayPipeline bounds the memory of the responses that a connection queues. They hold no records.
func mayPipeline(request kmsg.Request) bool {
	const maxEntries = 2048
	req := request.(*kmsg.ProduceRequest)
	entries := len(req.Topics)
	for _, topic := range req.Topics {
		entries += len(topic.Partitions)
	}
	return entries <= maxEntries
}

func isUnacknowledged(req kmsg.Request, resp kmsg.Response) (bool, error) {
	if req.(*kmsg.ProduceRequest).Acks != 0 {
		return false, nil
	}
	return true, checkUnacknowledged(resp)
}

// checkUnacknowledged turns a failure under acks=0 into a closed connection,
// which is all that such a producer can be told.
func checkUnacknowledged(resp kmsg.Response) error {
	produced, ok := resp.(*kmsg.ProduceResponse)
	if !ok {
		return server.ErrUnanswered
	}
	for _, topic := range produced.Topics {
		for _, result := range topic.Partitions {
			if err := protocol.ErrorFor(result.ErrorCode); err != nil {
				return fmt.Errorf("%w: a write with acks=0 to partition %d of %.300q failed: %w", server.ErrRefused, result.Partition, topic.Topic, err)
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
	allowed, rest := splitRefused(req.Topics, func(t kmsg.ProduceRequestTopic) int16 {
		if barred {
			return transactionDenied
		}
		return c.topicCode(opWrite, cluster.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= firstProduceWithIDs})
	})
	if rest == nil {
		return c.serve(req)
	}
	own := *req
	own.Topics = allowed
	answer := c.serve(&own)
	resp, _ := answer.(*kmsg.ProduceResponse)
	if waiting, ok := answer.(*pendingProduce); ok {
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

func readdressProduce(resp *kmsg.ProduceResponse, to addresses) {
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.ProduceResponseBroker) bool { return to.locate(b.NodeID, &b.Host, &b.Port) })
}
