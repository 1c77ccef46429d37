package cluster

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// InternalTopic ties a coordinator to the topic that holds its state. It creates the topic
// on first use, and has the coordinator serve the partitions that the node leads.
type InternalTopic struct {
	internalTopicSpec
	env      Env
	followed atomic.Bool // The coordinator has been told who leads the topic.
	warnings backoff.Throttle
}

// internalTopicSpec is all that differs from one coordinator's topic to the next.
type internalTopicSpec struct {
	name    string
	keyType int8
	// settings names the broker settings that layout reads, for messages.
	settings string
	layout   func(nodes int) (partitions int32, replicationFactor int16, configs map[string]string)
	shards   shards
}

// shards is a coordinator, as far as leadership goes.
type shards interface {
	Lead(partition, leaderEpoch int32, log shard.Log)
	Resign(partition int32)
	Close()
}

// follow tells the coordinator which of the topic's partitions the node leads.
func (t *InternalTopic) follow(topic *controller.Topic) {
	for i, p := range topic.Partitions {
		if index := int32(i); p.Leader == t.env.NodeID {
			t.shards.Lead(index, p.LeaderEpoch, shardLog{t.env.Replicas, t.name, index, p.LeaderEpoch})
		} else {
			t.shards.Resign(index)
		}
	}
	t.followed.Store(true)
}

// Ensure creates the topic unless it exists, and returns once the node serves its share.
func (t *InternalTopic) Ensure(ctx context.Context) error {
	if t.followed.Load() {
		return nil
	}
	spec := controller.TopicSpec{Name: t.name}
	spec.Partitions, spec.ReplicationFactor, spec.Configs = t.layout(t.env.View.Size())
	if err := t.env.Topics.Ensure(ctx, spec); err != nil {
		return err
	}
	return t.env.Member.Refresh() // Another request may have made the topic, and still be applying it.
}

// Require is Ensure for a client that needs the coordinator. It logs a failure, and gives it the code COORDINATOR_NOT_AVAILABLE.
func (t *InternalTopic) Require(ctx context.Context) error {
	err := t.Ensure(ctx)
	if err == nil {
		return nil
	}
	if t.warnings.Allow() { // Every client asks again several times a second.
		t.env.Logger.Warn("there is no coordinator until its topic can be created", "topic", t.name, "error", err)
	}
	return fmt.Errorf("%w: creating %s, as the %s settings ask: %w", protocol.ErrCoordinatorNotAvailable, t.name, t.settings, err)
}

// Locate returns the partition that holds a key, and its leader, which may be away. It returns false while there is no topic.
func (t *InternalTopic) Locate(key string) (partition metadata.TopicPartition, leader int32, ok bool) {
	topic := t.env.View.Topic(t.name)
	if topic == nil {
		return metadata.TopicPartition{}, controller.NoNode, false
	}
	index := shard.PartitionFor(key, int32(len(topic.Partitions)))
	return metadata.TopicPartition{Topic: t.name, Partition: index}, topic.Partitions[index].Leader, true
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
		write = p.AppendFromCoordinator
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
