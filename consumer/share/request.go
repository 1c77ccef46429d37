package share

// This turns a session's request into Kafka's, and reads the reply. It runs outside the loop.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// fetchBytes bounds one reply, but for a batch that is larger.
	fetchBytes = 8 << 20
	// closingEpoch is the session epoch that ends a session.
	closingEpoch = -1
	// recordLimit is the acquire mode in which a broker locks no more records than were asked for (KIP-1206).
	recordLimit = 1
)

type requestKind int

const (
	fetchRecords requestKind = iota
	acknowledge
	closeSession
)

// acknowledgement is what one request says of one acquisition.
type acknowledgement struct {
	*acquisition
	sent []batch
}

type request struct {
	kind          requestKind
	group, member string
	conn          *conn.Conn // If it is nil, do sets it.
	epoch         int32
	acks          map[partitionID][]acknowledgement

	// The rest is for a fetch.
	partitions   []*partition // Those of a topic are together.
	listed       []*partition // Those that are not in partitions are to be forgotten.
	maxRecords   int
	wholeBatches bool
	wait         time.Duration
}

type reply struct {
	err        error // It ends the session.
	sentAt     time.Time
	lockTime   time.Duration
	partitions map[partitionID]partitionReply
}

type partitionReply struct {
	answered   bool
	err        error
	ackErr     error
	acquired   []acquired
	unreadable *consumer.Error // It is about the batch after the records of acquired.
}

// acquired is a run of offsets that have been locked. Its records end early if the reply lacks some.
type acquired struct {
	offsets  records.Range
	delivery int
	records  records.Cursor
}

var errUnanswered = errors.New("the broker's reply leaves out the partition")

// acknowledged returns the error of a partition's acknowledgements.
func (r *reply) acknowledged(id partitionID) error {
	if !r.partitions[id].answered {
		return errUnanswered
	}
	return r.partitions[id].ackErr
}

// do closes the connection if the session is over, so that the broker releases its records at once.
func (r *request) do(ctx context.Context, pool *core.Pool, node metadata.Node, scratch *records.Scratch) (result reply) {
	if r.conn == nil {
		r.conn, result.err = pool.Conn(ctx, node)
		if result.err != nil {
			return result
		}
	}
	result.sentAt, result.partitions = time.Now(), map[partitionID]partitionReply{}
	result.err = checkSupport(r.conn)
	switch {
	case result.err != nil:
	case r.kind == fetchRecords:
		result.err = r.fetch(ctx, &result, scratch)
	default:
		result.err = r.acknowledge(ctx, &result)
	}
	if result.err != nil || r.kind == closeSession {
		r.conn.Close()
	}
	return result
}

// batchesOf returns a partition's batches in the order of their offsets, as brokers demand.
func (r *request) batchesOf(id partitionID) (batches []batch) {
	for _, ack := range r.acks[id] {
		batches = append(batches, ack.sent...)
	}
	slices.SortFunc(batches, func(a, b batch) int { return cmp.Compare(a.From, b.From) })
	return batches
}

func (r *request) acknowledge(ctx context.Context, result *reply) error {
	request := &kmsg.ShareAcknowledgeRequest{GroupID: &r.group, MemberID: &r.member, ShareSessionEpoch: r.epoch}
	if r.kind == closeSession {
		request.ShareSessionEpoch = closingEpoch
	}
	for id := range r.acks {
		part := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: id.number}
		for _, b := range r.batchesOf(id) {
			request.IsRenewAck = request.IsRenewAck || b.as == renew
			part.AcknowledgementBatches = append(part.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: b.From, LastOffset: b.To - 1, AcknowledgeTypes: []int8{int8(b.as)},
			})
		}
		i := slices.IndexFunc(request.Topics, func(t kmsg.ShareAcknowledgeRequestTopic) bool { return t.TopicID == id.topic })
		if i < 0 {
			i = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: id.topic})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, part)
	}
	answer, err := r.conn.Do(ctx, request, conn.Options{CloseOnCancel: true})
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ShareAcknowledgeResponse)
	result.lockTime = time.Duration(response.AcquisitionLockTimeoutMillis) * time.Millisecond
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			result.partitions[partitionID{topic.TopicID, p.Partition}] = partitionReply{answered: true, ackErr: brokerError(p.ErrorCode, p.ErrorMessage)}
		}
	}
	return brokerError(response.ErrorCode, response.ErrorMessage)
}

