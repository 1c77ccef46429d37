package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sync/semaphore"

	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/protocol"
)

// Topics creates topics, and works out their settings.
type Topics struct {
	member   Membership
	view     *controller.View
	settings *config.Live
	logger   *slog.Logger
	fail     func(error)
	declared []controller.TopicSpec
	// configuring is held from the check of a setting against the others until it is applied.
	configuring *semaphore.Weighted
}

// NewTopics takes the function that stops the node, for stored settings that it cannot use.
func NewTopics(member Membership, view *controller.View, settings *config.Live, declared []controller.TopicSpec, logger *slog.Logger, fail func(error)) *Topics {
	return &Topics{member: member, view: view, settings: settings, logger: logger, fail: fail, declared: declared, configuring: semaphore.NewWeighted(1)}
}

// Configure runs a change of settings once no other is under way on this node.
func (t *Topics) Configure(ctx context.Context, change func() error) error {
	if err := t.configuring.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.configuring.Release(1)
	return change()
}

// Create returns once the topic is served.
func (t *Topics) Create(ctx context.Context, spec controller.TopicSpec, dryRun bool) (topic *controller.Topic, err error) {
	err = t.Configure(ctx, func() (err error) {
		if _, err := t.settings.Current().Log.WithTopicSettings(spec.Configs); err != nil {
			return err
		}
		topic, err = t.member.Editor().CreateTopic(ctx, spec, dryRun)
		return t.member.Applied(err)
	})
	if err == nil && !dryRun {
		t.logger.Info("topic created", "topic", topic.Name, "partitions", len(topic.Partitions))
	}
	return topic, err
}

// Ensure creates a topic unless it exists, and returns once this node serves it.
func (t *Topics) Ensure(ctx context.Context, spec controller.TopicSpec) error {
	if t.view.Topic(spec.Name) != nil {
		return nil
	}
	_, err := t.Create(ctx, spec, false)
	if errors.Is(err, protocol.ErrTopicAlreadyExists) {
		return t.member.Applied(nil)
	}
	return err
}

// DefaultSpec describes a topic that asks for nothing but its name.
func (t *Topics) DefaultSpec(name string) controller.TopicSpec {
	s := t.settings.Static
	return controller.TopicSpec{Name: name, Partitions: s.Partitions, ReplicationFactor: cmp.Or(s.ReplicationFactor, int16(min(3, t.view.Size())))}
}

// Config returns the settings that apply to a topic on this node.
func (t *Topics) Config(topic *controller.Topic) log.Config {
	effective, err := t.settings.Current().TopicDefaults(topic).WithTopicSettings(topic.Configs)
	if err == nil {
		return effective
	}
	// Another node checked them, against its own defaults.
	t.logger.Error("a topic's settings do not go with this node's, so the built-in defaults apply", "topic", topic.Name, "error", err)
	effective, err = config.BuiltInTopicDefaults(topic).WithTopicSettings(topic.Configs)
	if err != nil {
		t.fail(fmt.Errorf("the stored settings of topic %q: %w", topic.Name, err))
		effective = log.DefaultConfig()
		effective.Delete = false // Nothing may expire in the moment before the node stops.
	}
	return effective
}

// PartitionLimit returns the check of max.partitions. It leaves a full cluster room for the coordinators' topics.
func PartitionLimit(limit int) func(topic string, total int) error {
	return func(topic string, total int) error {
		if total > limit && !IsInternal(topic) {
			return fmt.Errorf("the cluster would have %d partitions, and max.partitions is %d; delete topics or raise it: %w", total, limit, protocol.ErrPolicyViolation)
		}
		return nil
	}
}
