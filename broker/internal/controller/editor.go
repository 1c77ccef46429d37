package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

const (
	// ProducerIDBlock is how many producer ids a node takes at a time.
	ProducerIDBlock = 1000
	// maxAttempts bounds how often a decision is made again because another node's came first.
	maxAttempts = 100
)

// Editor changes the cluster's state for one node, during one session. It is
// safe for concurrent use.
type Editor struct {
	// CheckRoom, if set before the first call, may refuse a topic the partitions that would bring the cluster to total.
	CheckRoom func(topic string, total int) error

	session store.Session
	view    *View
	refresh func(context.Context) error
	lock    chan struct{} // It is held from a decision's first read to its write.
}

// NewEditor returns an editor that decides on view, which refresh brings up to date.
func NewEditor(session store.Session, view *View, refresh func(context.Context) error) *Editor {
	return &Editor{session: session, view: view, refresh: refresh, lock: make(chan struct{}, 1)}
}

// decide stores, as one write, the changes that plan returns. It may call plan several times.
func (e *Editor) decide(ctx context.Context, plan func() ([]store.Op, error)) error {
	return e.decideIn(ctx, store.AnyEpoch, plan)
}

func (e *Editor) decideIn(ctx context.Context, epoch store.Epoch, plan func() ([]store.Op, error)) error {
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for range maxAttempts {
		if err := e.refresh(ctx); err != nil {
			return err
		}
		ops, err := plan()
		if err != nil || len(ops) == 0 {
			return err
		}
		if err := e.session.Write(ctx, epoch, ops...); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return fmt.Errorf("other changes to the cluster came first %d times: %w", maxAttempts, protocol.ErrRequestTimedOut)
}

// rule returns what a partition should be. Returning p changes nothing.
type rule func(topic *Topic, index int32, p Partition) Partition

// revise applies a rule to every partition of the named topics, or of all for nil.
func (e *Editor) revise(ctx context.Context, epoch store.Epoch, names []string, ruleFor func(liveNodes) rule) error {
	return e.decideIn(ctx, epoch, func() (ops []store.Op, _ error) {
		apply := ruleFor(e.view.nodeState().brokers)
		for _, topic := range e.view.named(names) {
			for i, p := range topic.Partitions {
				if next := apply(topic, int32(i), p); !next.equal(p) {
					ops = append(ops, topic.put(i, next))
				}
			}
		}
		return ops, nil
	})
}

// named returns those of the topics that exist, or all for nil.
func (v *View) named(names []string) (topics []*Topic) {
	if names == nil {
		return v.Topics()
	}
	for _, name := range names {
		if topic := v.Topic(name); topic != nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

// AllocateProducerIDs returns the first of ProducerIDBlock ids, none of them
// below floor, that the cluster has never given out.
func (e *Editor) AllocateProducerIDs(ctx context.Context, floor int64) (first int64, err error) {
	err = e.decide(ctx, func() ([]store.Op, error) {
		next, version, err := get[int64](ctx, e.session, producerIDKey)
		first = max(next, floor)
		return []store.Op{put(producerIDKey, version, first+ProducerIDBlock)}, err
	})
	return first, err
}

// AvoidProducerIDs keeps every node from giving out an id below floor from a new block.
func (e *Editor) AvoidProducerIDs(ctx context.Context, floor int64) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		next, version, err := get[int64](ctx, e.session, producerIDKey)
		if err != nil || next >= floor {
			return nil, err
		}
		return []store.Op{put(producerIDKey, version, floor)}, nil
	})
}

// Edit changes a copy of some settings in place, or refuses to.
type Edit func(settings map[string]string) error

func (edit Edit) appliedTo(settings map[string]string) (map[string]string, error) {
	edited := map[string]string{}
	maps.Copy(edited, settings)
	return edited, edit(edited)
}

// AlterNodeSettings edits the dynamic settings of a scope: a node id, or AllNodes.
func (e *Editor) AlterNodeSettings(ctx context.Context, scope string, edit Edit, dryRun bool) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		key := settingsDir + "/" + scope
		settings, version, err := get[map[string]string](ctx, e.session, key)
		if err != nil {
			return nil, err
		}
		settings, err = edit.appliedTo(settings)
		if err != nil || dryRun {
			return nil, err
		}
		return []store.Op{put(key, version, settings)}, nil
	})
}

// AlterGroupSettings edits the settings of a group, which need not exist.
func (e *Editor) AlterGroupSettings(ctx context.Context, name string, edit Edit, dryRun bool) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		groups, key := e.view.nodeState().groups, groupKey(name)
		old := groups[key]
		settings, err := edit.appliedTo(old.value.Settings)
		switch {
		case err != nil || dryRun || len(settings) == 0 && old.version == store.Absent:
			return nil, err
		case len(settings) == 0:
			return []store.Op{{Key: key, Version: old.version, Delete: true}}, nil
		case old.version == store.Absent && len(groups) >= maxGroupsWithSettings:
			return nil, fmt.Errorf("at most %d groups have settings of their own; delete some: %w", maxGroupsWithSettings, protocol.ErrPolicyViolation)
		}
		return []store.Op{put(key, old.version, groupRecord{name, settings})}, nil
	})
}
