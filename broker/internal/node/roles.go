package node

import (
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/replica"
)

// roles makes a node's replicas, coordinators and settings follow the cluster's state.
// The methods apply and resign need the membership's refreshing lock.
type roles struct {
	lifetime
	id           int32
	view         *controller.View
	settings     *dynamicSettings
	storage      *storage
	replicas     *replica.Manager
	topics       *cluster.Topics
	coordinators *cluster.Coordinators
	sensors      *metrics.Node
	pending      *pendingChanges

	started bool // The first change, which has all that there is, has been applied.
}

// apply publishes a change only once the replicas are ready for it, so that no client hears of a partition before it is served.
func (r *roles) apply(delta controller.Delta) error {
	atStart := !r.started
	r.started = true
	for _, topic := range delta.Deleted {
		if err := r.replicas.Remove(topic); err != nil {
			r.storage.filesLeft.Store(true)
			r.logger.Error("could not delete a topic's files; trying again", "topic", topic.Name, "error", err)
		}
		r.sensors.Forget(topic.Name)
	}
	if delta.SettingsChanged {
		if err := r.settings.apply(delta); err != nil {
			return err
		}
	}
	r.applyTopics(delta.Changed, atStart)
	r.view.Publish(delta)
	r.replicas.SetBrokers(r.view.Brokers())
	r.coordinators.Apply(delta)
	if delta.SettingsChanged && !atStart {
		r.applyTopics(r.view.Topics(), false)
	}
	if atStart {
		r.settings.startCompaction()
	}
	r.pending.add(delta)
	return nil
}

func (r *roles) applyTopics(topics []*controller.Topic, atStart bool) {
	for _, topic := range topics {
		r.replicas.Apply(topic, r.topics.Config(topic), atStart)
	}
}

// resign gives up every leadership, without waiting to hear who has it now.
func (r *roles) resign() error {
	var led []*controller.Topic
	for _, topic := range r.view.Topics() {
		if resigned := topic.WithoutLeader(r.id); resigned != nil {
			led = append(led, resigned)
		}
	}
	r.applyTopics(led, false)
	r.coordinators.Apply(controller.Delta{Changed: led})
	return nil
}

// watchStorage takes replicas offline when their logs fail, has the reconciler bring them back, and stops a node that has no directory left.
func (r *roles) watchStorage() {
	for {
		select {
		case event := <-r.storage.events:
			for _, tp := range event.offline {
				r.replicas.SetOffline(tp, event.cause)
			}
			r.pending.addAll()
			if event.fatal {
				r.fail(event.cause)
			}
		case <-r.ctx.Done():
			return
		}
	}
}
