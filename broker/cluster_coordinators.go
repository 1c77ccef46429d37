package broker

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/internal/wire"
)

// groups ties the group coordinator to the node's replicas and its view of the cluster.
type groups struct {
	coordinator *coordinator.Coordinator
	hasTopic    atomic.Bool // the coordinator has been told who leads the offsets topic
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

func (n *node) warnOfMissing(topic string, cause error) {
	if n.missingTopics.Allow() { // every client asks again several times a second
		n.logger.Warn("there is no coordinator until its topic can be created", "topic", topic, "error", cause)
	}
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
