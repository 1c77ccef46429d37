package brokertest

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/metadata"
)

// MoveLeader hands a partition to its next replica that is in sync, and returns
// that node. It waits for there to be one.
func (c *Cluster) MoveLeader(topic string, partition int32) (to int32) {
	c.t.Helper()
	c.should(fmt.Sprintf("MoveLeader(%q, %d)", topic, partition), func(ctx context.Context) (err error) {
		to, err = c.moveLeader(ctx, metadata.TopicPartition{Topic: topic, Partition: partition})
		return err
	})
	return to
}

// MoveCoordinator hands a group to another node, and returns that.
func (c *Cluster) MoveCoordinator(group string) (to int32) {
	c.t.Helper()
	return c.moveCoordinator(fmt.Sprintf("MoveCoordinator(%q)", group), ofGroup, coordinator.OffsetsTopic, group)
}

// MoveTransactionCoordinator hands a transactional id to another node, and returns that.
func (c *Cluster) MoveTransactionCoordinator(id string) (to int32) {
	c.t.Helper()
	return c.moveCoordinator(fmt.Sprintf("MoveTransactionCoordinator(%q)", id), ofTransaction, "__transaction_state", id)
}

func (c *Cluster) moveCoordinator(call string, kind int8, topic, key string) (to int32) {
	c.t.Helper()
	c.should(call, func(ctx context.Context) (err error) {
		to, err = c.findCoordinator(ctx, kind, key)
		if err != nil { // which creates the topic
			return err
		}
		partitions, err := c.partitions(topic)
		if err == nil {
			to, err = c.moveLeader(ctx, partitions[shard.PartitionFor(key, int32(len(partitions)))].TopicPartition)
		}
		return err
	})
	return to
}

func (c *Cluster) moveLeader(ctx context.Context, tp metadata.TopicPartition) (int32, error) {
	switch p, known := c.running().Partition(tp.Topic, tp.Partition); {
	case !known && c.Controller() >= 0:
		return -1, hopeless{errors.New("there is no such partition")}
	case len(p.Replicas) == 1:
		return p.Leader, hopeless{fmt.Errorf("%v has one replica; start the cluster with Config.Nodes of 2 or more", tp)}
	}
	return c.running().MoveLeader(ctx, tp)
}
