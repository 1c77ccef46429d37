package broker

import (
	"context"
	"math"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/backoff"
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
