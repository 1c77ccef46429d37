package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &initProducerIDHandler{transactions: s.Coordinators.Transactions, producerIDs: s.ProducerIDs}
		return serves(0, 5, guardInitProducerID, h.handle).with(server.Traits{MaxBytes: smallRequestBytes})
	})
}

type initProducerIDHandler struct {
	transactions *txn.Coordinator
	producerIDs  *cluster.ProducerIDs
}

func (h *initProducerIDHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.InitProducerIDRequest) kmsg.Response {
	if req.TransactionalID != nil {
		return h.transactions.InitProducerID(ctx, req)
	}
	resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		resp.ErrorCode = int16(protocol.ErrInvalidRequest)
		return resp
	}
	id, err := h.producerIDs.Next(ctx)
	if err != nil {
		resp.ErrorCode = int16(protocol.ErrCoordinatorLoadInProgress) // Clients retry this one.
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
