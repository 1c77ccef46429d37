package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ottla/ottla/broker/internal/store"
)

// Identity is what the store knows of the node in one slot of a data directory.
type Identity struct {
	ClusterID string // It is empty if the cluster is new.
	NodeID    int32  // It is NoNode if the slot is new.
}

func slotKey(slot int) string { return nodesDir + "/" + strconv.Itoa(slot) }

// ReadIdentity returns the ids that the cluster has for a slot.
func ReadIdentity(ctx context.Context, session store.Session, slot int) (Identity, error) {
	clusterID, _, err := get[string](ctx, session, clusterIDKey)
	if err != nil {
		return Identity{}, err
	}
	nodeID, version, err := get[int32](ctx, session, slotKey(slot))
	if version == store.Absent {
		nodeID = NoNode
	}
	return Identity{clusterID, nodeID}, err
}

// SaveIdentity stores the ids of settled that known, from ReadIdentity, lacks.
func SaveIdentity(ctx context.Context, session store.Session, slot int, known, settled Identity) error {
	var ops []store.Op
	if known.ClusterID == "" {
		ops = append(ops, put(clusterIDKey, store.Absent, settled.ClusterID))
	}
	if known.NodeID == NoNode {
		ops = append(ops, put(slotKey(slot), store.Absent, settled.NodeID))
	}
	return session.Write(ctx, store.AnyEpoch, ops...)
}

// Slots returns how many nodes have shared the store's data directory.
func Slots(ctx context.Context, session store.Session) (int, error) {
	entries, err := session.List(ctx, nodesDir)
	return len(entries), err
}

// ErrIDTaken says that a live node, or the last life of this one, holds the id.
var ErrIDTaken = errors.New("another live node has the id")

// ClaimEpoch is the first step of a node's return. It gives the node a new broker
// epoch, after which no leader can add it to an ISR for what it fetched before.
// It waits for an earlier registration of the id to go until patience receives.
func ClaimEpoch(ctx context.Context, session store.Session, node Broker, patience <-chan time.Time) (epoch int64, err error) {
	if err := awaitAbsent(ctx, session, node.ID, patience); err != nil {
		return 0, err
	}
	key := nodeKey(membersDir, node.ID)
	last, err := session.Get(ctx, key)
	if err != nil {
		return 0, err
	}
	err = session.Write(ctx, store.AnyEpoch, put(key, last.Version, member{node.ID, node.Rack}))
	return int64(last.Version) + 1, asTaken(err, node.ID)
}

func asTaken(err error, node int32) error {
	if errors.Is(err, store.ErrConflict) {
		return fmt.Errorf("%w %d", ErrIDTaken, node)
	}
	return err
}

func awaitAbsent(ctx context.Context, session store.Session, node int32, patience <-chan time.Time) error {
	var watch store.Watch
	for {
		holder, version, err := get[Broker](ctx, session, nodeKey(brokersDir, node))
		if err != nil || version == store.Absent {
			return err
		}
		if watch == nil {
			watch, err = session.Watch(ctx, brokersDir)
			if err != nil {
				return err
			}
			continue
		}
		select {
		case <-watch.Ready():
			if _, err := watch.Take(ctx); err != nil {
				return err
			}
		case <-patience:
			return fmt.Errorf("%w %d, at %s:%d; stop it, or give this one another node.id", ErrIDTaken, node, holder.Host, holder.Port)
		case <-session.Done():
			return store.ErrExpired
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Snapshot returns an editor with a view of its own, for the decisions that a
// node makes before it serves. It reads the whole store for each.
func Snapshot(session store.Session) (*Editor, *View) {
	view := NewView()
	return NewEditor(session, view, func(ctx context.Context) error {
		var entries []store.Entry
		// Topics are read first: one that is made meanwhile is left out whole.
		for _, dir := range slices.Backward(viewedDirs()) {
			listed, err := session.List(ctx, dir)
			if err != nil {
				return err
			}
			entries = append(listed, entries...)
		}
		delta, err := view.change(entries, true)
		if err == nil {
			view.Publish(delta)
		}
		return err
	}), view
}

// Refresh brings the editor's view up to date.
func (e *Editor) Refresh(ctx context.Context) error { return e.refresh(ctx) }

// Return is the second step, for nodes that come back together. It takes them
// out of the ISRs for which they may have lost records. copyOf describes a
// node's copy of a partition.
func (e *Editor) Return(ctx context.Context, nodes []int32, copyOf func(node int32, topic *Topic, index int32) Copy) error {
	return e.revise(ctx, store.AnyEpoch, nil, func(liveNodes) rule {
		copies := map[int32]Copy{}
		return func(topic *Topic, index int32, p Partition) Partition {
			clear(copies)
			for _, node := range nodes {
				if slices.Contains(p.Replicas, node) {
					copies[node] = copyOf(node, topic, index)
				}
			}
			if len(copies) == 0 {
				return p
			}
			return p.afterReturn(copies)
		}
	})
}

// Register is the last step. It lists a node as live until its session ends.
func Register(ctx context.Context, session store.Session, node Broker) error {
	op := put(nodeKey(brokersDir, node.ID), store.Absent, node)
	op.Ephemeral = true
	stillNewest := store.Op{Key: nodeKey(membersDir, node.ID), Version: store.Version(node.Epoch), Check: true}
	return asTaken(session.Write(ctx, store.AnyEpoch, op, stillNewest), node.ID)
}

// Drain asks the controller to move a node's duties to others.
func (e *Editor) Drain(ctx context.Context, node int32) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		key := nodeKey(brokersDir, node)
		broker, version, err := get[Broker](ctx, e.session, key)
		if err != nil || version == store.Absent {
			return nil, err
		}
		broker.Draining = true
		return []store.Op{put(key, version, broker)}, nil
	})
}

// Drained reports whether a node has no duty left that another could take.
func (v *View) Drained(node int32) bool {
	live := v.nodeState().brokers
	return v.every(func(p Partition) bool {
		return !slices.Contains(p.ISR, node) || len(p.fit(without(p.ISR, node), live)) == 0
	})
}

// InSync reports whether every replica that could be in its partition's ISR is.
func (v *View) InSync() bool {
	live := v.nodeState().brokers
	return v.every(func(p Partition) bool {
		if len(p.fit(p.ISR, live)) == 0 {
			return true
		}
		return p.Leader != NoNode && len(without(p.fit(without(p.Replicas, p.Adding...), live), p.ISR...)) == 0
	})
}

func (v *View) every(holds func(Partition) bool) bool {
	for _, topic := range v.Topics() {
		for _, p := range topic.Partitions {
			if !holds(p) {
				return false
			}
		}
	}
	return true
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
