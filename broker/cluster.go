package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const offsetsTopic = "__consumer_offsets"

// isInternal reports whether the broker itself, and no client, writes to the topic.
func isInternal(topic string) bool {
	return topic == offsetsTopic || topic == "__transaction_state"
}

// followStore applies the changes that no request of this node waits for.
func (n *node) followStore() {
	for {
		select {
		case <-n.view.Ready():
			if n.refresh() != nil {
				return
			}
		case <-n.session.Done():
			n.fail(errors.New("the session with the cluster store has ended"))
			return
		case <-n.ctx.Done():
			return
		}
	}
}

// refresh returns once the replicas and the view reflect every write that this
// node has made to the store. A change is taken only once, so a node that
// cannot apply one stops.
func (n *node) refresh() error {
	return n.refreshing.take(n.ctx, func() error {
		delta, err := n.view.Next(n.ctx)
		if err == nil {
			err = n.apply(delta)
		}
		if err != nil {
			n.fail(err)
		}
		return err
	})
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
	if err := n.applyTopics(delta.Changed, atStart); err != nil {
		return err
	}
	n.view.Publish(delta)
	n.groupsChanged(delta)
	if delta.SettingsChanged && !atStart {
		return n.applyTopics(n.view.Topics(), false)
	}
	return nil
}

func (n *node) applyTopics(topics []*controller.Topic, atStart bool) error {
	for _, topic := range topics {
		config, err := n.current.Load().log.WithTopicSettings(topic.Configs)
		if err != nil {
			return fmt.Errorf("the stored settings of topic %q: %w", topic.Name, err)
		}
		n.replicas.Apply(topic, config, atStart)
	}
	return nil
}

func (n *node) settingsScope() string { return strconv.Itoa(int(n.id)) }

// decided takes the result of a call to the controller, and returns once this node serves it.
func (n *node) decided(err error) error {
	if err == nil {
		return n.refresh()
	}
	if replica.Code(err) != protocol.ErrUnknownServerError {
		return err
	}
	n.logger.Error("the controller could not store a change", "error", err)
	return fmt.Errorf("%w: %w", err, protocol.ErrKafkaStorageError)
}

func (n *node) createTopic(ctx context.Context, spec controller.TopicSpec, dryRun bool) (topic *controller.Topic, err error) {
	err = n.configuring.take(ctx, func() (err error) {
		if _, err := n.current.Load().log.WithTopicSettings(spec.Configs); err != nil {
			return err
		}
		topic, err = n.controller.CreateTopic(ctx, spec, dryRun)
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
		return n.refresh()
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
	return p, err
}
