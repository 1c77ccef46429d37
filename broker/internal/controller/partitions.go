package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// ISRChange is a leader's request to replace the ISR of the partition as it knows it.
type ISRChange struct {
	Topic       string
	TopicID     [16]byte
	Index       int32
	LeaderEpoch int32
	Version     store.Version
	ISR         []int32
	// Joining holds, for each node being added, the broker epoch of the fetch that qualified it.
	Joining map[int32]int64
}

// AlterISR stores changes in one write. Each has a refusal, which is nil if it
// was stored. After an error it is unknown whether any was.
func (e *Editor) AlterISR(ctx context.Context, leader int32, changes []ISRChange) (refusals []error, err error) {
	err = e.decide(ctx, func() ([]store.Op, error) {
		b := e.newBatch()
		epochs := map[int32]int64{}
		for _, change := range changes {
			b.add(change.Topic, change.Index, func(topic *Topic, p Partition) (Partition, error) {
				if topic.ID != change.TopicID {
					return p, protocol.ErrUnknownTopicID
				}
				next, err := p.withISR(leader, change, b.live)
				for _, node := range without(next.ISR, p.ISR...) {
					epochs[node] = change.Joining[node]
				}
				return next, err
			})
		}
		// A node that restarts raises its epoch and then looks for itself in the
		// ISRs. So either it sees this write, or this write fails.
		for node, epoch := range epochs {
			b.ops = append(b.ops, store.Op{Key: nodeKey(membersDir, node), Version: store.Version(epoch), Check: true})
		}
		refusals = b.refusals
		return b.ops, nil
	})
	return refusals, err
}

// ElectLeaders hands partitions to their first replicas or, with unclean, gives
// those that nobody serves to any live replica. It returns a refusal for each.
func (e *Editor) ElectLeaders(ctx context.Context, partitions []metadata.TopicPartition, unclean bool) (refusals []error, err error) {
	elect := Partition.withPreferredLeader
	if unclean {
		elect = Partition.withAnyLeader
	}
	err = e.decide(ctx, func() ([]store.Op, error) {
		b := e.newBatch()
		for _, tp := range partitions {
			b.add(tp.Topic, tp.Partition, func(_ *Topic, p Partition) (Partition, error) { return elect(p, b.live) })
		}
		refusals = b.refusals
		return b.ops, nil
	})
	return refusals, err
}

// RotateLeader hands a partition to its next replica that is in sync, and returns that.
func (e *Editor) RotateLeader(ctx context.Context, tp metadata.TopicPartition) (to int32, err error) {
	err = e.decide(ctx, func() ([]store.Op, error) {
		b := e.newBatch()
		b.add(tp.Topic, tp.Partition, func(_ *Topic, p Partition) (Partition, error) {
			next, err := p.withNextLeader(b.live)
			to = next.Leader
			return next, err
		})
		return b.ops, b.refusals[0]
	})
	return to, err
}

// Move asks for a partition to have other replicas. Nil Replicas cancel a move.
type Move struct {
	metadata.TopicPartition
	Replicas []int32
}

// Reassign starts moves, which the controller finishes once the new replicas
// are in sync. It returns a refusal for each.
func (e *Editor) Reassign(ctx context.Context, moves []Move, keepFactor bool) (refusals []error, err error) {
	err = e.decide(ctx, func() ([]store.Op, error) {
		b := e.newBatch()
		for _, move := range moves {
			b.add(move.Topic, move.Partition, func(_ *Topic, p Partition) (Partition, error) {
				if move.Replicas == nil {
					return p.withMoveCancelled(b.live)
				}
				if err := checkReplicas(move.Replicas, b.members); err != nil {
					return p, err
				}
				if factor := len(p.Replicas) - len(p.Removing); keepFactor && len(move.Replicas) != factor {
					return p, fmt.Errorf("the request forbids a change of the replication factor, from %d to %d: %w",
						factor, len(move.Replicas), protocol.ErrInvalidReplicationFactor)
				}
				return p.movingTo(slices.Clone(move.Replicas), b.live), nil
			})
		}
		refusals = b.refusals
		return b.ops, nil
	})
	return refusals, err
}

// ReportOffline records which of a node's replicas are out of reach on its
// disk, in the named topics or in all for nil. The controller moves their leaders.
func (e *Editor) ReportOffline(ctx context.Context, node int32, topics []string, isOffline func(metadata.TopicPartition) bool) error {
	return e.revise(ctx, store.AnyEpoch, topics, func(liveNodes) rule {
		return func(topic *Topic, index int32, p Partition) Partition {
			// An only replica has nobody to hand over to, and its disk may have no room for the news.
			if len(p.Replicas) == 1 && len(p.Offline) == 0 || !slices.Contains(p.Replicas, node) {
				return p
			}
			return p.withOffline(node, isOffline(metadata.TopicPartition{Topic: topic.Name, Partition: index}))
		}
	})
}

// batch collects the outcomes of one request's changes to partitions.
type batch struct {
	view     *View
	live     liveNodes
	members  map[int32]member
	seen     map[metadata.TopicPartition]bool
	ops      []store.Op
	refusals []error
}

func (e *Editor) newBatch() *batch {
	nodes := e.view.nodeState()
	return &batch{view: e.view, live: nodes.brokers, members: nodes.members, seen: map[metadata.TopicPartition]bool{}}
}

func (b *batch) add(name string, index int32, change func(*Topic, Partition) (Partition, error)) {
	tp, topic := metadata.TopicPartition{Topic: name, Partition: index}, b.view.Topic(name)
	var err error
	switch {
	case topic == nil || index < 0 || int(index) >= len(topic.Partitions):
		err = protocol.ErrUnknownTopicOrPartition
	case b.seen[tp]:
		err = fmt.Errorf("the request names this partition more than once: %w", protocol.ErrInvalidRequest)
	default:
		b.seen[tp] = true
		var next Partition
		next, err = change(topic, topic.Partitions[index])
		if err == nil {
			b.ops = append(b.ops, topic.put(int(index), next))
		}
	}
	b.refusals = append(b.refusals, err)
}
