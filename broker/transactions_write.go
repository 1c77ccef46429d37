package broker

// What the leader of a partition does for transactions: it has the coordinator
// vouch for a transaction's first write, and it appends the marker.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	firstProduceWithAbortable = 11
	firstProduceThatEnlists   = 12
	firstCommitWithAbortable  = 4
	firstCommitThatEnlists    = 5

	// markerTimeout is how long a request waits for its markers to be replicated.
	markerTimeout = 25 * time.Second
)

// clearance says whether a transactional batch may be appended.
type clearance struct {
	ticket replica.Ticket
	err    error
}

// clearBatches asks the coordinator, once, about each partition in which a request's
// transaction has not written yet. It returns an entry for each transactional batch.
func (n *node) clearBatches(ctx context.Context, from *caller, req *kmsg.ProduceRequest) map[*kmsg.ProduceRequestTopicPartition]*clearance {
	if req.TransactionID == nil {
		return nil
	}
	enlists := req.Version >= firstProduceThatEnlists && n.settings.transactions.Version >= bumpingTransactions
	e := txn.Enlistment{ID: *req.TransactionID, VerifyOnly: !enlists}
	all := map[*kmsg.ProduceRequestTopicPartition]*clearance{}
	var asked []*clearance
	for _, topic := range req.Topics {
		ref := n.resolve(topicRef{topic.Topic, topic.TopicID, req.Version >= firstProduceWithIDs})
		for i, part := range topic.Partitions {
			p, err := n.replica(ref, part.Partition)
			h, transactional := transactionalHeader(part.Records)
			if !transactional || isInternal(ref.name) {
				continue
			}
			c := &clearance{err: err}
			if all[&topic.Partitions[i]] = c; err == nil {
				c.ticket, c.err = p.Ticket(h.ProducerID, h.ProducerEpoch, h.BaseSequence)
			}
			switch c.ticket.FromZero = enlists; {
			case c.err != nil || c.ticket.Open:
			case len(asked) > 0 && (h.ProducerID != e.ProducerID || h.ProducerEpoch != e.ProducerEpoch):
				c.err = fmt.Errorf("the batches of one request have different producer ids or epochs: %w", protocol.ErrInvalidProducerIDMapping)
			default:
				e.ProducerID, e.ProducerEpoch = h.ProducerID, h.ProducerEpoch
				e.Partitions, asked = append(e.Partitions, metadata.TopicPartition{Topic: ref.name, Partition: part.Partition}), append(asked, c)
			}
		}
	}
	if len(asked) > 0 {
		for i, code := range n.enlistPartitions(ctx, from.parking, e) {
			asked[i].err = produceError(code, req.Version)
		}
	}
	return all
}

// transactionalHeader leaves a malformed batch to the log, which says what is wrong with it.
func transactionalHeader(data []byte) (h wire.BatchHeader, ok bool) {
	batch, _, err := wire.NextBatch(data)
	if err != nil || batch == nil {
		return h, false
	}
	h = batch.Header()
	return h, h.Attributes.Has(wire.Transactional) && !h.Attributes.Has(wire.Control) && h.ProducerID >= 0
}

// enlistPartitions returns the coordinator's answer for each partition.
func (n *node) enlistPartitions(ctx context.Context, leaving func(), e txn.Enlistment) []protocol.Error {
	unavailable := func() []protocol.Error {
		return slices.Repeat([]protocol.Error{protocol.ErrCoordinatorNotAvailable}, len(e.Partitions))
	}
	topic := n.view.Topic(txn.StateTopic)
	if topic == nil {
		return unavailable()
	}
	leader := topic.Partitions[shard.PartitionFor(e.ID, int32(len(topic.Partitions)))].Leader
	if leader == n.id {
		return n.transactions.coordinator.Enlist(ctx, e)
	}
	leaving()
	req := e.Request()
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	var codes []protocol.Error
	err := n.transactions.enlistments.do(ctx, leader, req, resp)
	if err == nil {
		codes, err = e.Codes(resp)
	}
	if err != nil {
		if ctx.Err() == nil && n.transactions.warnings.Allow() {
			n.logger.Warn("cannot ask a transaction's coordinator about a write; its producer will try again", "coordinator", leader, "error", err)
		}
		return unavailable()
	}
	return codes
}

// produceError turns the coordinator's answer into what a producer understands.
func produceError(code protocol.Error, version int16) error {
	switch code {
	case 0:
		return nil
	case protocol.ErrProducerFenced:
		return fmt.Errorf("the transaction's coordinator has another epoch for this producer: %w", protocol.ErrInvalidProducerEpoch)
	case protocol.ErrTransactionAbortable:
		if version < firstProduceWithAbortable {
			code = protocol.ErrInvalidTxnState
		}
		return fmt.Errorf("the partition is not part of an open transaction of this producer: %w", code)
	case protocol.ErrInvalidProducerIDMapping, protocol.ErrInvalidRequest:
		return code
	case protocol.ErrConcurrentTransactions:
		if version >= firstProduceThatEnlists {
			return code
		}
	}
	// Producers retry this one, and know that nothing was written.
	return fmt.Errorf("the transaction's coordinator cannot vouch for the write yet (%s): %w", code.Error(), protocol.ErrNotEnoughReplicas)
}

