package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		return serves(0, 5, guardAddPartitionsToTxn, forAnyClient(s.Coordinators.Transactions.AddPartitions))
	})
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
