package cluster

import (
	"errors"
	"log/slog"
	"slices"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// TopicRef is a topic as a request gives it: by name, or from some version on by id.
type TopicRef struct {
	Name string
	ID   [16]byte
	ByID bool
}

// Partitions finds the partitions that requests name.
type Partitions struct {
	nodeID        int32
	view          *controller.View
	replicas      *replica.Manager
	logger        *slog.Logger
	storageErrors backoff.Throttle
}

// NewPartitions returns those of one node.
func NewPartitions(nodeID int32, view *controller.View, replicas *replica.Manager, logger *slog.Logger) *Partitions {
	return &Partitions{nodeID: nodeID, view: view, replicas: replicas, logger: logger}
}

// Resolve fills in the name of a topic given by id, if there is such a topic.
func (ps *Partitions) Resolve(ref TopicRef) TopicRef {
	if ref.ByID {
		if topic := ps.view.TopicByID(ref.ID); topic != nil {
			ref.Name = topic.Name
		}
	}
	return ref
}

// Replica returns this node's replica of a partition of a resolved topic.
func (ps *Partitions) Replica(ref TopicRef, index int32) (*replica.Partition, error) {
	if ref.ByID && ref.Name == "" {
		return nil, protocol.ErrUnknownTopicID
	}
	p, err := ps.replicas.Partition(ref.Name, index)
	if err == nil && ref.ByID && p.TopicID() != ref.ID {
		return nil, protocol.ErrUnknownTopicID
	}
	if err == protocol.ErrUnknownTopicOrPartition {
		if _, elsewhere := ps.State(ref.Name, index); elsewhere {
			err = protocol.ErrNotLeaderOrFollower
		}
	}
	return p, err
}

// State returns what the view has of a partition.
func (ps *Partitions) State(name string, index int32) (controller.Partition, bool) {
	if topic := ps.view.Topic(name); topic != nil && index >= 0 && int(index) < len(topic.Partitions) {
		return topic.Partitions[index], true
	}
	return controller.Partition{}, false
}

// LeaderHint returns the node that a client should go to after an error, if that is known (KIP-951).
func (ps *Partitions) LeaderHint(topic string, index int32, code int16) (leader controller.Broker, epoch int32, ok bool) {
	if code := protocol.Error(code); code != protocol.ErrNotLeaderOrFollower && code != protocol.ErrFencedLeaderEpoch {
		return leader, 0, false
	}
	id := controller.NoNode
	if p, err := ps.replicas.Partition(topic, index); err == nil {
		id, epoch = p.Leader() // Replicas hear of a change before the view shows it.
	} else if state, found := ps.State(topic, index); found {
		id, epoch = state.Leader, state.LeaderEpoch
	}
	leader, ok = ps.view.Broker(id)
	return leader, epoch, ok
}

// OfflineReplicas returns those that are on a node that is away, or on a failed disk.
func (ps *Partitions) OfflineReplicas(topic *controller.Topic, index int32) (offline []int32) {
	state := topic.Partitions[index]
	for _, id := range state.Replicas {
		_, live := ps.view.Broker(id)
		if !live || slices.Contains(state.Offline, id) || id == ps.nodeID && ps.replicas.IsOffline(metadata.TopicPartition{Topic: topic.Name, Partition: index}) {
			offline = append(offline, id)
		}
	}
	return offline
}

// LogStorageError logs the cause of an error that a client is told only as a code. It ignores any other error.
func (ps *Partitions) LogStorageError(topic string, partition int32, err error) {
	if errors.Is(err, protocol.ErrKafkaStorageError) && ps.storageErrors.Allow() {
		ps.logger.Error("requests are failing with a storage error", "topic", topic, "partition", partition, "error", err)
	}
}
