package broker

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// groups ties the group coordinator to the node's replicas and its view of the cluster.
type groups struct {
	coordinator *coordinator.Coordinator
	hasTopic    atomic.Bool // the coordinator has been told who leads the offsets topic
}

type groupSettings = coordinator.Settings

func defaultGroupSettings() groupSettings { return coordinator.DefaultSettings() }

func (n *node) groupAPIs() []api {
	serve := func(ctx context.Context, from *caller, req kmsg.Request) kmsg.Response {
		if key := kmsg.Key(req.Key()); key == kmsg.JoinGroup || key == kmsg.SyncGroup {
			from.parking()
		}
		return n.groups.coordinator.Serve(ctx, coordinator.Client{ID: from.clientID, Host: "/" + from.host, MayDescribe: n.visibleTopics(from)}, req)
	}
	return []api{
		serves(0, 6, n.findCoordinator),
		{kmsg.JoinGroup, 0, 9, serve},
		{kmsg.SyncGroup, 0, 5, serve},
		{kmsg.Heartbeat, 0, 4, serve},
		{kmsg.LeaveGroup, 0, 5, serve},
		{kmsg.ConsumerGroupHeartbeat, 0, 1, serve},
		{kmsg.OffsetCommit, 2, 9, serve},
		{kmsg.OffsetFetch, 1, 9, serve},
		{kmsg.OffsetDelete, 0, 0, serve},
		{kmsg.DescribeGroups, 0, 6, serve},
		{kmsg.ConsumerGroupDescribe, 0, 1, serve},
		{kmsg.ListGroups, 0, 5, serve},
		{kmsg.DeleteGroups, 0, 2, serve},
	}
}

// announceFeature tells clients that the cluster has a feature at a level, in the way that Kafka does.
func announceFeature(resp *kmsg.ApiVersionsResponse, feature string, level int16) {
	resp.FinalizedFeaturesEpoch = 0
	resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: feature, MinVersion: 1, MaxVersion: level})
	resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: feature, MinVersionLevel: level, MaxVersionLevel: level})
}

func (n *node) startGroups() {
	n.groups.coordinator = coordinator.New(n.settings.groups, groupTopics{n.view}, n.logger)
	n.groups.coordinator.Deposed = func() bool { return !n.membership.Load().live() }
	n.onStop(func() error { n.groups.coordinator.Close(); return nil })
}

// coordinatorsChanged makes groups and transactions follow the leadership of their partitions.
func (n *node) coordinatorsChanged(delta controller.Delta) {
	if len(delta.Changed)+len(delta.Deleted) > 0 || delta.ACLsChanged {
		n.groups.coordinator.TopicsChanged()
	}
	if n.followLeaders(n.groups.coordinator, coordinator.OffsetsTopic, delta) {
		n.groups.hasTopic.Store(true)
	}
	n.transactionsChanged(delta)
}

// shards is a coordinator, as far as leadership goes.
type shards interface {
	Lead(partition, leaderEpoch int32, log shard.Log)
	Resign(partition int32)
}

// followLeaders tells a coordinator which partitions of its topic the node leads, and reports whether delta had the topic.
func (n *node) followLeaders(c shards, name string, delta controller.Delta) (found bool) {
	for _, topic := range delta.Changed {
		if topic.Name != name {
			continue
		}
		found = true
		for i, p := range topic.Partitions {
			if index := int32(i); p.Leader == n.id {
				c.Lead(index, p.LeaderEpoch, shardLog{n.replicas, name, index, p.LeaderEpoch})
			} else {
				c.Resign(index)
			}
		}
	}
	return found
}

// ensureOffsetsTopic returns once the node serves its share of the groups.
func (n *node) ensureOffsetsTopic(ctx context.Context) error {
	if n.groups.hasTopic.Load() {
		return nil
	}
	spec := controller.TopicSpec{Name: coordinator.OffsetsTopic}
	spec.Partitions, spec.ReplicationFactor, spec.Configs = n.settings.groups.OffsetsTopic(n.view.Size())
	if err := n.ensureTopic(ctx, spec); err != nil {
		return err
	}
	return n.refresh() // another request may have made the topic, and still be applying it
}

const (
	firstBatchedFindCoordinator = 4
	maxCoordinatorKeys          = 100_000

	groupKey, transactionKey = 0, 1 // FindCoordinator's types of key
)

