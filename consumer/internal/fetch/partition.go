package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

// The causes of a Jump, besides protocol.ErrOffsetOutOfRange.
var (
	ErrTruncated = errors.New("a new leader has truncated the log")
	ErrRecreated = errors.New("the topic was deleted and created again")
)

// The two times that ListOffsets treats specially.
const (
	Latest   = -1
	Earliest = -2
)

const (
	noNode  = -1
	unknown = -1
)

// Target says where to read from: a position, or a time that must be looked up.
type Target struct {
	Position records.Position
	ByTime   bool
	Millis   int64 // a Unix time, Earliest or Latest
	// Age, if positive, replaces Millis with the time that long before the target is used.
	Age time.Duration
	// Back, if positive, moves on from the offset at Millis to this many before the end.
	Back int64
	// Err, if set, means that there is nowhere to read from. It stops the partition until a seek.
	Err error
	// Commit, if set, replaces Position with a commit, whose finished records are skipped.
	Commit *ledger.Progress
}

// Jump reports that a position moved although nobody asked for it.
type Jump struct {
	From, To int64
	Cause    error
}

type phase int

const (
	awaitingStart phase = iota // the owner has not said where to start
	findingEnd                 // the end is needed first, in case no record is as late as the time
	findingTime
	reading
)

// Partition is one tenure of one partition: when a partition is removed and
// added again it gets a new Partition, so no state can leak from one to the next.
//
//	     handed over          buffered
//	────────────────────┬──────────────────┬────────────► the log
//	                  taken               next
type Partition struct {
	metadata.TopicPartition

	version   atomic.Uint64
	lastSeek  atomic.Uint64 // the version that the last change of position made
	inTransit atomic.Bool   // the records of the last turn, until Received

	// Fetcher.mu guards the rest.

	stamp    uint64 // rises whenever replies under way become useless
	phase    phase
	millis   int64 // the time being looked up
	back     int64 // see Target.Back
	taken    records.Position
	next     records.Position
	segments []segment
	announce bool  // the reader has yet to hear of the position
	jump     *Jump // and of how it came about
	err      error // ends reading at next, once the segments are taken

	limit     int64 // nothing from this offset on is fetched or given
	delayed   bool
	origin    *ledger.Origin // where reading began in this topic, or nil before it has
	recreated bool           // the topic has been replaced, and origin will be once the reader hears of that
	finished  finishedRanges

	place           int // in Fetcher.partitions
	removed, paused bool
	queued          bool // in Fetcher.ready
	lastTake        uint64
	heldSince       time.Time // zero unless the reader has its hands full with it
	evicted         bool      // it is not fetched ahead until the reader wants it, or it would only be evicted again
	drainFirst      bool      // no fetch until the segments are taken

	topicID      metadata.TopicID
	leader       int32
	leaderEpoch  int32
	validated    int32 // the leader epoch under which next is known to be in the log
	replica      int32 // the follower to read from, or noNode
	replicaUntil time.Time
	batchSize    int    // of a batch that did not fit its fetch
	served       uint64 // when it last got records; the lowest goes first
	turn         turn
	end          int64
	endAt        time.Time

	retry retryState

	awaitsFirstFetch bool
	rest             rest
	listedAwake      bool // it is in Fetcher.awake
}

// turn is when the reader last took records of a partition. Records that are
// thrown away unread do not count as its turn, or a reader that pauses at a
// steady beat would pass over the same partitions every time.
type turn struct {
	last, previous uint64 // by Fetcher.clock
	from           int64  // the first offset of the last
}

// segment is fetched bytes, and the reply whose memory they share.
type segment struct {
	records.Segment
	reply     *reply
	fetchedAt time.Time
}

// reply is the memory of one fetch response, which lives until its last segment goes.
type reply struct{ bytes, segments int }

// retryState describes a run of passing failures.
type retryState struct {
	cause    error
	since    time.Time
	failures int
	notUntil time.Time
}

func (r *retryState) fail(cause error, now time.Time, delay time.Duration) {
	if r.cause == nil {
		r.since = now
	}
	r.cause, r.notUntil = cause, now.Add(delay)
	r.failures++
}

// Version changes when the partition is sought, paused or removed. Records
// taken under an earlier version should not be handed to the user any more.
func (p *Partition) Version() uint64 { return p.version.Load() }

