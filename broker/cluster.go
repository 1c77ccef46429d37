package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/protocol"
)

const (
	offsetsTopic = coordinator.OffsetsTopic
	minInSync    = "min.insync.replicas"
)

// isInternal reports whether the broker itself, and no client, writes to the topic.
func isInternal(topic string) bool {
	return topic == offsetsTopic || topic == txn.StateTopic
}

// errNotJoined is for requests that need the store while the node has no session.
var errNotJoined = fmt.Errorf("this node is out of touch with its cluster: %w", protocol.ErrNotController)

// refresh returns once the replicas and the view reflect every write to the store.
func (n *node) refresh() error { return n.refreshing.take(n.ctx, n.catchUp) }

// catchUp needs the refreshing turn. A change is taken only once, so a node that cannot apply one stops.
func (n *node) catchUp() error {
	delta, err := n.view.Next(n.ctx)
	if err == nil && !delta.Empty() {
		err = n.apply(delta)
	}
	if err != nil && !errors.Is(err, store.ErrExpired) {
		n.fail(err)
	}
	return err
}

func (n *node) apply(delta controller.Delta) error {
	for _, topic := range delta.Deleted {
		if err := n.replicas.Remove(topic); err != nil {
			n.filesLeft.Store(true)
			n.logger.Error("could not delete a topic's files; the next start tries again", "topic", topic.Name, "error", err)
		}
		n.metrics.forget(topic.Name)
	}
	atStart := n.current.Load() == nil
	if atStart || delta.SettingsChanged {
		current, err := n.settings.with(delta.NodeSettings(controller.AllNodes), delta.NodeSettings(n.settingsScope()))
		if err != nil {
			return fmt.Errorf("the dynamic settings in the cluster store: %w", err)
		}
		n.current.Store(current)
		n.scheduler.Resize(current.backgroundThreads)
	}
	n.applyTopics(delta.Changed, atStart)
	n.view.Publish(delta)
	n.replicas.SetBrokers(n.view.Brokers())
	n.coordinatorsChanged(delta)
	if delta.SettingsChanged && !atStart {
		n.applyTopics(n.view.Topics(), false)
	}
	n.duties.note(delta)
	n.viewChanged.fire()
	return nil
}

func (n *node) applyTopics(topics []*controller.Topic, atStart bool) {
	for _, topic := range topics {
		n.replicas.Apply(topic, n.topicConfig(topic), atStart)
	}
}

// topicDefaults returns what applies where a topic has no setting of its own.
func (s *settings) topicDefaults(topic *controller.Topic) log.Config {
	defaults := s.log
	if _, chosen := s.given[minInSync]; !chosen && topic.ReplicationFactor() >= 3 {
		defaults.MinInSyncReplicas = 2
	}
	return defaults
}

func (n *node) topicConfig(topic *controller.Topic) log.Config {
	config, err := n.current.Load().topicDefaults(topic).WithTopicSettings(topic.Configs)
	if err != nil {
		// Another node checked them, against its own defaults.
		n.logger.Error("a topic's settings do not go with this node's, so the built-in defaults apply", "topic", topic.Name, "error", err)
		builtIn := settings{log: log.DefaultConfig()}
		if config, err = builtIn.topicDefaults(topic).WithTopicSettings(topic.Configs); err != nil {
			n.fail(fmt.Errorf("the stored settings of topic %q: %w", topic.Name, err))
			config = builtIn.log
			config.Delete = false // nothing may expire in the moment before the node stops
		}
	}
	return config
}

// replicationFactor is for topics that ask for none.
func (n *node) replicationFactor() int16 {
	return cmp.Or(n.settings.replicationFactor, int16(min(3, n.view.Size())))
}

func (n *node) settingsScope() string { return strconv.Itoa(int(n.id)) }

// decided takes the result of an edit, and returns once every live node of the process serves it.
func (n *node) decided(err error) error {
	if err == nil {
		n.host.refreshAll()
		err = n.refresh()
	}
	switch {
	case errors.Is(err, store.ErrExpired):
		return errNotJoined
	case replica.Code(err) != protocol.ErrUnknownServerError:
		return err
	}
	n.logger.Error("could not store a change to the cluster", "error", err)
	return fmt.Errorf("%w: %w", err, protocol.ErrKafkaStorageError)
}

func (n *node) createTopic(ctx context.Context, spec controller.TopicSpec, dryRun bool) (topic *controller.Topic, err error) {
	err = n.configuring.take(ctx, func() (err error) {
		if _, err := n.current.Load().log.WithTopicSettings(spec.Configs); err != nil {
			return err
		}
		topic, err = n.editor().CreateTopic(ctx, spec, dryRun)
		return n.decided(err)
	})
	if err == nil && !dryRun {
		n.logger.Info("topic created", "topic", topic.Name, "partitions", len(topic.Partitions))
	}
	return topic, err
}

// ensureTopic creates a topic unless it exists, and returns once this node serves it.
func (n *node) ensureTopic(ctx context.Context, spec controller.TopicSpec) error {
	if n.view.Topic(spec.Name) != nil {
		return nil
	}
	_, err := n.createTopic(ctx, spec, false)
	if errors.Is(err, protocol.ErrTopicAlreadyExists) {
		return n.decided(nil)
	}
	return err
}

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