func (n *node) findCoordinator(ctx context.Context, from *caller, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	if len(req.CoordinatorKeys) > maxCoordinatorKeys { // any reply has an entry for each, far larger than its key
		n.logger.Warn("closing a connection that asks for too many coordinators at once", "client", from.clientID, "limit", maxCoordinatorKeys)
		return nil
	}
	topic, failure := n.coordinatorTopic(ctx, req.CoordinatorType)
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, n.coordinatorOf(topic, key, failure))
	}
	if req.Version < firstBatchedFindCoordinator {
		c := n.coordinatorOf(topic, req.CoordinatorKey, failure)
		resp.NodeID, resp.Host, resp.Port, resp.ErrorCode, resp.ErrorMessage = c.NodeID, c.Host, c.Port, c.ErrorCode, c.ErrorMessage
	}
	return resp
}

// coordinatorTopic returns the topic whose leaders coordinate a type of key, and makes it on first use.
func (n *node) coordinatorTopic(ctx context.Context, keyType int8) (topic string, err error) {
	var settings string
	switch keyType {
	case groupKey:
		topic, settings, err = coordinator.OffsetsTopic, "offsets.topic.*", n.ensureOffsetsTopic(ctx)
	case transactionKey:
		topic, settings, err = txn.StateTopic, "transaction.state.log.*", n.ensureStateTopic(ctx)
	default: // clients would retry COORDINATOR_NOT_AVAILABLE for ever
		return "", fmt.Errorf("this broker coordinates consumer groups and transactions, but not share groups: %w", protocol.ErrInvalidRequest)
	}
	if err != nil {
		n.warnOfMissing(topic, err)
		err = fmt.Errorf("%w: creating %s, as the %s settings ask: %w", protocol.ErrCoordinatorNotAvailable, topic, settings, err)
	}
	return topic, err
}

func (n *node) warnOfMissing(topic string, cause error) {
	if n.missingTopics.Allow() { // every client asks again several times a second
		n.logger.Warn("there is no coordinator until its topic can be created", "topic", topic, "error", cause)
	}
}

func (n *node) coordinatorOf(topic, key string, failure error) kmsg.FindCoordinatorResponseCoordinator {
	if !n.membership.Load().live() {
		failure = fmt.Errorf("%w: %w", protocol.ErrCoordinatorNotAvailable, errNotJoined)
	} else if failure == nil {
		partitions := n.view.Topic(topic).Partitions
		index := shard.PartitionFor(key, int32(len(partitions)))
		if leader, ok := n.view.Broker(partitions[index].Leader); ok {
			return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: leader.ID, Host: leader.Host, Port: leader.Port}
		}
		failure = fmt.Errorf("%s-%d has no leader: %w", topic, index, protocol.ErrCoordinatorNotAvailable)
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: errorCode(failure), ErrorMessage: errorMessage(failure)}
}

// shardLog is a partition of a coordinator's topic in one leader epoch.
type shardLog struct {
	replicas     *replica.Manager
	topic        string
	index, epoch int32
}

func (l shardLog) Replay(ctx context.Context, each func(wire.Batch) error) error {
	p, err := l.replicas.Partition(l.topic, l.index)
	if err != nil {
		return err
	}
	return p.Replay(ctx, l.epoch, each)
}

func (l shardLog) Append(batch wire.Batch) (int64, error) {
	p, err := l.replicas.Partition(l.topic, l.index)
	if err != nil {
		return 0, err
	}
	write := p.Append
	if batch.Header().Attributes.Has(wire.Transactional) {
		write = p.AppendOwn
	}
	appended, err := write(batch, l.epoch)
	return appended.End, err
}

func (l shardLog) AwaitCommit(ctx context.Context, end int64) error {
	p, err := l.replicas.Partition(l.topic, l.index)
	if err != nil {
		return err
	}
	return p.AwaitCommit(ctx, end, l.epoch)
}

// groupTopics is the view as the coordinator takes it.
type groupTopics struct{ view *controller.View }

func groupTopic(topic *controller.Topic) (coordinator.Topic, bool) {
	if topic == nil {
		return coordinator.Topic{}, false
	}
	return coordinator.Topic{Name: topic.Name, ID: topic.ID, Partitions: int32(len(topic.Partitions))}, true
}

func (t groupTopics) ByName(name string) (coordinator.Topic, bool) {
	return groupTopic(t.view.Topic(name))
}

func (t groupTopics) ByID(id [16]byte) (coordinator.Topic, bool) {
	return groupTopic(t.view.TopicByID(id))
}

func (t groupTopics) All() iter.Seq[coordinator.Topic] {
	return func(yield func(coordinator.Topic) bool) {
		for _, topic := range t.view.Topics() {
			if converted, _ := groupTopic(topic); !yield(converted) {
				return
			}
		}
	}
}