// commitError is produceError for TxnOffsetCommit.
func commitError(code protocol.Error, version int16) protocol.Error {
	switch code {
	case 0, protocol.ErrInvalidProducerIDMapping, protocol.ErrInvalidRequest, protocol.ErrInvalidProducerEpoch:
		return code
	case protocol.ErrProducerFenced:
		return protocol.ErrInvalidProducerEpoch
	case protocol.ErrTransactionAbortable:
		if version < firstCommitWithAbortable {
			return protocol.ErrInvalidTxnState
		}
		return code
	case protocol.ErrNotLeaderOrFollower, protocol.ErrKafkaStorageError:
		return protocol.ErrNotCoordinator
	}
	return protocol.ErrCoordinatorLoadInProgress // which is retried at the same node
}

func (n *node) txnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	index, ok := n.groups.coordinator.PartitionFor(req.Group)
	p, err := n.replicas.Partition(offsetsTopic, index)
	var ticket replica.Ticket
	if ok && err == nil {
		ticket, err = p.Ticket(req.ProducerID, req.ProducerEpoch, -1)
	}
	if !ok || err != nil {
		return coordinator.RefuseCommit(req, protocol.ErrNotCoordinator)
	}
	if !ticket.Open {
		code := n.enlistPartitions(ctx, func() {}, txn.Enlistment{
			ID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch,
			Partitions: []metadata.TopicPartition{{Topic: offsetsTopic, Partition: index}}, VerifyOnly: req.Version < firstCommitThatEnlists,
		})[0]
		if code != 0 {
			return coordinator.RefuseCommit(req, commitError(code, req.Version))
		}
	}
	return n.groups.coordinator.CommitInTransaction(ctx, index, req, func() protocol.Error {
		return commitError(replica.Code(p.CheckTicket(req.ProducerID, req.ProducerEpoch, ticket)), req.Version)
	})
}

// writeTxnMarkers appends every marker before it waits for any, so that they are replicated together.
func (n *node) writeTxnMarkers(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	var rest []func()
	for _, asked := range req.Markers {
		marker := log.Marker{
			ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, CoordinatorEpoch: asked.CoordinatorEpoch,
			Commit: asked.Committed, Bumped: asked.TransactionVersion >= bumpingTransactions,
		}
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
		for _, topic := range asked.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: results})
			for i, index := range topic.Partitions {
				finish, err := n.beginMarker(ctx, topic.Topic, index, marker)
				if results[i].Partition, results[i].ErrorCode = index, errorCode(err); finish != nil {
					rest = append(rest, func() { results[i].ErrorCode = errorCode(finish()) })
				}
			}
		}
		resp.Markers = append(resp.Markers, answer)
	}
	for _, finish := range rest {
		finish()
	}
	return resp
}

// beginMarker does what needs no wait, and returns the rest, if there is any.
func (n *node) beginMarker(ctx context.Context, topic string, index int32, marker log.Marker) (finish func() error, err error) {
	if topic == txn.StateTopic {
		return nil, protocol.ErrInvalidTopic
	}
	p, err := n.replica(topicRef{name: topic}, index)
	if err == nil {
		err = p.CheckInSync() // or each retry would add a marker
	}
	if err != nil {
		return nil, err
	}
	if topic == offsetsTopic {
		return func() error { return n.writeOffsetsMarker(ctx, p, index, marker) }, nil
	}
	appended, err := p.AppendMarker(marker)
	if errors.Is(err, log.ErrRepeatedMarker) {
		return nil, nil
	}
	if n.noteStorageError(topic, index, err); err != nil || appended.Committed {
		return nil, err
	}
	return func() error { return p.AwaitAcks(ctx, appended.End, appended.LeaderEpoch) }, nil
}

// writeOffsetsMarker goes through the group coordinator, which has offsets to settle.
func (n *node) writeOffsetsMarker(ctx context.Context, p *replica.Partition, index int32, marker log.Marker) error {
	const repeated = protocol.ErrDuplicateSequenceNumber
	switch code := n.groups.coordinator.WriteMarker(ctx, index, marker, func() protocol.Error {
		if err := p.AdmitMarker(marker); !errors.Is(err, log.ErrRepeatedMarker) {
			return replica.Code(err)
		}
		return repeated
	}); code {
	case 0, repeated:
		return nil
	case protocol.ErrNotCoordinator, protocol.ErrCoordinatorNotAvailable, protocol.ErrCoordinatorLoadInProgress:
		return protocol.ErrNotLeaderOrFollower
	default:
		return code
	}
}
