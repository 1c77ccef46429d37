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
		h := &addOffsetsToTxnHandler{
			transactions: s.Coordinators.Transactions, offsetsTopic: s.Coordinators.ForKeyType(cluster.GroupKey),
		}
		return serves(0, 4, guardAddOffsetsToTxn, h.handle)
	})
}

type addOffsetsToTxnHandler struct {
	transactions *txn.Coordinator
	offsetsTopic *cluster.InternalTopic
}

func (h *addOffsetsToTxnHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	if h.offsetsTopic.Require(ctx) != nil {
		return &kmsg.AddOffsetsToTxnResponse{Version: req.Version, ErrorCode: int16(protocol.ErrCoordinatorNotAvailable)}
	}
	partition, _, _ := h.offsetsTopic.Locate(req.Group)
	return h.transactions.AddOffsets(ctx, req, partition)
}

func guardAddOffsetsToTxn(c call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	code := c.transactionAndGroupCode(req.TransactionalID, req.Group)
	return c.serveIf(code == 0, req, &kmsg.AddOffsetsToTxnResponse{ErrorCode: code})
}
