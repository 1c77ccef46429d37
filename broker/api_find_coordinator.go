package broker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/protocol"
)

const (
	firstBatchedFindCoordinator = 4
	maxCoordinatorKeys          = 100_000

	groupKey, transactionKey = 0, 1 // FindCoordinator's types of key
)

func (n *node) findCoordinator(ctx context.Context, from *caller, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	if len(req.CoordinatorKeys) > maxCoordinatorKeys { // any reply has an entry for each, far larger than its key
		n.logger.Warn("closing a connection that asks for too many coordinators at once", "client", from.clientID, "limit", maxCoordinatorKeys)
		return nil
	}
	topic, failure := n.coordinatorTopic(ctx, req.CoordinatorType)
	resp := req.ResponseKind().(*kmsg.FindCoordinatorResponse)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, n.coordinatorOf(topic, key, failure))
	}
	if req.Version < firstBatchedFindCoordinator {
		c := n.coordinatorOf(topic, req.CoordinatorKey, failure)
		resp.NodeID = c.NodeID
		resp.Host = c.Host
		resp.Port = c.Port
		resp.ErrorCode = c.ErrorCode
		resp.ErrorMessage = c.ErrorMessage
	}
	return resp
}

// coordinatorTopic returns the topic whose leaders coordinate a type of key, and makes it on first use.
func (n *node) coordinatorTopic(ctx context.Context, keyType int8) (topic string, err error) {
	var settings string
	switch keyType {
	case groupKey:
		topic = coordinator.OffsetsTopic
		settings = "offsets.topic.*"
		err = n.ensureOffsetsTopic(ctx)
	case transactionKey:
		topic = txn.StateTopic
		settings = "transaction.state.log.*"
		err = n.ensureStateTopic(ctx)
	default: // clients would retry COORDINATOR_NOT_AVAILABLE for ever
		return "", fmt.Errorf("this broker coordinates consumer groups and transactions, but not share groups: %w", protocol.ErrInvalidRequest)
	}
	if err != nil {
		n.warnOfMissing(topic, err)
		err = fmt.Errorf("%w: creating %s, as the %s settings ask: %w", protocol.ErrCoordinatorNotAvailable, topic, settings, err)
	}
	return topic, err
}

func (n *node) coordinatorOf(topic, key string, failure error) kmsg.FindCoordinatorResponseCoordinator {
	if !n.membership.Load().live() {
		failure = fmt.Errorf("%w: %w", protocol.ErrCoordinatorNotAvailable, errNotJoined)
	} else if failure == nil {
		partitions := n.view.Topic(topic).Partitions
		index := shard.PartitionFor(key, int32(len(partitions)))
		if leader, ok := n.view.Broker(partitions[index].Leader); ok {
			return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: leader.ID, Host: leader.Host, Port: leader.Port}
		}
		failure = fmt.Errorf("%s-%d has no leader: %w", topic, index, protocol.ErrCoordinatorNotAvailable)
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: errorCode(failure), ErrorMessage: errorMessage(failure)}
}

func guardFindCoordinator(c call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	codeOf := func(key string) int16 {
		switch req.CoordinatorType {
		case groupKey:
			return unless(c.group(opDescribe, key), groupDenied)
		case transactionKey:
			return unless(c.transaction(opDescribe, key), transactionDenied)
		}
		return unless(c.cluster(opClusterAction), clusterDenied)
	}
	if req.Version < firstBatchedFindCoordinator {
		code := codeOf(req.CoordinatorKey)
		return c.serveIf(code == 0, req, &kmsg.FindCoordinatorResponse{ErrorCode: code, NodeID: controller.NoNode, Port: -1})
	}
	if len(req.CoordinatorKeys) > maxCoordinatorKeys {
		return c.serve(req) // which refuses it
	}
	own := *req
	var rest []refused[string]
	own.CoordinatorKeys, rest = screen(req.CoordinatorKeys, codeOf)
	// With no key left the handler would still create the coordinators' topic.
	answer := c.serveIf(len(own.CoordinatorKeys) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.FindCoordinatorResponse); ok {
		for _, r := range rest {
			resp.Coordinators = append(resp.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: r.item, ErrorCode: r.code, NodeID: controller.NoNode, Port: -1})
		}
	}
	return answer
}
