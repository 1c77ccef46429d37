package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// router asks the cluster afresh, and returns a function that gives each key's node.
type router[K comparable] func(ctx context.Context, a *Admin, keys []K) func(K) (metadata.Node, error)

// snapshot is one answer to Metadata. The client's own snapshot is left alone, so
// that listing every topic does not make producers and consumers track them.
type snapshot struct {
	Cluster
	topics    map[string]Topic
	topicErrs map[string]error
}

// metadataRequest asks about every topic if topics is nil, and creates none.
func metadataRequest(topics []string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	if topics != nil {
		req.Topics = []kmsg.MetadataRequestTopic{}
	}
	for _, topic := range core.Distinct(topics) {
		if wire.CheckTopicName(topic) == nil {
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
		}
	}
	return req
}

func fetchMetadata(ctx context.Context, client *core.Client, topics []string) (snapshot, error) {
	resp, err := client.DoAny(ctx, metadataRequest(topics))
	if err != nil {
		return snapshot{}, markRetriable(err)
	}
	v := newSnapshot(resp.(*kmsg.MetadataResponse))
	switch known := client.Cluster().ID(); {
	case len(v.Nodes) == 0:
		return snapshot{}, retriableError{errors.New("the broker knows of no live node")}
	case known != "" && v.ID != "" && v.ID != known:
		return snapshot{}, fmt.Errorf("cluster id was %q and is now %q: %w", known, v.ID, metadata.ErrClusterChanged)
	}
	return v, nil
}

func newSnapshot(resp *kmsg.MetadataResponse) snapshot {
	v := snapshot{Cluster: Cluster{ID: wire.Text(resp.ClusterID), Controller: resp.ControllerID}, topics: map[string]Topic{}, topicErrs: map[string]error{}}
	for _, b := range resp.Brokers {
		v.Nodes = append(v.Nodes, metadata.Node{ID: b.NodeID, Host: b.Host, Port: b.Port, Rack: wire.Text(b.Rack)})
	}
	slices.SortFunc(v.Nodes, func(a, b metadata.Node) int { return cmp.Compare(a.ID, b.ID) })
	for _, t := range resp.Topics {
		topic := Topic{Name: wire.Text(t.Topic), ID: t.TopicID, Internal: t.IsInternal}
		if t.ErrorCode != 0 {
			v.topicErrs[topic.Name] = protocol.Error(t.ErrorCode)
			continue
		}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, metadata.Partition{
				TopicPartition: partitionOf(topic.Name, p.Partition), Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
				Replicas: p.Replicas, InSync: p.ISR, Offline: p.OfflineReplicas,
			})
		}
		slices.SortFunc(topic.Partitions, func(a, b metadata.Partition) int { return cmp.Compare(a.Partition, b.Partition) })
		v.topics[topic.Name] = topic
	}
	return v
}

func (v snapshot) topic(name string) (Topic, error) {
	if topic, ok := v.topics[name]; ok {
		return topic, nil
	}
	return Topic{}, cmp.Or(wire.CheckTopicName(name), v.topicErrs[name], errUnanswered)
}

var errNoSuchNode = errors.New("the cluster has no such node, or it is down")

func (v snapshot) node(id int32) (metadata.Node, error) {
	if i := slices.IndexFunc(v.Nodes, func(n metadata.Node) bool { return n.ID == id }); i >= 0 {
		return v.Nodes[i], nil
	}
	return metadata.Node{}, errNoSuchNode
}

func (v snapshot) controller() (metadata.Node, error) {
	node, err := v.node(v.Controller)
	if err != nil {
		return node, retriableError{errors.New("the cluster has no controller at present")}
	}
	return node, nil
}

func (v snapshot) partition(tp metadata.TopicPartition) (metadata.Partition, error) {
	topic, err := v.topic(tp.Topic)
	if err != nil {
		return metadata.Partition{}, err
	}
	if tp.Partition < 0 || int(tp.Partition) >= len(topic.Partitions) {
		return metadata.Partition{}, messageError{protocol.ErrUnknownTopicOrPartition, fmt.Sprintf("the topic's partitions are 0 to %d", len(topic.Partitions)-1)}
	}
	return topic.Partitions[tp.Partition], nil
}

func (v snapshot) leader(tp metadata.TopicPartition) (metadata.Node, error) {
	p, err := v.partition(tp)
	if err != nil {
		return metadata.Node{}, err
	}
	node, err := v.node(p.Leader)
	if err != nil {
		return node, protocol.ErrLeaderNotAvailable
	}
	return node, nil
}

// byMetadata routes by what Metadata says of the nodes and of topics.
func byMetadata[K comparable](ctx context.Context, a *Admin, topics []string, pick func(snapshot, K) (metadata.Node, error)) func(K) (metadata.Node, error) {
	v, err := fetchMetadata(ctx, a.client, append([]string{}, topics...))
	return func(key K) (metadata.Node, error) {
		if err != nil {
			return metadata.Node{}, err
		}
		return pick(v, key)
	}
}

func toController[K comparable](ctx context.Context, a *Admin, _ []K) func(K) (metadata.Node, error) {
	return byMetadata(ctx, a, nil, func(v snapshot, _ K) (metadata.Node, error) { return v.controller() })
}

// toAnyNode chooses afresh in each round, so that one node which cannot be reached does not hold a call up.
func toAnyNode(ctx context.Context, a *Admin, _ []none) func(none) (metadata.Node, error) {
	return byMetadata(ctx, a, nil, func(v snapshot, _ none) (metadata.Node, error) { return v.Nodes[rand.IntN(len(v.Nodes))], nil })
}

