package broker

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const (
	firstMetadataWithCreateFlag = 4
	firstMetadataWithIDLookup   = 12

	electionPatience = 100 * time.Millisecond
)

func (n *node) metadata(ctx context.Context, from *caller, req *kmsg.MetadataRequest) kmsg.Response {
	// Without a session what the node knows is stale, and a closed connection
	// makes the client ask another. A connection's first question is answered all
	// the same: franz-go takes a close there for missing SASL, and fails its records.
	if from.askedMetadata && (n.ctx.Err() != nil || !n.membership.Load().live()) {
		return nil
	}
	from.askedMetadata = true
	n.awaitElections(req)
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.ClusterID, resp.ControllerID = kmsg.StringPtr(n.clusterID), n.view.Controller()
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	for _, b := range n.view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: nullIfEmpty(b.Rack)})
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, topic := range n.view.Topics() {
			resp.Topics = append(resp.Topics, n.describeTopic(topic, req))
		}
	}
	seen := make(map[topicRef]bool, len(req.Topics))
	for _, asked := range req.Topics {
		ref := metadataRef(asked, req.Version)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		topic, err := n.findOrCreate(ctx, ref, req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
		if err == nil {
			resp.Topics = append(resp.Topics, n.describeTopic(topic, req))
			continue
		}
		missing := kmsg.NewMetadataResponseTopic()
		missing.Topic, missing.TopicID, missing.ErrorCode = asked.Topic, ref.id, errorCode(err)
		if req.IncludeTopicAuthorizedOperations && !ref.byID {
			missing.AuthorizedOperations = topicOperations
		}
		resp.Topics = append(resp.Topics, missing)
	}
	return resp
}

func metadataRef(asked kmsg.MetadataRequestTopic, version int16) topicRef {
	if asked.Topic != nil && (asked.TopicID == [16]byte{} || version < firstMetadataWithIDLookup) {
		return topicRef{name: *asked.Topic}
	}
	return topicRef{id: asked.TopicID, byID: true}
}

// awaitElections holds a reply back while it would name a dead leader. In one
// process the election is a millisecond away, and a client that came just too
// early would not ask again for a tenth of a second.
func (n *node) awaitElections(req *kmsg.MetadataRequest) {
	if n.host.embedded == nil || n.view.Size() == 1 || !n.membership.Load().live() || n.refresh() != nil {
		return
	}
	leaderIsDead := func(p controller.Partition) bool {
		_, live := n.view.Broker(p.Leader)
		return !live && p.Leader != controller.NoNode
	}
	n.awaitView(electionPatience, func() bool {
		return !slices.ContainsFunc(req.Topics, func(asked kmsg.MetadataRequestTopic) bool {
			if asked.Topic == nil {
				return false
			}
			topic := n.view.Topic(*asked.Topic)
			return topic != nil && slices.ContainsFunc(topic.Partitions, leaderIsDead)
		})
	})
}

func (n *node) findOrCreate(ctx context.Context, ref topicRef, mayCreate bool) (*controller.Topic, error) {
	if ref.byID {
		if topic := n.view.TopicByID(ref.id); topic != nil {
			return topic, nil
		}
		return nil, protocol.ErrUnknownTopicID
	}
	if topic := n.view.Topic(ref.name); topic != nil {
		return topic, nil
	}
	err := wire.CheckTopicName(ref.name)
	switch {
	case err != nil || !mayCreate || !n.settings.autoCreate:
	case ref.name == offsetsTopic:
		err = n.ensureOffsetsTopic(ctx)
	case isInternal(ref.name):
		err = n.ensureStateTopic(ctx)
	default:
		err = n.ensureTopic(ctx, controller.TopicSpec{Name: ref.name, Partitions: n.settings.partitions, ReplicationFactor: n.replicationFactor()})
	}
	if err != nil {
		return nil, err
	}
	if topic := n.view.Topic(ref.name); topic != nil {
		return topic, nil
	}
	return nil, protocol.ErrUnknownTopicOrPartition
}

func (n *node) describeTopic(topic *controller.Topic, req *kmsg.MetadataRequest) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = kmsg.StringPtr(topic.Name), topic.ID, isInternal(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		described.AuthorizedOperations = topicOperations
	}
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, state := range topic.Partitions {
		p := &described.Partitions[i]
		p.Partition = int32(i)
		p.Leader = state.Leader
		p.LeaderEpoch = state.LeaderEpoch
		p.Replicas, p.ISR = slices.Clone(state.Replicas), slices.Clone(state.ISR) // a test's hook may edit them
		if state.Leader == controller.NoNode {
			p.ErrorCode = int16(protocol.ErrLeaderNotAvailable)
		}
		p.OfflineReplicas = n.offlineReplicas(topic, p.Partition)
	}
	return described
}

func guardMetadata(c call, req *kmsg.MetadataRequest) kmsg.Response {
	creates := c.node.settings.autoCreate && (req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
	var mayCreateOne bool
	allowed, rest := screen(req.Topics, func(t kmsg.MetadataRequestTopic) int16 {
		ref := metadataRef(t, req.Version)
		if code := c.topicCode(opDescribe, ref); code != 0 || ref.byID || !creates || c.node.view.Topic(ref.name) != nil {
			return code
		}
		if !c.mayCreate(ref.name) {
			return topicDenied
		}
		mayCreateOne = true
		return 0
	})
	own := *req
	own.Topics = allowed
	// In older versions an empty list means all, and a topic that was deleted a moment ago would be made again.
	own.Version, own.AllowAutoTopicCreation = max(firstMetadataWithCreateFlag, req.Version), mayCreateOne
	if req.Version == 0 && len(req.Topics) == 0 {
		own.Topics = nil
	}
	return amend(c, &own, func(resp *kmsg.MetadataResponse) {
		resp.Version = req.Version
		resp.Topics = keep(resp.Topics, func(t *kmsg.MetadataResponseTopic) bool {
			if t.Topic == nil {
				return true
			}
			c.narrow(&t.AuthorizedOperations, kmsg.ACLResourceTypeTopic, *t.Topic)
			return own.Topics != nil || c.quietly().topic(opDescribe, *t.Topic)
		})
		c.narrowCluster(&resp.AuthorizedOperations)
		seen := map[topicRef]bool{}
		for _, r := range rest {
			if ref := metadataRef(r.item, req.Version); !seen[ref] {
				seen[ref] = true
				t := kmsg.NewMetadataResponseTopic()
				t.Topic = r.item.Topic
				t.TopicID = ref.id
				t.ErrorCode = r.code
				resp.Topics = append(resp.Topics, t)
			}
		}
	})
}

func (c *connection) readdressMetadata(resp *kmsg.MetadataResponse) {
	const firstWithListenerNotFound = 6
	var hidden []int32
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.MetadataResponseBroker) bool {
		found := c.locate(b.NodeID, &b.Host, &b.Port)
		if !found {
			hidden = append(hidden, b.NodeID)
		}
		return found
	})
	if hidden == nil {
		return
	}
	code := protocol.ErrListenerNotFound
	if resp.Version < firstWithListenerNotFound {
		code = protocol.ErrLeaderNotAvailable
	}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; slices.Contains(hidden, p.Leader) {
				p.Leader, p.ErrorCode = controller.NoNode, int16(code)
			}
		}
	}
	if slices.Contains(hidden, resp.ControllerID) {
		resp.ControllerID = c.node.id // any node takes a controller's requests
	}
}
