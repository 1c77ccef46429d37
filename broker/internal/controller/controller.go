package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/ottla/ottla/broker/internal/store"
)

// Controller moves leaders as nodes come and go. Once deposed, its calls fail
// with store.ErrFenced or store.ErrExpired.
type Controller struct {
	editor *Editor
	epoch  store.Epoch
}

// Campaign makes a node the controller until its session ends, and fences the
// previous one. It fails with store.ErrConflict while another node holds the role.
func (e *Editor) Campaign(ctx context.Context, node int32) (*Controller, error) {
	epoch, err := e.session.Get(ctx, store.EpochKey)
	if err != nil {
		return nil, err
	}
	claim := put(controllerKey, store.Absent, node)
	claim.Ephemeral = true
	if err := e.session.Write(ctx, store.AnyEpoch, claim, store.Op{Key: store.EpochKey, Version: epoch.Version}); err != nil {
		return nil, fmt.Errorf("become the controller: %w", err)
	}
	return &Controller{editor: e, epoch: store.Epoch(epoch.Version + 1)}, nil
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
