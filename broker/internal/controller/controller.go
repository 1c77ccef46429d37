package controller

import (
	"context"
	"maps"

	"github.com/ottla/ottla/broker/internal/store"
)

// ProducerIDBlock is how many producer ids a node takes at a time.
const ProducerIDBlock = 1000

// Controller changes the cluster's state. Once deposed, its calls fail with
// store.ErrFenced or store.ErrExpired. It is safe for concurrent use.
type Controller struct {
	session store.Session
	epoch   store.Epoch
	turn    chan struct{} // held from a decision's first read to its write
}

// decide stores, as one write, the changes that plan returns.
func (c *Controller) decide(ctx context.Context, plan func() ([]store.Op, error)) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ops, err := plan()
	if err != nil || len(ops) == 0 {
		return err
	}
	return c.session.Write(ctx, c.epoch, ops...)
}

// NodeStarted opens a new leader epoch in each partition that the node leads.
// The node may have lost the unsynced end of a log, and the new epoch is how
// readers find out. logEpoch gives the newest epoch in the node's copy of a
// partition, which is ahead of the store's if the files came from elsewhere.
func (c *Controller) NodeStarted(ctx context.Context, node int32, logEpoch func(topic string, index int32) int32) error {
	return c.decide(ctx, func() (ops []store.Op, err error) {
		entries, err := c.session.List(ctx, partitionsDir)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			topic, index, err := parsePartitionKey(e.Key)
			if err != nil {
				return nil, err
			}
			p, err := decode[Partition](e)
			if err != nil {
				return nil, err
			}
			if p.Leader == node {
				p.LeaderEpoch = max(p.LeaderEpoch, logEpoch(topic, index)) + 1
				ops = append(ops, put(e.Key, e.Version, p))
			}
		}
		return ops, nil
	})
}

// AllocateProducerIDs returns the first of ProducerIDBlock ids, none of them
// below floor, that the cluster has never given out.
func (c *Controller) AllocateProducerIDs(ctx context.Context, floor int64) (first int64, err error) {
	err = c.decide(ctx, func() ([]store.Op, error) {
		next, version, err := get[int64](ctx, c.session, producerIDKey)
		first = max(next, floor)
		return []store.Op{put(producerIDKey, version, first+ProducerIDBlock)}, err
	})
	return first, err
}

// Edit changes a copy of some settings in place, or refuses to.
type Edit func(settings map[string]string) error

func (edit Edit) appliedTo(settings map[string]string) (map[string]string, error) {
	edited := map[string]string{}
	maps.Copy(edited, settings)
	return edited, edit(edited)
}

// AlterNodeSettings edits the dynamic settings of a scope: a node id, or AllNodes.
func (c *Controller) AlterNodeSettings(ctx context.Context, scope string, edit Edit, dryRun bool) error {
	return c.decide(ctx, func() ([]store.Op, error) {
		key := settingsDir + "/" + scope
		settings, version, err := get[map[string]string](ctx, c.session, key)
		if err != nil {
			return nil, err
		}
		if settings, err = edit.appliedTo(settings); err != nil || dryRun {
			return nil, err
		}
		return []store.Op{put(key, version, settings)}, nil
	})
}