// SoughtSince reports whether the position has been moved since that version.
func (p *Partition) SoughtSince(version uint64) bool { return p.lastSeek.Load() > version }

// Received says that the reader now accounts for the last chunk that it took.
func (p *Partition) Received() { p.inTransit.Store(false) }

// aim points a partition that has no segments at a target.
func (p *Partition) aim(t Target) {
	p.stamp++
	p.err, p.retry = nil, retryState{}
	p.finished = finishedRanges{}
	p.back = t.Back
	switch {
	case t.Err != nil:
		p.phase, p.err = awaitingStart, t.Err
	case t.Commit != nil:
		p.topicID = cmp.Or(t.Commit.Topic, p.topicID) // so that the next plan notices a topic that has replaced it
		p.origin = &ledger.Origin{Progress: *t.Commit, Committed: true}
		p.origin.Topic = p.topicID
		p.resume(*t.Commit)
	case t.Age > 0:
		p.phase, p.millis = findingEnd, max(time.Now().Add(-t.Age).UnixMilli(), 0)
	case !t.ByTime:
		p.arrive(t.Position)
	case t.Millis >= 0 || t.Back > 0:
		p.phase, p.millis = findingEnd, t.Millis
	default:
		p.phase, p.millis = findingTime, t.Millis
	}
}

// arrive sets the position of a partition that has no segments.
func (p *Partition) arrive(at records.Position) {
	p.stamp++
	p.phase = reading
	p.taken = at
	p.next = at
	p.inTransit.Store(false)
	p.validated = records.NoEpoch
	p.batchSize = 0
	p.announce = true
	p.finished = finishedRanges{}
	if p.jump != nil {
		p.jump.To = at.Offset
	}
	if p.origin == nil {
		p.origin = &ledger.Origin{Progress: ledger.Progress{Topic: p.topicID, Position: at}}
	}
}

// resume is arrive for a position that may have finished records above it.
func (p *Partition) resume(from ledger.Progress) {
	p.arrive(from.Position)
	p.finished = finishedRanges{Finished: from.Finished, validated: records.NoEpoch}
}

// listed takes the answer to a ListOffsets that was sent to find the position.
func (p *Partition) listed(offset int64) {
	switch {
	case p.phase == findingEnd:
		p.phase, p.end = findingTime, offset
		return
	case offset < 0:
		offset = p.end // no record is that late
	case p.back > 0:
		offset = max(offset, p.end-p.back)
	case p.millis == Latest:
		p.end = offset
	}
	p.arrive(records.Position{Offset: offset, Epoch: records.NoEpoch})
}

// needsValidation reports whether the leader has changed since the last record
// that was read, so that the log may have been truncated under the position (KIP-320).
// Finished ranges are checked with each leader too.
func (p *Partition) needsValidation() bool {
	if p.phase != reading || p.leaderEpoch < 0 {
		return false
	}
	return p.finished.unchecked(p.leaderEpoch) || p.next.Epoch >= 0 && p.next.Epoch != p.leaderEpoch && p.validated != p.leaderEpoch
}

// follow takes the partition's leader from metadata.
func (p *Partition) follow(leader, epoch int32) {
	if leader == p.leader && epoch == p.leaderEpoch {
		return
	}
	p.stamp++
	p.leader = leader
	p.leaderEpoch = epoch
	p.replica = noNode
	p.retry.notUntil = time.Time{}
}

// source returns the node to fetch from.
func (p *Partition) source() int32 {
	if p.replica != noNode {
		return p.replica
	}
	return p.leader
}

func (p *Partition) leaveReplica() {
	if p.replica != noNode {
		p.stamp++
		p.replica = noNode
	}
}

// behind reports whether the partition has records to fetch, as far as is known.
func (p *Partition) behind() bool { return p.end == unknown || p.end > p.next.Offset }

func (p *Partition) held() bool { return !p.heldSince.IsZero() }

// deliverable reports whether Take has something to say about the partition.
func (p *Partition) deliverable() bool {
	return !p.removed && !p.paused && !p.held() &&
		(len(p.segments) > 0 || p.err != nil || p.announce && p.phase == reading)
}

func nodeError(node metadata.Node, err error) error {
	return fmt.Errorf("node %d at %s answered %w", node.ID, node.Addr(), err)
}
