package broker

import (
	"fmt"
	"strconv"

	"github.com/ottla/ottla/broker/internal/controller"
)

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

func (n *node) settingsScope() string { return strconv.Itoa(int(n.id)) }
