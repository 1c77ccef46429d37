package api

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &findCoordinatorHandler{view: s.View, member: s.Member, coordinators: s.Coordinators, logger: s.Logger}
		return serves(0, 6, guardFindCoordinator, h.handle).with(server.Traits{Readdress: readdress(s.View, readdressFindCoordinator)})
	})
}

type findCoordinatorHandler struct {
	view         *controller.View
	member       cluster.Membership
	coordinators *cluster.Coordinators
	logger       *slog.Logger
}

const (
	firstBatchedFindCoordinator = 4
	maxCoordinatorKeys          = 100_000
)

func (h *findCoordinatorHandler) handle(ctx context.Context, from *server.Client, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	if len(req.CoordinatorKeys) > maxCoordinatorKeys { // Any response has an entry for each, far larger than its key.
		h.logger.Warn("closing a connection that asks for too many coordinators at once", "client", from.ID, "limit", maxCoordinatorKeys)
		return nil
	}
	topic, failure := h.coordinatorTopic(ctx, req.CoordinatorType)
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, h.coordinatorOf(topic, key, failure))
	}
	if req.Version < firstBatchedFindCoordinator {
		c := h.coordinatorOf(topic, req.CoordinatorKey, failure)
		resp.NodeID = c.NodeID
		resp.Host = c.Host
		resp.Port = c.Port
		resp.ErrorCode = c.ErrorCode
		resp.ErrorMessage = c.ErrorMessage
	}
	return resp
}

// coordinatorTopic returns the topic whose leaders coordinate a type of key, and makes it on first use.
func (h *findCoordinatorHandler) coordinatorTopic(ctx context.Context, keyType int8) (*cluster.InternalTopic, error) {
	topic := h.coordinators.ForKeyType(keyType)
	if topic == nil { // Clients would retry COORDINATOR_NOT_AVAILABLE for ever.
		return nil, fmt.Errorf("this broker has coordinators of groups and transactions only, and keeps the state of a share group with the group: %w", protocol.ErrInvalidRequest)
	}
	return topic, topic.Require(ctx)
}

func (h *findCoordinatorHandler) coordinatorOf(topic *cluster.InternalTopic, key string, failure error) kmsg.FindCoordinatorResponseCoordinator {
	if !h.member.Joined() {
		failure = fmt.Errorf("%w: %w", protocol.ErrCoordinatorNotAvailable, cluster.ErrNotJoined)
	} else if failure == nil {
		partition, id, _ := topic.Locate(key)
		if leader, ok := h.view.Broker(id); ok {
			return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: leader.ID, Host: leader.Host, Port: leader.Port}
		}
		failure = fmt.Errorf("%s-%d has no leader: %w", partition.Topic, partition.Partition, protocol.ErrCoordinatorNotAvailable)
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: errorCode(failure), ErrorMessage: errorMessage(failure)}
}

func guardFindCoordinator(c call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	codeOf := func(key string) int16 {
		switch req.CoordinatorType {
		case cluster.GroupKey:
			return unless(c.group(opDescribe, key), groupDenied)
		case cluster.TransactionKey:
			return unless(c.transaction(opDescribe, key), transactionDenied)
		}
		return unless(c.cluster(opClusterAction), clusterDenied)
	}
	if req.Version < firstBatchedFindCoordinator {
		code := codeOf(req.CoordinatorKey)
		return c.serveIf(code == 0, req, &kmsg.FindCoordinatorResponse{ErrorCode: code, NodeID: controller.NoNode, Port: -1})
	}
	if len(req.CoordinatorKeys) > maxCoordinatorKeys {
		return c.serve(req) // The handler refuses it.
	}
	own := *req
	var rest []refused[string]
	own.CoordinatorKeys, rest = splitRefused(req.CoordinatorKeys, codeOf)
	// With no key left the handler would still create the coordinators' topic.
	answer := c.serveIf(len(own.CoordinatorKeys) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.FindCoordinatorResponse); ok {
		for _, r := range rest {
			resp.Coordinators = append(resp.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: r.item, ErrorCode: r.code, NodeID: controller.NoNode, Port: -1})
		}
	}
	return answer
}

func readdressFindCoordinator(resp *kmsg.FindCoordinatorResponse, to addresses) {
	const unavailable = int16(protocol.ErrCoordinatorNotAvailable)
	if resp.Version < firstBatchedFindCoordinator && resp.ErrorCode == 0 && !to.locate(resp.NodeID, &resp.Host, &resp.Port) {
		resp.NodeID, resp.ErrorCode = controller.NoNode, unavailable
	}
	for i := range resp.Coordinators {
		if found := &resp.Coordinators[i]; found.ErrorCode == 0 && !to.locate(found.NodeID, &found.Host, &found.Port) {
			found.NodeID, found.ErrorCode = controller.NoNode, unavailable
		}
	}
}
