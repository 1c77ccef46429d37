package coordinator

import (
	"context"
	"iter"
	"log/slog"
	"math"
	"sync"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// OffsetsTopic is the topic that holds groups and their offsets.
const OffsetsTopic = "__consumer_offsets"

// Client is the sender of a request.
type Client struct {
	ID   string
	Host string // as Kafka shows it: "/127.0.0.1"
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
}

// Log is a partition of the offsets topic, for one term of leadership. Once that is over, its
// errors match protocol.ErrNotLeaderOrFollower.
type Log interface {
	// Replay passes on every batch, committed or not.
	Replay(ctx context.Context, each func(protocol.Batch) error) error
	// Append returns the offset after the batch, without waiting for followers.
	Append(batch protocol.Batch) (end int64, err error)
	// AwaitCommit returns once the high watermark has reached end.
	AwaitCommit(ctx context.Context, end int64) error
}

// Coordinator serves the groups whose partitions of the offsets topic one node leads.
type Coordinator struct {
	// Deposed, if set before the first request, reports that others may have taken over every
	// partition. After a pause a request can come before Resign does, and would read old commits.
	Deposed func() bool

	settings Settings
	topics   Topics
	logger   *slog.Logger
	running  sync.WaitGroup

	mu     sync.RWMutex
	shards map[int32]*shard // nil once closed
}

// New returns a coordinator that leads nothing yet.
func New(settings Settings, topics Topics, logger *slog.Logger) *Coordinator {
	return &Coordinator{settings: settings, topics: topics, logger: logger, shards: map[int32]*shard{}}
}

// PartitionFor returns the partition of the offsets topic that holds a group. It is Java's hash of a
// string, so that tools written for Kafka look in the right place.
func PartitionFor(groupID string, partitions int32) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(groupID)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// Lead starts loading a partition, unless it is already led in that epoch. It does not block.
func (c *Coordinator) Lead(partition, leaderEpoch int32, log Log) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.shards[partition]
	if c.shards == nil || (previous != nil && previous.leaderEpoch == leaderEpoch) {
		return
	}
	if previous != nil {
		previous.stop()
	}
	ctx, stop := context.WithCancel(context.Background())
	s := newShard(c, partition, leaderEpoch, log, stop)
	c.shards[partition] = s
	c.running.Go(func() { s.run(ctx) })
}

// Resign drops a partition's groups, and tells their waiting requests to look elsewhere. It does not block.
func (c *Coordinator) Resign(partition int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shards[partition]; s != nil {
		s.stop()
		delete(c.shards, partition)
	}
}

// TopicsChanged must follow every change of the view. It does not block.
func (c *Coordinator) TopicsChanged() {
	for _, s := range c.allShards() {
		s.noteTopicsChanged()
	}
}

// Close resigns everything and waits until the logs are no longer in use.
func (c *Coordinator) Close() {
	c.mu.Lock()
	for _, s := range c.shards {
		s.stop()
	}
	c.shards = nil
	c.mu.Unlock()
	c.running.Wait()
}

func (c *Coordinator) allShards() []*shard {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return byKey(c.shards)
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
	case *kmsg.ListGroupsRequest:
		return c.listGroups(ctx, req)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		if req.Group == "" { // on every node, or the client would look for another coordinator
			resp := refusal(req, protocol.ErrInvalidRequest).(*kmsg.ConsumerGroupHeartbeatResponse)
			resp.ErrorMessage = new("The group id is empty.")
			return resp
		}
	}
	groupID, code := screen(request)
	if code != noError {
		return refusal(request, code)
	}
	return c.route(ctx, groupID, client, request)
}

func (c *Coordinator) route(ctx context.Context, groupID string, client Client, request kmsg.Request) kmsg.Response {
	var s *shard
	if topic, ok := c.topics.ByName(OffsetsTopic); ok {
		c.mu.RLock()
		s = c.shards[PartitionFor(groupID, topic.Partitions)]
		c.mu.RUnlock()
	}
	if s == nil || c.Deposed != nil && c.Deposed() {
		return refusal(request, protocol.ErrNotCoordinator)
	}
	return s.serve(ctx, client, request)
}
