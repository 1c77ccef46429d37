package controller

import (
	"context"
	"slices"

	"github.com/ottla/ottla/broker/internal/store"
)

// Controller moves leaders as nodes come and go. Once deposed, its calls fail
// with store.ErrFenced or store.ErrExpired.
type Controller struct {
	editor *Editor
	epoch  store.Epoch
}

// Epoch numbers the cluster's controllers.
func (c *Controller) Epoch() int64 { return int64(c.epoch) }

// Election is a partition's change of leader.
type Election struct {
	Topic    string
	Index    int32
	From, To int32
	// Unclean says that the new leader was not in sync, so records may be lost.
	Unclean bool
}

// Settle elects leaders, takes absent nodes out of ISRs and finishes
// reassignments, in the named topics or in all for nil.
func (c *Controller) Settle(ctx context.Context, topics []string, allowsUnclean func(*Topic) bool) (elections []Election, err error) {
	err = c.editor.revise(ctx, c.epoch, topics, func(live liveNodes) rule {
		elections = nil
		return func(topic *Topic, index int32, p Partition) Partition {
			next := p.settled(live, len(p.fit(p.ISR, live)) == 0 && allowsUnclean(topic))
			if next.Leader != p.Leader {
				unclean := next.Leader != NoNode && !slices.Contains(p.ISR, next.Leader)
				elections = append(elections, Election{topic.Name, index, p.Leader, next.Leader, unclean})
			}
			return next
		}
	})
	return elections, err
}

// RestorePreferredLeaders hands each partition to its first replica, where that is in sync.
func (c *Controller) RestorePreferredLeaders(ctx context.Context) error {
	return c.editor.revise(ctx, c.epoch, nil, func(live liveNodes) rule {
		return func(_ *Topic, _ int32, p Partition) Partition {
			next, _ := p.withPreferredLeader(live) // A refusal returns p.
			return next
		}
	})
}
