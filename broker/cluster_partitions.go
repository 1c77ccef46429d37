package broker

import (
	"errors"
	"slices"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// topicRef is a topic as a request gives it: by name, or from some version on by id.
type topicRef struct {
	name string
	id   [16]byte
	byID bool
}

// resolve fills in the name of a topic given by id, if there is such a topic.
func (n *node) resolve(ref topicRef) topicRef {
	if ref.byID {
		if topic := n.view.TopicByID(ref.id); topic != nil {
			ref.name = topic.Name
		}
	}
	return ref
}

// replica returns this node's replica of a partition of a resolved topic.
func (n *node) replica(ref topicRef, index int32) (*replica.Partition, error) {
	if ref.byID && ref.name == "" {
		return nil, protocol.ErrUnknownTopicID
	}
	p, err := n.replicas.Partition(ref.name, index)
	if err == nil && ref.byID && p.TopicID() != ref.id {
		return nil, protocol.ErrUnknownTopicID
	}
	if err == protocol.ErrUnknownTopicOrPartition {
		if _, elsewhere := n.partitionState(ref.name, index); elsewhere {
			err = protocol.ErrNotLeaderOrFollower
		}
	}
	return p, err
}

func (n *node) partitionState(name string, index int32) (controller.Partition, bool) {
	if topic := n.view.Topic(name); topic != nil && index >= 0 && int(index) < len(topic.Partitions) {
		return topic.Partitions[index], true
	}
	return controller.Partition{}, false
}

// leaderHint returns the node that a client should go to after an error, if that is known (KIP-951).
func (n *node) leaderHint(topic string, index int32, code int16) (leader controller.Broker, epoch int32, ok bool) {
	if code := protocol.Error(code); code != protocol.ErrNotLeaderOrFollower && code != protocol.ErrFencedLeaderEpoch {
		return leader, 0, false
	}
	id := controller.NoNode
	if p, err := n.replicas.Partition(topic, index); err == nil {
		id, epoch = p.Leader() // replicas hear of a change before the view shows it
	} else if state, found := n.partitionState(topic, index); found {
		id, epoch = state.Leader, state.LeaderEpoch
	}
	leader, ok = n.view.Broker(id)
	return leader, epoch, ok
}

// offlineReplicas returns those that are on a node that is away, or on a failed disk.
func (n *node) offlineReplicas(topic *controller.Topic, index int32) (offline []int32) {
	state := topic.Partitions[index]
	for _, id := range state.Replicas {
		_, live := n.view.Broker(id)
		if !live || slices.Contains(state.Offline, id) || id == n.id && n.replicas.IsOffline(metadata.TopicPartition{Topic: topic.Name, Partition: index}) {
			offline = append(offline, id)
		}
	}
	return offline
}

// noteStorageError logs what a client is told only as a code.
func (n *node) noteStorageError(topic string, partition int32, err error) {
	if errors.Is(err, protocol.ErrKafkaStorageError) && n.storageErrors.Allow() {
		n.logger.Error("requests are failing with a storage error", "topic", topic, "partition", partition, "error", err)
	}
}
