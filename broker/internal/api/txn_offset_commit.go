package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &txnOffsetCommitHandler{replicas: s.Replicas, groups: s.Coordinators.Groups, verifier: s.Coordinators.Verifier}
		newest := int16(4) // Clients take a later version for a promise of transaction.version 2.
		if s.Settings.Static.Transactions.Version >= txn.Version2 {
			newest = 6
		}
		return serves(0, newest, guardTxnOffsetCommit, h.handle)
	})
}

type txnOffsetCommitHandler struct {
	replicas *replica.Manager
	groups   *coordinator.Coordinator
	verifier *cluster.Verifier
}

const (
	firstCommitWithAbortable      = 4
	firstCommitThatAddsPartitions = 5
)

func (h *txnOffsetCommitHandler) handle(ctx context.Context, from *server.Client, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	index, ok := h.groups.PartitionFor(req.Group)
	p, err := h.replicas.Partition(coordinator.OffsetsTopic, index)
	var verification replica.Verification
	if ok && err == nil {
		verification, err = p.StartVerification(req.ProducerID, req.ProducerEpoch, -1)
	}
	if !ok || err != nil {
		return coordinator.RefuseCommit(req, protocol.ErrNotCoordinator)
	}
	if !verification.Open {
		code := h.verifier.Verify(ctx, txn.Verification{
			ID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch,
			Partitions: []metadata.TopicPartition{{Topic: coordinator.OffsetsTopic, Partition: index}}, VerifyOnly: req.Version < firstCommitThatAddsPartitions,
		}, from.Park)[0]
		if code != 0 {
			return coordinator.RefuseCommit(req, commitError(code, req.Version))
		}
	}
	return h.groups.CommitInTransaction(ctx, index, req, func() protocol.Error {
		return commitError(replica.Code(p.CheckVerification(req.ProducerID, req.ProducerEpoch, verification)), req.Version)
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
	return protocol.ErrCoordinatorLoadInProgress // Producers retry this at the same node.
}

func guardTxnOffsetCommit(c call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	const firstWithIDs = 6
	whole := c.transactionAndGroupCode(req.TransactionalID, req.Group)
	allowed, rest := splitRefused(req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) int16 {
		return cmp.Or(whole, c.topicCode(opRead, cluster.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= firstWithIDs}))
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
