package broker

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/protocol"
)

// producerIDs is the node's block of ids for idempotent producers.
type producerIDs struct {
	turn      turn // guards next and end
	next, end int64
	failures  backoff.Throttle
}

// avoid keeps new ids above one that is in a log, which may have come from another cluster.
func (ids *producerIDs) avoid(used int64) {
	// A client can write any id. One that would leave no room above it cannot be reached by counting.
	if used < math.MaxInt64/2 && used >= ids.next {
		ids.next, ids.end = used+1, used+1
	}
}

func (n *node) nextProducerID(ctx context.Context) (id int64, err error) {
	ids := &n.producerIDs
	err = ids.turn.take(ctx, func() error {
		if ids.next == ids.end {
			first, err := n.editor().AllocateProducerIDs(ctx, ids.next)
			if err != nil {
				return err
			}
			ids.next, ids.end = first, first+controller.ProducerIDBlock
		}
		id, ids.next = ids.next, ids.next+1
		return nil
	})
	if err != nil && ctx.Err() == nil && ids.failures.Allow() {
		n.logger.Error("could not reserve producer ids", "error", err)
	}
	return id, err
}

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
