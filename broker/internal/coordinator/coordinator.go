package coordinator

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// OffsetsTopic is the topic that holds groups and their offsets.
const OffsetsTopic = "__consumer_offsets"

// Client is the sender of a request.
type Client struct {
	ID   string
	Host string // It is written as Kafka shows it, such as "/127.0.0.1".
	// MayDescribe, unless nil, limits the topics that the client's patterns match.
	MayDescribe func(topic string) bool
}

// Topic is what groups need to know of one.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

// Topics is the node's view of the cluster's topics, safe for concurrent use and free of I/O. Offsets are
// deleted with their topic, so the view must be whole and no older than the leadership given to Lead.
type Topics interface {
	ByName(name string) (Topic, bool)
	ByID(id [16]byte) (Topic, bool)
	All() iter.Seq[Topic]
	// GroupSettings returns a group's own settings, which are stored beside the topics.
	GroupSettings(group string) map[string]string
}

// Coordinator serves the groups whose partitions of the offsets topic one node leads.
type Coordinator struct {
	*shard.Set[Client]
	topics Topics
}

// New returns a coordinator that leads nothing yet. deposed is as in shard.Config.
func New(settings Settings, topics Topics, deposed func() bool, logger *slog.Logger) *Coordinator {
	return &Coordinator{topics: topics, Set: shard.NewSet(shard.Config[Client]{
		Logger: logger.With("topic", OffsetsTopic), CommitTimeout: settings.commitTimeout, Refusal: refusal, Deposed: deposed,
		NewMachine: func(int32) shard.Machine[Client] { return shardMachine{newMachine(&settings, topics, uuid.NewString)} },
	})}
}

// shardMachine is a machine as its shard takes it: with batches in place of records.
type shardMachine struct{ m *machine }

func (d shardMachine) Replay(batch wire.Batch) error { return decodeBatch(batch, d.m.apply) }

func (d shardMachine) Deadline() (time.Time, bool) { return d.m.timers.Next() }

func (d shardMachine) Resume(now time.Time) shard.Output[Client] { return d.m.resume(now).encode() }

func (d shardMachine) Tick(now time.Time) shard.Output[Client] { return d.m.tick(now).encode() }

func (d shardMachine) Handle(now time.Time, c *call) shard.Output[Client] {
	return d.m.handle(now, c).encode()
}

func (d shardMachine) TopicsChanged(now time.Time) shard.Output[Client] {
	return d.m.topicsChanged(now).encode()
}

func (out output) encode() shard.Output[Client] {
	return shard.Output[Client]{Batches: encodeBatches(out.records), Replies: out.replies, Events: out.events}
}

// Serve answers any request about groups or offsets but FindCoordinator. It may wait for other members,
// until ctx ends; the request then still takes effect, so the caller must not reuse its memory.
func (c *Coordinator) Serve(ctx context.Context, client Client, request kmsg.Request) kmsg.Response {
	switch req := request.(type) {
	case *kmsg.OffsetFetchRequest:
		return c.fetchOffsets(ctx, req)
	case *kmsg.DescribeGroupsRequest:
		return c.describeClassicGroups(ctx, req)
	case *kmsg.ConsumerGroupDescribeRequest:
		return c.describeConsumerGroups(ctx, req)
	case *kmsg.DeleteGroupsRequest:
		return c.deleteGroups(ctx, req)
	case *kmsg.ShareGroupDescribeRequest:
		return c.describeShareGroups(ctx, req)
	case *kmsg.DescribeShareGroupOffsetsRequest:
		return c.describeShareOffsets(ctx, req)
	case *kmsg.ShareGroupHeartbeatRequest:
		if problem := checkShareHeartbeat(req); problem != nil {
			return shareHeartbeatRefusal(req, problem)
		}
		return c.route(ctx, req.GroupID, client, req)
	case *kmsg.ListGroupsRequest:
		return c.listGroups(ctx, req)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		if req.Group == "" { // Every node refuses this, or the client would look for another coordinator.
			resp := refusal(req, protocol.ErrInvalidRequest).(*kmsg.ConsumerGroupHeartbeatResponse)
			resp.ErrorMessage = new("The group id is empty.")
			return resp
		}
	}
	groupID, code := checkRequest(request)
	if code != noError {
		return refusal(request, code)
	}
	return c.route(ctx, groupID, client, request)
}

func (c *Coordinator) route(ctx context.Context, groupID string, client Client, request kmsg.Request) kmsg.Response {
	partition, ok := c.PartitionFor(groupID)
	if !ok {
		return refusal(request, protocol.ErrNotCoordinator)
	}
	return c.Call(ctx, partition, &call{Request: request, From: client})
}

// PartitionFor returns the partition of the offsets topic that holds a group, if there is such a topic.
func (c *Coordinator) PartitionFor(groupID string) (int32, bool) {
	topic, ok := c.topics.ByName(OffsetsTopic)
	if !ok {
		return 0, false
	}
	return shard.PartitionFor(groupID, topic.Partitions), true
}
