package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Verifier asks a transaction's coordinator, on whichever node, to verify or add the partitions of a write.
type Verifier struct {
	nodeID   int32
	topic    *InternalTopic
	local    *txn.Coordinator
	peers    *peers
	logger   *slog.Logger
	warnings backoff.Throttle
}

// Verify returns the coordinator's answer for each partition. It calls park before it waits for another node.
func (v *Verifier) Verify(ctx context.Context, asked txn.Verification, park func()) []protocol.Error {
	unavailable := func() []protocol.Error {
		return slices.Repeat([]protocol.Error{protocol.ErrCoordinatorNotAvailable}, len(asked.Partitions))
	}
	_, leader, ok := v.topic.Locate(asked.ID)
	if !ok {
		return unavailable()
	}
	if leader == v.nodeID {
		return v.local.Verify(ctx, asked)
	}
	park()
	req := asked.Request()
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	var codes []protocol.Error
	err := v.peers.do(ctx, leader, req, resp)
	if err == nil {
		codes, err = asked.Codes(resp)
	}
	if err != nil {
		if ctx.Err() == nil && v.warnings.Allow() {
			v.logger.Warn("cannot ask a transaction's coordinator about a write; its producer will try again", "coordinator", leader, "error", err)
		}
		return unavailable()
	}
	return codes
}

// transactionCluster is the cluster as the transaction coordinator takes it.
type transactionCluster struct {
	env     Env
	markers *Markers
	peers   *peers
}

func (c transactionCluster) Partitions(name string) int32 {
	if topic := c.env.View.Topic(name); topic != nil {
		return int32(len(topic.Partitions))
	}
	return 0
}

func (c transactionCluster) Leader(tp metadata.TopicPartition) (int32, bool) {
	state, exists := c.env.Partitions.State(tp.Topic, tp.Partition)
	return state.Leader, exists
}

func (c transactionCluster) NewProducerID(ctx context.Context) (int64, error) {
	return c.env.ProducerIDs.Next(ctx)
}

func (c transactionCluster) WriteMarkers(ctx context.Context, node int32, req *kmsg.WriteTxnMarkersRequest) (*kmsg.WriteTxnMarkersResponse, error) {
	if node == c.env.NodeID {
		return c.markers.Write(ctx, req), nil
	}
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	if err := c.peers.do(ctx, node, req, resp); err != nil {
		return nil, fmt.Errorf("send markers to node %d: %w", node, err)
	}
	return resp, nil
}
