package cluster

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/share"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// sharePeerTimeout bounds a request about share groups to another node, which may have stopped without closing its connections.
const sharePeerTimeout = 10 * time.Second

// newShares ties the share-partitions that a node leads to the coordinators of their groups.
func newShares(env Env, offsets *InternalTopic, groups *coordinator.Coordinator, peers *peers) *share.Manager {
	settings := &env.Settings.Static.Groups
	resolve := func(id [16]byte) TopicRef { return env.Partitions.Resolve(TopicRef{ID: id, ByID: true}) }
	return share.NewManager(share.Config{
		NodeID: env.NodeID, MaxSessions: settings.MaxShareSessions, Logger: env.Logger,
		Deposed:   func() bool { return !env.Member.Joined() },
		TopicName: func(id [16]byte) string { return resolve(id).Name },
		Replica: func(key share.Key) (*replica.Partition, error) {
			return env.Partitions.Replica(resolve(key.Topic), key.Partition)
		},
		Settings: func(group string) coordinator.ShareSettings {
			return settings.ForShareGroup(env.View.GroupSettings(group))
		},
		AskCoordinator: func(ctx context.Context, group string, req kmsg.Request) kmsg.Response {
			_, leader, ok := offsets.Locate(group)
			if !ok {
				return coordinator.Refuse(req, protocol.ErrGroupIDNotFound)
			}
			if leader == env.NodeID {
				return groups.Serve(ctx, coordinator.Client{}, req)
			}
			ctx, cancel := context.WithTimeout(ctx, sharePeerTimeout)
			defer cancel()
			resp := req.ResponseKind()
			if peers.do(ctx, leader, req, resp) != nil {
				return coordinator.Refuse(req, protocol.ErrCoordinatorNotAvailable)
			}
			return resp
		},
	})
}

// EndOffsets finds where partitions end, on whichever nodes lead them.
type EndOffsets struct {
	env   Env
	peers *peers
}

// EndOffset is a partition's high watermark, unless Code is set.
type EndOffset struct {
	Offset int64
	Code   protocol.Error
}

// Fill replaces each value of the map with the end of its partition.
func (e *EndOffsets) Fill(ctx context.Context, ends map[metadata.TopicPartition]EndOffset) {
	const latest, version = -1, 5
	elsewhere := map[int32]*kmsg.ListOffsetsRequest{}
	for tp := range ends {
		ends[tp] = EndOffset{Code: protocol.ErrLeaderNotAvailable}
		state, _ := e.env.Partitions.State(tp.Topic, tp.Partition)
		if state.Leader == e.env.NodeID {
			ends[tp] = e.local(tp)
			continue
		}
		req := elsewhere[state.Leader]
		if req == nil {
			req = &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1}
			elsewhere[state.Leader] = req
		}
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: tp.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: tp.Partition, CurrentLeaderEpoch: replica.AnyEpoch, Timestamp: latest},
		}})
	}
	ctx, cancel := context.WithTimeout(ctx, sharePeerTimeout)
	defer cancel()
	for leader, req := range elsewhere {
		resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
		if e.peers.do(ctx, leader, req, resp) != nil {
			continue
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				ends[metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = EndOffset{p.Offset, protocol.Error(p.ErrorCode)}
			}
		}
	}
}

func (e *EndOffsets) local(tp metadata.TopicPartition) EndOffset {
	const latest = -1
	p, err := e.env.Partitions.Replica(TopicRef{Name: tp.Topic}, tp.Partition)
	if err != nil {
		return EndOffset{Code: replica.Code(err)}
	}
	found, err := p.OffsetForTime(latest, replica.AnyEpoch, false)
	return EndOffset{found.Offset, replica.Code(err)}
}
