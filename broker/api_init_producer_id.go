package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (n *node) initProducerID(ctx context.Context, _ *caller, req *kmsg.InitProducerIDRequest) kmsg.Response {
	if req.TransactionalID != nil {
		return n.transactions.coordinator.InitProducerID(ctx, req)
	}
	resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		resp.ErrorCode = int16(protocol.ErrInvalidRequest)
		return resp
	}
	id, err := n.nextProducerID(ctx)
	if err != nil {
		resp.ErrorCode = int16(protocol.ErrCoordinatorLoadInProgress) // which clients retry
		return resp
	}
	resp.ProducerID, resp.ProducerEpoch = id, 0
	return resp
}

func guardInitProducerID(c call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var code int16
	if req.TransactionalID != nil {
		code = unless(c.transaction(opWrite, *req.TransactionalID), transactionDenied)
	} else {
		// The right to write to any topic will do (KIP-679). No topic has the empty name, so only a wildcard rules it.
		writes := c.quietly().topic(opWrite, "") || c.rules.AllowsSome(c.who, opWrite, kmsg.ACLResourceTypeTopic)
		code = unless(writes || c.cluster(opIdempotentWrite), clusterDenied)
	}
	return c.serveIf(code == 0, req, &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1})
}
