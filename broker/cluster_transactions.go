package broker

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// bumpingTransactions is the transaction.version in which writes enlist their partitions, and each EndTxn raises the epoch.
const bumpingTransactions = 2

// transactions ties the transaction coordinator to the node's replicas and to the other nodes.
type transactions struct {
	coordinator *txn.Coordinator
	hasTopic    atomic.Bool // the coordinator has been told who leads the state topic
	// An enlistment may wait for markers, so they must not queue for the same connections.
	enlistments, markers peers
	warnings             backoff.Throttle
}

func (n *node) startTransactions() {
	t := &n.transactions
	t.enlistments.node, t.markers.node = n, n
	t.coordinator = txn.New(n.settings.transactions, transactionCluster{n}, n.logger)
	t.coordinator.Deposed = n.groups.coordinator.Deposed
	n.onStop(func() error {
		t.coordinator.Close()
		t.enlistments.close()
		t.markers.close()
		return nil
	})
}

// transactionsChanged makes transactional ids follow the leadership of their partitions.
func (n *node) transactionsChanged(delta controller.Delta) {
	t := &n.transactions
	if delta.NodesChanged {
		t.enlistments.dropDeparted()
		t.markers.dropDeparted()
	}
	if n.followLeaders(t.coordinator, txn.StateTopic, delta) {
		t.hasTopic.Store(true)
	}
}

// ensureStateTopic returns once the node serves its share of the transactional ids.
func (n *node) ensureStateTopic(ctx context.Context) error {
	if n.transactions.hasTopic.Load() {
		return nil
	}
	spec := controller.TopicSpec{Name: txn.StateTopic}
	spec.Partitions, spec.ReplicationFactor, spec.Configs = n.settings.transactions.Topic(n.view.Size())
	if err := n.ensureTopic(ctx, spec); err != nil {
		return err
	}
	return n.refresh() // another request may have made the topic, and still be applying it
}

// transactionCluster is the cluster as the coordinator takes it.
type transactionCluster struct{ n *node }

func (c transactionCluster) Partitions(name string) int32 {
	if topic := c.n.view.Topic(name); topic != nil {
		return int32(len(topic.Partitions))
	}
	return 0
}

func (c transactionCluster) Leader(tp metadata.TopicPartition) (int32, bool) {
	state, exists := c.n.partitionState(tp.Topic, tp.Partition)
	return state.Leader, exists
}

func (c transactionCluster) NewProducerID(ctx context.Context) (int64, error) {
	return c.n.nextProducerID(ctx)
}

func (c transactionCluster) WriteMarkers(ctx context.Context, node int32, req *kmsg.WriteTxnMarkersRequest) (*kmsg.WriteTxnMarkersResponse, error) {
	if node == c.n.id {
		return c.n.writeTxnMarkers(ctx, req).(*kmsg.WriteTxnMarkersResponse), nil
	}
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	if err := c.n.transactions.markers.do(ctx, node, req, resp); err != nil {
		return nil, fmt.Errorf("send markers to node %d: %w", node, err)
	}
	return resp, nil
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