func (r *request) fetchRequest() *kmsg.ShareFetchRequest {
	request := &kmsg.ShareFetchRequest{
		GroupID: &r.group, MemberID: &r.member, ShareSessionEpoch: r.epoch,
		MaxWaitMillis: int32(r.wait.Milliseconds()), MinBytes: 1, MaxBytes: fetchBytes,
		MaxRecords: int32(r.maxRecords), BatchSize: int32(r.maxRecords),
	}
	if !r.wholeBatches {
		request.ShareAcquireMode = recordLimit
	}
	wanted := make(map[partitionID]bool, len(r.partitions))
	for i, p := range r.partitions {
		wanted[p.id] = true
		if i == 0 || p.id.topic != r.partitions[i-1].id.topic {
			request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: p.id.topic})
		}
		part := kmsg.ShareFetchRequestTopicPartition{Partition: p.id.number}
		for _, b := range r.batchesOf(p.id) {
			part.AcknowledgementBatches = append(part.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: b.From, LastOffset: b.To - 1, AcknowledgeTypes: []int8{int8(b.as)},
			})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, part)
	}
	for _, p := range r.listed {
		if !wanted[p.id] {
			request.ForgottenTopicsData = append(request.ForgottenTopicsData,
				kmsg.ShareFetchRequestForgottenTopicsData{TopicID: p.id.topic, Partitions: []int32{p.id.number}})
		}
	}
	return request
}

func (r *request) fetch(ctx context.Context, result *reply, scratch *records.Scratch) error {
	answer, err := r.conn.Do(ctx, r.fetchRequest(), conn.Options{Wait: r.wait, CloseOnCancel: true})
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ShareFetchResponse)
	result.lockTime = time.Duration(response.AcquisitionLockTimeoutMillis) * time.Millisecond
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			part := partitionReply{answered: true, err: brokerError(p.ErrorCode, p.ErrorMessage), ackErr: brokerError(p.AcknowledgeErrorCode, p.AcknowledgeErrorMessage)}
			// The records of slow handlers are copied, so that one of them does not keep a whole reply alive.
			part.acquired, part.unreadable = readAcquired(p, !r.wholeBatches, scratch)
			result.partitions[partitionID{topic.TopicID, p.Partition}] = part
		}
	}
	return brokerError(response.ErrorCode, response.ErrorMessage)
}

// readAcquired picks the records that are locked from the batches, which come whole.
func readAcquired(p *kmsg.ShareFetchResponseTopicPartition, detach bool, scratch *records.Scratch) (runs []acquired, unreadable *consumer.Error) {
	slices.SortFunc(p.AcquiredRecords, func(a, b kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	var end int64
	for _, locked := range p.AcquiredRecords {
		if locked.FirstOffset < end || locked.LastOffset < locked.FirstOffset || locked.LastOffset == math.MaxInt64 {
			err := fmt.Errorf("the broker has locked offsets %d to %d, which cannot be: %w", locked.FirstOffset, locked.LastOffset, protocol.ErrCorruptMessage)
			return nil, &consumer.Error{Offset: -1, Err: err}
		}
		if last := len(runs) - 1; last >= 0 && end == locked.FirstOffset && runs[last].delivery == int(locked.DeliveryCount) {
			runs[last].offsets.To = locked.LastOffset + 1
		} else {
			runs = append(runs, acquired{offsets: records.Range{From: locked.FirstOffset, To: locked.LastOffset + 1}, delivery: int(locked.DeliveryCount)})
		}
		end = locked.LastOffset + 1
	}
	if len(runs) == 0 {
		return nil, nil
	}
	// A broker leaves aborted records out of what it locks, if the group's settings say so.
	segment, _, scanErr := records.Scan(p.Records, records.Position{Offset: runs[0].offsets.From, Epoch: records.NoEpoch}, nil)
	cursor, cutErr := segment.Cut(math.MaxInt, false, scratch)
	read := segment.From().Offset
	if err := cmp.Or(cutErr, scanErr); err != nil && read < end {
		unreadable = &consumer.Error{Offset: read, Err: err}
	}
	for i := range runs {
		// An offset without a record is accepted as a gap, but only as far as the batches have been read.
		present := runs[i].offsets
		present.To = max(min(present.To, read), present.From)
		runs[i].records = cursor.Take(present, detach)
	}
	return runs, unreadable
}
