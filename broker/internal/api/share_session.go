package api

// This file has what ShareFetch and ShareAcknowledge have in common.

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/share"
	"github.com/ottla/ottla/protocol"
)

// shareState is what a connection remembers of share sessions.
type shareState struct {
	share.Connection
	// refuse is the guard's test of a topic, during one request. It is nil if the ACLs do not apply.
	refuse func(topic [16]byte) error
}

// newShareRequest returns a request with no partitions yet.
func newShareRequest(from *server.Client, group, member *string, epoch int32, isRenewAck bool) (*share.Request, error) {
	if group == nil || member == nil || *member == "" || len(*member) > coordinator.MaxShareMemberID {
		return nil, fmt.Errorf("the request needs a group id, and a member id of 1 to %d bytes: %w", coordinator.MaxShareMemberID, protocol.ErrInvalidRequest)
	}
	if len(*group) > maxConfigValue {
		return nil, protocol.ErrInvalidGroupID
	}
	state := server.State[shareState](from)
	return &share.Request{
		Group: *group, Member: *member, Epoch: epoch, IsRenewAck: isRenewAck,
		Connection: &state.Connection, Refuse: state.refuse, Park: from.Park,
	}, nil
}

// asShareMember leaves its test of topics with the handler, since a session reads topics that the request does not name.
func (c call) asShareMember(group *string, req kmsg.Request, refusal kmsg.Response) kmsg.Response {
	state := server.State[shareState](c.from)
	state.refuse = func(topic [16]byte) error {
		if code := c.rightsOf(c.who).topicCode(opRead, cluster.TopicRef{ID: topic, ByID: true}); code != 0 {
			return protocol.Error(code)
		}
		return nil
	}
	defer func() { state.refuse = nil }()
	return c.serveIf(group == nil || c.group(opRead, *group), req, refusal)
}

// byTopic splits results into those of each topic.
func byTopic(results []*share.Result) (topics [][]*share.Result) {
	at := map[[16]byte]int{}
	for _, r := range results {
		i, seen := at[r.Topic]
		if !seen {
			i, topics = len(topics), append(topics, nil)
			at[r.Topic] = i
		}
		topics[i] = append(topics[i], r)
	}
	return topics
}

// leaderHints gathers the nodes that a response sends its client to.
type leaderHints struct {
	partitions *cluster.Partitions
	nodes      []controller.Broker
}

// after returns the leader of a partition that has failed with an error, or zeros if that is no help, as Kafka does.
func (h *leaderHints) after(key share.Key, err error) (id, epoch int32) {
	code := errorCode(err)
	if code != int16(protocol.ErrNotLeaderOrFollower) && code != int16(protocol.ErrFencedLeaderEpoch) {
		return 0, 0
	}
	topic := h.partitions.Resolve(cluster.TopicRef{ID: key.Topic, ByID: true}).Name
	leader, epoch, ok := h.partitions.LeaderHint(topic, key.Partition, code)
	if !ok {
		return controller.NoNode, -1
	}
	for _, known := range h.nodes {
		if known.ID == leader.ID {
			return leader.ID, epoch
		}
	}
	h.nodes = append(h.nodes, leader)
	return leader.ID, epoch
}
