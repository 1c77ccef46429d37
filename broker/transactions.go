package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/wire"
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

type transactionSettings = txn.Settings

func transactionTable(s *transactionSettings) []setting {
	return []setting{
		{"transaction.version", "2", integer(&s.Version, 1, bumpingTransactions)},
		{"transaction.max.timeout.ms", "900000", millis(&s.MaxTimeout, 1)},
		{"transactional.id.expiration.ms", "604800000", millis(&s.IDExpiry, 1)},
		{"transaction.state.log.num.partitions", "3", integer(&s.Partitions, 1, 10_000)},
		{"transaction.state.log.replication.factor", "", integer(&s.ReplicationFactor, 1, math.MaxInt16)},
		{"transaction.state.log.min.isr", "", integer(&s.MinInSync, 1, math.MaxInt16)},
		{"transaction.state.log.segment.bytes", "104857600", integer(&s.SegmentBytes, 1<<20, math.MaxInt32)},
	}
}

func (n *node) transactionAPIs() []api {
	newest := int16(4)
	if n.settings.transactions.Version >= bumpingTransactions {
		newest = 5
	}
	c := n.transactions.coordinator
	return []api{
		serves(0, 5, anyCaller(c.AddPartitions)),
		serves(0, 4, anyCaller(n.addOffsetsToTxn)),
		serves(0, newest, anyCaller(c.EndTxn)),
		serves(0, newest, anyCaller(n.txnOffsetCommit)),
		serves(1, 2, anyCaller(n.writeTxnMarkers)),
		serves(0, 0, anyCaller(n.describeProducers)),
		serves(0, 0, anyCaller(c.DescribeTransactions)),
		serves(0, 2, anyCaller(c.ListTransactions)),
	}
}

func anyCaller[R kmsg.Request](handle func(context.Context, R) kmsg.Response) func(context.Context, *caller, R) kmsg.Response {
	return func(ctx context.Context, _ *caller, req R) kmsg.Response { return handle(ctx, req) }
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

func (n *node) addOffsetsToTxn(ctx context.Context, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	if err := n.ensureOffsetsTopic(ctx); err != nil {
		n.warnOfMissing(offsetsTopic, err)
		return &kmsg.AddOffsetsToTxnResponse{Version: req.Version, ErrorCode: int16(protocol.ErrCoordinatorNotAvailable)}
	}
	index := shard.PartitionFor(req.Group, transactionCluster{n}.Partitions(offsetsTopic))
	return n.transactions.coordinator.AddOffsets(ctx, req, metadata.TopicPartition{Topic: offsetsTopic, Partition: index})
}

func (n *node) describeProducers(_ context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	seen := map[metadata.TopicPartition]bool{} // or a small request could ask for a huge reply
	for _, topic := range req.Topics {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			if tp := (metadata.TopicPartition{Topic: topic.Topic, Partition: index}); !seen[tp] {
				seen[tp], answer.Partitions = true, append(answer.Partitions, n.producersOf(tp))
			}
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (n *node) producersOf(tp metadata.TopicPartition) kmsg.DescribeProducersResponseTopicPartition {
	described := kmsg.DescribeProducersResponseTopicPartition{Partition: tp.Partition}
	p, err := n.replica(topicRef{name: tp.Topic}, tp.Partition)
	if err != nil {
		described.ErrorCode = errorCode(cmp.Or(wire.CheckTopicName(tp.Topic), err))
		return described
	}
	producers, err := p.Producers()
	described.ErrorCode = errorCode(err)
	for _, p := range producers {
		described.ActiveProducers = append(described.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastSeen,
			CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return described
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
