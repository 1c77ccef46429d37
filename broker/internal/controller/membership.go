package controller

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ottla/ottla/broker/internal/store"
)

// Identity is what the store knows of the node in one slot of a data directory.
type Identity struct {
	ClusterID string // "" if the cluster is new
	NodeID    int32  // NoNode if the slot is new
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

// Register lists a node as live until its session ends.
func Register(ctx context.Context, session store.Session, broker Broker) error {
	op := put(brokersDir+"/"+strconv.Itoa(int(broker.ID)), store.Absent, broker)
	op.Ephemeral = true
	err := session.Write(ctx, store.AnyEpoch, op)
	if errors.Is(err, store.ErrConflict) {
		return fmt.Errorf("another live node has the id %d: %w", broker.ID, err)
	}
	return err
}

// Elect makes a node the controller until its session ends, and fences the
// previous one. It fails with store.ErrConflict while another node holds the role.
func Elect(ctx context.Context, session store.Session, node int32) (*Controller, error) {
	epoch, err := session.Get(ctx, store.EpochKey)
	if err != nil {
		return nil, err
	}
	claim := put(controllerKey, store.Absent, node)
	claim.Ephemeral = true
	if err := session.Write(ctx, store.AnyEpoch, claim, store.Op{Key: store.EpochKey, Version: epoch.Version}); err != nil {
		return nil, fmt.Errorf("become the controller: %w", err)
	}
	return &Controller{session: session, epoch: store.Epoch(epoch.Version + 1), turn: make(chan struct{}, 1)}, nil
}

func (c *Controller) liveNodes(ctx context.Context) ([]int32, error) {
	entries, err := c.session.List(ctx, brokersDir)
	if err != nil {
		return nil, err
	}
	ids := make([]int32, len(entries))
	for i, e := range entries {
		broker, err := decode[Broker](e)
		if err != nil {
			return nil, err
		}
		ids[i] = broker.ID
	}
	return ids, nil
}