func toLeaders(ctx context.Context, a *Admin, partitions []metadata.TopicPartition) func(metadata.TopicPartition) (metadata.Node, error) {
	return byMetadata(ctx, a, keysOf(core.ByTopic(slices.Values(partitions))), snapshot.leader)
}

// leaderError is brokerError for a node that Metadata has just named as the leader.
// If it does not know the partition, one of the two is behind.
func leaderError(code int16, message *string) error {
	if protocol.Error(code) == protocol.ErrUnknownTopicOrPartition {
		return retriableError{brokerError(code, message)}
	}
	return brokerError(code, message)
}

// toAnyBroker is the router of a call that asks any broker by itself.
func toAnyBroker[K comparable](context.Context, *Admin, []K) func(K) (metadata.Node, error) {
	return func(K) (metadata.Node, error) { return metadata.Node{}, nil }
}

// maxID is the longest string that every version of a request can carry.
const maxID = 1<<15 - 1

func toCoordinators(kind core.CoordinatorType) router[string] {
	return func(ctx context.Context, a *Admin, ids []string) func(string) (metadata.Node, error) {
		ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return len(id) > maxID })
		found := map[string]kmsg.FindCoordinatorResponseCoordinator{}
		var err error
		for len(ids) > 0 && err == nil {
			answers, asked, failure := a.client.FindCoordinators(ctx, kind, ids[:min(len(ids), maxKeys)])
			if failure != nil {
				err = markRetriable(failure)
			}
			for _, answer := range answers {
				found[answer.Key] = answer
			}
			ids = ids[asked:]
		}
		return func(id string) (metadata.Node, error) {
			c, ok := found[id]
			switch {
			case len(id) > maxID:
				return metadata.Node{}, fmt.Errorf("the id has %d bytes and the limit is %d: %w", len(id), maxID, protocol.ErrInvalidRequest)
			case !ok:
				return metadata.Node{}, cmp.Or(err, errUnanswered)
			}
			return metadata.Node{ID: c.NodeID, Host: c.Host, Port: c.Port}, brokerError(c.ErrorCode, c.ErrorMessage)
		}
	}
}

// toCoordinatorOf sends every key to one group's coordinator.
func toCoordinatorOf[K comparable](group string) router[K] {
	return func(ctx context.Context, a *Admin, _ []K) func(K) (metadata.Node, error) {
		nodeOf := toCoordinators(core.OfGroup)(ctx, a, []string{group})
		return func(K) (metadata.Node, error) { return nodeOf(group) }
	}
}

type nodeID int32

func (id nodeID) String() string { return fmt.Sprintf("node %d", int32(id)) }

func toNodes(ctx context.Context, a *Admin, _ []nodeID) func(nodeID) (metadata.Node, error) {
	return byMetadata(ctx, a, nil, func(v snapshot, id nodeID) (metadata.Node, error) { return v.node(int32(id)) })
}

// askEveryNode joins the live nodes' answers. If a node leaves meanwhile it starts
// again, since what that one held has moved to nodes that have already answered.
func askEveryNode[V any](ctx context.Context, a *Admin, op string, ask func(context.Context, *exchange[nodeID, []V]) ([]V, error)) ([]V, error) {
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	each := call[nodeID, []V]{route: toNodes, ask: func(ctx context.Context, x *exchange[nodeID, []V]) error {
		values, err := ask(ctx, x)
		x.setResult(x.keys[0], values, err)
		return nil
	}}
	for {
		v, err := awaitMetadata(ctx, a, op, []string{})
		if err != nil {
			return nil, err
		}
		var ids []nodeID
		for _, node := range v.Nodes {
			ids = append(ids, nodeID(node.ID))
		}
		done, failed := each.run(ctx, a, ids)
		if !slices.Contains(slices.Collect(maps.Values(failed)), errNoSuchNode) {
			return slices.Concat(inOrder(done, ids)...), errorOf(op, failed)
		}
	}
}

// awaitMetadata is fetchMetadata, tried until it succeeds.
func awaitMetadata(ctx context.Context, a *Admin, op string, topics []string) (snapshot, error) {
	return askOnce(ctx, a, op, toAnyBroker, func(ctx context.Context, _ *exchange[none, snapshot]) (snapshot, error) {
		return fetchMetadata(ctx, a.client, topics)
	})
}

func partitionOf(topic string, number int32) metadata.TopicPartition {
	return metadata.TopicPartition{Topic: topic, Partition: number}
}

// rejecting routes only the keys that check has nothing against.
func rejecting[K comparable](check func(K) error, route router[K]) router[K] {
	return func(ctx context.Context, a *Admin, keys []K) func(K) (metadata.Node, error) {
		nodeOf := route(ctx, a, keys)
		return func(key K) (metadata.Node, error) {
			if err := check(key); err != nil {
				return metadata.Node{}, err
			}
			return nodeOf(key)
		}
	}
}

// rejectingNegative keeps -1, which often stands for "unknown", from reaching a broker that reads it as "all".
func rejectingNegative(offsets map[metadata.TopicPartition]int64, route router[metadata.TopicPartition]) router[metadata.TopicPartition] {
	return rejecting(func(tp metadata.TopicPartition) error {
		if offsets[tp] < 0 {
			return messageError{protocol.ErrOffsetOutOfRange, fmt.Sprintf("offset %d is negative", offsets[tp])}
		}
		return nil
	}, route)
}
