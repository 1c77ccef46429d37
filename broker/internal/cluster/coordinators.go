package cluster

import (
	"context"
	"iter"
	"log/slog"
	"slices"

	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/share"
	"github.com/ottla/ottla/broker/internal/txn"
)

// These are FindCoordinator's types of key.
const (
	GroupKey       = 0
	TransactionKey = 1
)

// IsInternal reports whether the broker itself, and no client, writes to the topic.
func IsInternal(topic string) bool {
	return topic == coordinator.OffsetsTopic || topic == txn.StateTopic
}

// Env is the parts of a node that its coordinators work with.
type Env struct {
	NodeID      int32
	Member      Membership
	View        *controller.View
	Replicas    *replica.Manager
	Partitions  *Partitions
	Topics      *Topics
	ProducerIDs *ProducerIDs
	Settings    *config.Live
	Logger      *slog.Logger
}

// Coordinators are those of one node. To add one, build it in NewCoordinators, give its topic a row there, and list that in IsInternal.
type Coordinators struct {
	Groups       *coordinator.Coordinator
	Transactions *txn.Coordinator
	Markers      *Markers
	Verifier     *Verifier
	Shares       *share.Manager
	EndOffsets   *EndOffsets

	topics []*InternalTopic
	peers  []*peers
}

// NewCoordinators returns coordinators that lead nothing yet. Their requests to other nodes end with ctx.
func NewCoordinators(ctx context.Context, env Env) *Coordinators {
	settings := env.Settings.Static
	deposed := func() bool { return !env.Member.Joined() }
	// Adding a partition may wait for markers, so the two must not queue for the same connections.
	forMarkers, forPartitions := newPeers(ctx, env), newPeers(ctx, env)

	groups := coordinator.New(settings.Groups, groupTopics{env.View}, deposed, env.Logger)
	markers := &Markers{partitions: env.Partitions, groups: groups}
	transactions := txn.New(settings.Transactions, transactionCluster{env, markers, forMarkers}, deposed, env.Logger)

	offsets := &InternalTopic{env: env, internalTopicSpec: internalTopicSpec{
		coordinator.OffsetsTopic, GroupKey, "offsets.topic.*", settings.Groups.Topic, groups,
	}}
	state := &InternalTopic{env: env, internalTopicSpec: internalTopicSpec{
		txn.StateTopic, TransactionKey, "transaction.state.log.*", settings.Transactions.Topic, transactions,
	}}
	forShares, forEnds := newPeers(ctx, env), newPeers(ctx, env)
	return &Coordinators{
		Shares: newShares(env, offsets, groups, forShares), EndOffsets: &EndOffsets{env, forEnds},
		Groups: groups, Transactions: transactions, Markers: markers,
		Verifier: &Verifier{nodeID: env.NodeID, topic: state, local: transactions, peers: forPartitions, logger: env.Logger},
		topics:   []*InternalTopic{offsets, state},
		peers:    []*peers{forMarkers, forPartitions, forShares, forEnds},
	}
}

// ForKeyType returns the topic whose leaders coordinate a type of key, or nil.
func (c *Coordinators) ForKeyType(keyType int8) *InternalTopic {
	for _, t := range c.topics {
		if t.keyType == keyType {
			return t
		}
	}
	return nil
}

// ForTopic returns nil for a topic that is not a coordinator's.
func (c *Coordinators) ForTopic(name string) *InternalTopic {
	for _, t := range c.topics {
		if t.name == name {
			return t
		}
	}
	return nil
}

// Apply makes the coordinators follow a change that the view already shows.
func (c *Coordinators) Apply(delta controller.Delta) {
	if len(delta.Changed)+len(delta.Deleted) > 0 || delta.ACLsChanged {
		c.Groups.TopicsChanged()
	}
	if len(delta.Changed)+len(delta.Deleted) > 0 {
		c.Shares.LeadersChanged()
	}
	if delta.NodesChanged {
		for _, p := range c.peers {
			p.dropDeparted()
		}
	}
	for _, topic := range delta.Changed {
		if t := c.ForTopic(topic.Name); t != nil {
			t.follow(topic)
		}
	}
}

// Close returns once no coordinator uses its logs. It closes the last first, since that may call those before it.
func (c *Coordinators) Close() {
	c.Shares.Close()
	for _, t := range slices.Backward(c.topics) {
		t.shards.Close()
	}
	for _, p := range c.peers {
		p.close()
	}
}

// groupTopics is the view as the coordinator takes it.
type groupTopics struct{ view *controller.View }

func groupTopic(topic *controller.Topic) (coordinator.Topic, bool) {
	if topic == nil {
		return coordinator.Topic{}, false
	}
	return coordinator.Topic{Name: topic.Name, ID: topic.ID, Partitions: int32(len(topic.Partitions))}, true
}

func (t groupTopics) ByName(name string) (coordinator.Topic, bool) {
	return groupTopic(t.view.Topic(name))
}

func (t groupTopics) ByID(id [16]byte) (coordinator.Topic, bool) {
	return groupTopic(t.view.TopicByID(id))
}

func (t groupTopics) All() iter.Seq[coordinator.Topic] {
	return func(yield func(coordinator.Topic) bool) {
		for _, topic := range t.view.Topics() {
			if converted, _ := groupTopic(topic); !yield(converted) {
				return
			}
		}
	}
}

func (t groupTopics) GroupSettings(group string) map[string]string {
	return t.view.GroupSettings(group)
}
