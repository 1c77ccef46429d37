package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &metadataHandler{
			partitions: s.Partitions, view: s.View, member: s.Member, topics: s.Topics, coordinators: s.Coordinators,
			settings: s.Settings.Static, clusterID: s.ClusterID, inOneProcess: s.InOneProcess,
		}
		return serves(0, 13, guardMetadata, h.handle).with(server.Traits{
			Readdress: readdress(s.View, func(resp *kmsg.MetadataResponse, to addresses) { readdressMetadata(resp, to, s.NodeID) }),
		})
	})
}

type metadataHandler struct {
	partitions   *cluster.Partitions
	view         *controller.View
	member       cluster.Membership
	topics       *cluster.Topics
	coordinators *cluster.Coordinators
	settings     *config.Settings
	clusterID    string
	inOneProcess bool
}

const (
	firstMetadataWithCreateFlag = 4
	firstMetadataWithIDLookup   = 12

	electionWait = 100 * time.Millisecond
)

// metadataState is what Metadata remembers of a connection.
type metadataState struct{ answered bool }

func (h *metadataHandler) handle(ctx context.Context, from *server.Client, req *kmsg.MetadataRequest) kmsg.Response {
	// Without a session what the node knows is stale, and a closed connection
	// makes the client ask another. A connection's first question is answered all
	// the same: franz-go takes a close there for missing SASL, and fails its records.
	state := server.State[metadataState](from)
	if state.answered && !h.member.Joined() {
		return nil
	}
	state.answered = true
	h.awaitElections(req)
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.ClusterID, resp.ControllerID = kmsg.StringPtr(h.clusterID), h.view.Controller()
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	for _, b := range h.view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: nullIfEmpty(b.Rack)})
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, topic := range h.view.Topics() {
			resp.Topics = append(resp.Topics, h.describeTopic(topic, req))
		}
	}
	seen := make(map[cluster.TopicRef]bool, len(req.Topics))
	for _, asked := range req.Topics {
		ref := metadataRef(asked, req.Version)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		topic, err := h.findOrCreate(ctx, ref, req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
		if err == nil {
			resp.Topics = append(resp.Topics, h.describeTopic(topic, req))
			continue
		}
		missing := kmsg.NewMetadataResponseTopic()
		missing.Topic, missing.TopicID = asked.Topic, ref.ID
		missing.ErrorCode = errorCode(err)
		if req.IncludeTopicAuthorizedOperations && !ref.ByID {
			missing.AuthorizedOperations = topicOperations
		}
		resp.Topics = append(resp.Topics, missing)
	}
	return resp
}

func metadataRef(asked kmsg.MetadataRequestTopic, version int16) cluster.TopicRef {
	if asked.Topic != nil && (asked.TopicID == [16]byte{} || version < firstMetadataWithIDLookup) {
		return cluster.TopicRef{Name: *asked.Topic}
	}
	return cluster.TopicRef{ID: asked.TopicID, ByID: true}
}

// awaitElections holds a reply back while it would name a dead leader. In one
// process the election is a millisecond away, and a client that came just too
// early would not ask again for a tenth of a second.
func (h *metadataHandler) awaitElections(req *kmsg.MetadataRequest) {
	if !h.inOneProcess || h.view.Size() == 1 || !h.member.Joined() || h.member.Refresh() != nil {
		return
	}
	leaderIsDead := func(p controller.Partition) bool {
		_, live := h.view.Broker(p.Leader)
		return !live && p.Leader != controller.NoNode
	}
	h.member.AwaitView(electionWait, func() bool {
		return !slices.ContainsFunc(req.Topics, func(asked kmsg.MetadataRequestTopic) bool {
			if asked.Topic == nil {
				return false
			}
			topic := h.view.Topic(*asked.Topic)
			return topic != nil && slices.ContainsFunc(topic.Partitions, leaderIsDead)
		})
	})
}

func (h *metadataHandler) findOrCreate(ctx context.Context, ref cluster.TopicRef, mayCreate bool) (*controller.Topic, error) {
	if ref.ByID {
		if topic := h.view.TopicByID(ref.ID); topic != nil {
			return topic, nil
		}
		return nil, protocol.ErrUnknownTopicID
	}
	if topic := h.view.Topic(ref.Name); topic != nil {
		return topic, nil
	}
	err := wire.CheckTopicName(ref.Name)
	switch internal := h.coordinators.ForTopic(ref.Name); {
	case err != nil || !mayCreate || !h.settings.AutoCreate:
	case internal != nil:
		err = internal.Ensure(ctx)
	default:
		err = h.topics.Ensure(ctx, h.topics.SpecOnFirstUse(ref.Name))
	}
	if err != nil {
		return nil, err
	}
	if topic := h.view.Topic(ref.Name); topic != nil {
		return topic, nil
	}
	return nil, protocol.ErrUnknownTopicOrPartition
}

func (h *metadataHandler) describeTopic(topic *controller.Topic, req *kmsg.MetadataRequest) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID = new(topic.Name), topic.ID
	described.IsInternal = cluster.IsInternal(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		described.AuthorizedOperations = topicOperations
	}
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, state := range topic.Partitions {
		p := &described.Partitions[i]
		p.Partition = int32(i)
		p.Leader = state.Leader
		p.LeaderEpoch = state.LeaderEpoch
		p.Replicas, p.ISR = slices.Clone(state.Replicas), slices.Clone(state.ISR) // A test's hook may edit them.
		if state.Leader == controller.NoNode {
			p.ErrorCode = int16(protocol.ErrLeaderNotAvailable)
		}
		p.OfflineReplicas = h.partitions.OfflineReplicas(topic, p.Partition)
	}
	return described
}

func guardMetadata(c call, req *kmsg.MetadataRequest) kmsg.Response {
	creates := c.settings.AutoCreate && (req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
	var mayCreateOne bool
	allowed, rest := splitRefused(req.Topics, func(t kmsg.MetadataRequestTopic) int16 {
		ref := metadataRef(t, req.Version)
		if code := c.topicCode(opDescribe, ref); code != 0 || ref.ByID || !creates || c.view.Topic(ref.Name) != nil {
			return code
		}
		if !c.mayCreate(ref.Name) {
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
		seen := map[cluster.TopicRef]bool{}
		for _, r := range rest {
			if ref := metadataRef(r.item, req.Version); !seen[ref] {
				seen[ref] = true
				t := kmsg.NewMetadataResponseTopic()
				t.Topic = r.item.Topic
				t.TopicID = ref.ID
				t.ErrorCode = r.code
				resp.Topics = append(resp.Topics, t)
			}
		}
	})
}

func readdressMetadata(resp *kmsg.MetadataResponse, to addresses, self int32) {
	const firstWithListenerNotFound = 6
	var hidden []int32
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.MetadataResponseBroker) bool {
		found := to.locate(b.NodeID, &b.Host, &b.Port)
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
		resp.ControllerID = self // Any node takes a controller's requests.
	}
}
