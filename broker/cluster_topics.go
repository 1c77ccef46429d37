package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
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

// replicationFactor is for topics that ask for none.
func (n *node) replicationFactor() int16 {
	return cmp.Or(n.settings.replicationFactor, int16(min(3, n.view.Size())))
}

func (n *node) topicConfig(topic *controller.Topic) log.Config {
	config, err := n.current.Load().topicDefaults(topic).WithTopicSettings(topic.Configs)
	if err != nil {
		// Another node checked them, against its own defaults.
		n.logger.Error("a topic's settings do not go with this node's, so the built-in defaults apply", "topic", topic.Name, "error", err)
		builtIn := settings{log: log.DefaultConfig()}
		config, err = builtIn.topicDefaults(topic).WithTopicSettings(topic.Configs)
		if err != nil {
			n.fail(fmt.Errorf("the stored settings of topic %q: %w", topic.Name, err))
			config = builtIn.log
			config.Delete = false // nothing may expire in the moment before the node stops
		}
	}
	return config
}

// checkRoom leaves a full cluster room for the topics that groups and transactions need.
func (n *node) checkRoom(topic string, total int) error {
	if limit := n.settings.maxPartitions; total > limit && !isInternal(topic) {
		return fmt.Errorf("the cluster would have %d partitions, and max.partitions is %d; delete topics or raise it: %w", total, limit, protocol.ErrPolicyViolation)
	}
	return nil
}
