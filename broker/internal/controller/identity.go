package controller

// Ids for nodes in separate processes, which may all be asking at once.

import (
	"context"
	"errors"

	"github.com/ottla/ottla/broker/internal/store"
)

const (
	nextNodeIDKey = clusterDir + "/next-node-id"
	// firstGeneratedID leaves the low ids to those who choose their own, as Kafka does.
	firstGeneratedID = 1001
)

// SettleClusterID returns the cluster's id. A cluster without one takes proposal, unless that is empty.
func SettleClusterID(ctx context.Context, session store.Session, proposal string) (string, error) {
	if proposal != "" {
		err := session.Write(ctx, store.AnyEpoch, put(clusterIDKey, store.Absent, proposal))
		if !errors.Is(err, store.ErrConflict) {
			return proposal, err
		}
	}
	id, _, err := get[string](ctx, session, clusterIDKey)
	return id, err
}

// GenerateNodeID returns an id that no node has had.
func GenerateNodeID(ctx context.Context, session store.Session) (int32, error) {
	for {
		next, version, err := get[int32](ctx, session, nextNodeIDKey)
		if err != nil {
			return NoNode, err
		}
		id := max(next, firstGeneratedID)
		if err := session.Write(ctx, store.AnyEpoch, put(nextNodeIDKey, version, id+1)); errors.Is(err, store.ErrConflict) {
			continue
		} else if err != nil {
			return NoNode, err
		}
		if chosen, err := session.Get(ctx, nodeKey(membersDir, id)); err != nil || chosen.Version == store.Absent {
			return id, err
		}
	}
}
