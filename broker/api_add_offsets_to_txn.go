package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func (n *node) addOffsetsToTxn(ctx context.Context, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	if err := n.ensureOffsetsTopic(ctx); err != nil {
		n.warnOfMissing(offsetsTopic, err)
		return &kmsg.AddOffsetsToTxnResponse{Version: req.Version, ErrorCode: int16(protocol.ErrCoordinatorNotAvailable)}
	}
	index := shard.PartitionFor(req.Group, transactionCluster{n}.Partitions(offsetsTopic))
	return n.transactions.coordinator.AddOffsets(ctx, req, metadata.TopicPartition{Topic: offsetsTopic, Partition: index})
}
