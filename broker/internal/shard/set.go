// Package shard drives state machines that keep their state in the partitions of an internal topic,
// as the group and transaction coordinators do.
//
// A [Machine] has no I/O, clock or goroutine. The leader of a partition replays it into one, appends
// the records of each step, and releases the replies once all that it has appended is committed. If an
// append fails it throws the machine away and replays the log, so no client sees state that the log lacks.
//
// The type parameter F is what a coordinator passes along with a request, such as who sent it.
package shard

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// Machine is fed by Replay, then by Resume once, and from there on by its other steps, all on one goroutine.
type Machine[F any] interface {
	// Replay must keep no pointer into the batch.
	Replay(wire.Batch) error
	Resume(now time.Time) Output[F]
	// Handle may leave the reply to a later step.
	Handle(now time.Time, c *Call[F]) Output[F]
	TopicsChanged(now time.Time) Output[F]
	// Tick acts on the deadlines that have passed, and Deadline returns the next.
	Tick(now time.Time) Output[F]
	Deadline() (time.Time, bool)
}

// Call is a request that waits for its one reply.
type Call[F any] struct {
	Request kmsg.Request
	From    F
	// Admit, if set, may refuse the request. Nothing is appended to the log between it and the step.
	Admit func() protocol.Error

	answer chan kmsg.Response
}

// Output is what a step asks for: append the batches, and once they and all earlier ones are
// committed, send the replies and start the tasks.
type Output[F any] struct {
	Batches []wire.Batch
	Replies []Reply[F]
	Tasks   []Task[F]
	Events  []Event
}

// Reply answers a call.
type Reply[F any] struct {
	To       *Call[F]
	Response kmsg.Response
}

// Task is I/O on a goroutine of its own. It returns the step that takes its result, or nil if ctx has ended.
type Task[F any] func(ctx context.Context) Step[F]

// Step runs on the machine's goroutine.
type Step[F any] func(now time.Time) Output[F]

// Event is a line for the broker's log.
type Event struct {
	Level   slog.Level
	Message string
	Attrs   []any
}

// Log is a partition for one term of leadership. Once that is over, its errors match protocol.ErrNotLeaderOrFollower.
type Log interface {
	// Replay passes on every batch, committed or not.
	Replay(ctx context.Context, each func(wire.Batch) error) error
	// Append returns the offset after the batch, without waiting for followers.
	Append(batch wire.Batch) (end int64, err error)
	// AwaitCommit returns once the high watermark has reached end. It is safe for concurrent use.
	AwaitCommit(ctx context.Context, end int64) error
}

// Config describes a coordinator. Every field is required.
type Config[F any] struct {
	NewMachine func(leaderEpoch int32) Machine[F]
	// Refusal returns the reply that gives one code to a request.
	Refusal func(kmsg.Request, protocol.Error) kmsg.Response
	// CommitTimeout is how long a reply waits for replication.
	CommitTimeout time.Duration
	// Deposed reports that others may have taken over every partition. After
	// a pause a request can come before Resign does, and would read old state.
	Deposed func() bool
	Logger  *slog.Logger
}

// Set has a shard for each partition that the node leads.
type Set[F any] struct {
	config  Config[F]
	running sync.WaitGroup

	mu     sync.RWMutex
	shards map[int32]*shard[F] // It is nil once the set is closed.
}

// NewSet returns a set that leads nothing yet.
func NewSet[F any](config Config[F]) *Set[F] {
	return &Set[F]{config: config, shards: map[int32]*shard[F]{}}
}

// PartitionFor returns the partition that holds a group or a transactional id. It is Java's hash of a
// string, so that tools written for Kafka look in the right place.
func PartitionFor(key string, partitions int32) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(key)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// Lead starts loading a partition, unless it is already led in that epoch. It does not block.
func (set *Set[F]) Lead(partition, leaderEpoch int32, log Log) {
	set.mu.Lock()
	defer set.mu.Unlock()
	previous := set.shards[partition]
	if set.shards == nil || (previous != nil && previous.leaderEpoch == leaderEpoch) {
		return
	}
	if previous != nil {
		previous.stop()
	}
	ctx, stop := context.WithCancel(context.Background())
	s := newShard(&set.config, partition, leaderEpoch, log, stop)
	set.shards[partition] = s
	set.running.Go(func() { s.run(ctx) })
}

// Resign drops a partition's machine, and tells its waiting requests to look elsewhere. It does not block.
func (set *Set[F]) Resign(partition int32) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.shards[partition]; s != nil {
		s.stop()
		delete(set.shards, partition)
	}
}

// Led returns the partitions that have a shard, in order.
func (set *Set[F]) Led() []int32 {
	set.mu.RLock()
	defer set.mu.RUnlock()
	return slices.Sorted(maps.Keys(set.shards))
}

// TopicsChanged tells every machine so. It does not block.
func (set *Set[F]) TopicsChanged() {
	set.mu.RLock()
	defer set.mu.RUnlock()
	for _, s := range set.shards {
		s.noteTopicsChanged()
	}
}

// Call gives a request to a partition's machine. If ctx ends first the request may still take effect.
func (set *Set[F]) Call(ctx context.Context, partition int32, c *Call[F]) kmsg.Response {
	set.mu.RLock()
	s := set.shards[partition]
	set.mu.RUnlock()
	if s == nil || set.config.Deposed() {
		return set.config.Refusal(c.Request, protocol.ErrNotCoordinator)
	}
	return s.serve(ctx, c)
}

// Close resigns everything and waits until the logs are no longer in use.
func (set *Set[F]) Close() {
	set.mu.Lock()
	for _, s := range set.shards {
		s.stop()
	}
	set.shards = nil
	set.mu.Unlock()
	set.running.Wait()
}
