package broker

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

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

func guardTxnOffsetCommit(c call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	const firstWithIDs = 6
	whole := c.transactionAndGroupCode(req.TransactionalID, req.Group)
	allowed, rest := screen(req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) int16 {
		return cmp.Or(whole, c.topicCode(opRead, topicRef{t.Topic, t.TopicID, req.Version >= firstWithIDs}))
	})
	own := *req
	own.Topics = allowed
	answer := c.serveIf(len(allowed) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.TxnOffsetCommitResponse); ok {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{
				Topic: r.item.Topic, TopicID: r.item.TopicID,
				Partitions: each(r.item.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
					return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
				}),
			})
		}
	}
	return answer
}
