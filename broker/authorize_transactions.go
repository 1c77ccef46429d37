package broker

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func transactionGuards() guards {
	g := guards{}
	addGuard(g, guardInitProducerID)
	addGuard(g, guardAddPartitionsToTxn)
	addGuard(g, func(c call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
		code := c.transactionAndGroupCode(req.TransactionalID, req.Group)
		return c.serveIf(code == 0, req, &kmsg.AddOffsetsToTxnResponse{ErrorCode: code})
	})
	addGuard(g, func(c call, req *kmsg.EndTxnRequest) kmsg.Response {
		return c.serveIf(c.transaction(opWrite, req.TransactionalID), req, &kmsg.EndTxnResponse{ErrorCode: transactionDenied, ProducerID: -1, ProducerEpoch: -1})
	})
	addGuard(g, guardWriteTxnMarkers)
	addGuard(g, guardTxnOffsetCommit)
	addGuard(g, guardDescribeTransactions)
	addGuard(g, func(c call, req *kmsg.ListTransactionsRequest) kmsg.Response {
		return amend(c, req, func(resp *kmsg.ListTransactionsResponse) {
			resp.TransactionStates = keep(resp.TransactionStates, func(t *kmsg.ListTransactionsResponseTransactionState) bool {
				return c.quietly().transaction(opDescribe, t.TransactionalID)
			})
		})
	})
	return g
}

func (r rights) transactionAndGroupCode(id, group string) int16 {
	if !r.transaction(opWrite, id) {
		return transactionDenied
	}
	return unless(r.group(opRead, group), groupDenied)
}

func guardInitProducerID(c call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var code int16
	if req.TransactionalID != nil {
		code = unless(c.transaction(opWrite, *req.TransactionalID), transactionDenied)
	} else {
		// The right to write to any topic will do (KIP-679). No topic has the empty name, so only a wildcard rules it.
		writes := c.quietly().topic(opWrite, "") || c.rules.AllowsSome(c.who, opWrite, kmsg.ACLResourceTypeTopic)
		code = unless(writes || c.cluster(opIdempotentWrite), clusterDenied)
	}
	return c.serveIf(code == 0, req, &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1})
}

// guardAddPartitionsToTxn adds no partition if it may not add all.
func guardAddPartitionsToTxn(c call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	const firstBetweenNodes = 4
	if req.Version >= firstBetweenNodes {
		return c.serveIf(c.cluster(opClusterAction), req, &kmsg.AddPartitionsToTxnResponse{ErrorCode: clusterDenied})
	}
	idCode := unless(c.transaction(opWrite, req.TransactionalID), transactionDenied)
	allowed := idCode == 0
	refusal := &kmsg.AddPartitionsToTxnResponse{}
	for _, t := range req.Topics {
		code := cmp.Or(idCode, unless(c.topic(opWrite, t.Topic), topicDenied))
		allowed = allowed && code == 0
		refusal.Topics = append(refusal.Topics, kmsg.AddPartitionsToTxnResponseTopic{
			Topic: t.Topic,
			Partitions: each(t.Partitions, func(index int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
				return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: cmp.Or(code, int16(protocol.ErrOperationNotAttempted))}
			}),
		})
	}
	return c.serveIf(allowed, req, refusal)
}

func guardWriteTxnMarkers(c call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	if c.quietly().cluster(opAlter) || c.cluster(opClusterAction) { // Alter is for aborting a hung transaction by hand
		return c.serve(req)
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
			return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: clusterDenied}
		})}
	}
	return &kmsg.WriteTxnMarkersResponse{Version: req.Version, Markers: each(req.Markers, func(m kmsg.WriteTxnMarkersRequestMarker) kmsg.WriteTxnMarkersResponseMarker {
		return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: each(m.Topics, refuse)}
	})}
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

func guardDescribeTransactions(c call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	allowed, rest := screen(req.TransactionalIDs, func(id string) int16 { return unless(c.transaction(opDescribe, id), transactionDenied) })
	own := *req
	own.TransactionalIDs = allowed
	return amend(c, &own, func(resp *kmsg.DescribeTransactionsResponse) {
		for i, state := range resp.TransactionStates {
			resp.TransactionStates[i].Topics = keep(state.Topics, func(t *kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return c.quietly().topic(opDescribe, t.Topic)
			})
		}
		for _, r := range rest {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: r.item, ErrorCode: r.code})
		}
	})
}
