package cluster

import (
	"context"
	"log/slog"

	"golang.org/x/sync/semaphore"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/backoff"
)

// ProducerIDs is a node's block of ids for idempotent producers.
type ProducerIDs struct {
	member   Membership
	logger   *slog.Logger
	failures backoff.Throttle

	lock      *semaphore.Weighted // It guards next and end, and is held while a block is reserved.
	next, end int64
}

// NewProducerIDs returns a source that reserves its first block when it is needed.
func NewProducerIDs(member Membership, logger *slog.Logger) *ProducerIDs {
	return &ProducerIDs{member: member, logger: logger, lock: semaphore.NewWeighted(1)}
}

// Next returns an id that the cluster has never given out.
func (ids *ProducerIDs) Next(ctx context.Context) (int64, error) {
	if err := ids.lock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer ids.lock.Release(1)
	if ids.next == ids.end {
		first, err := ids.member.Editor().AllocateProducerIDs(ctx, ids.next)
		if err != nil {
			if ctx.Err() == nil && ids.failures.Allow() {
				ids.logger.Error("could not reserve producer ids", "error", err)
			}
			return 0, err
		}
		ids.next, ids.end = first, first+controller.ProducerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}
