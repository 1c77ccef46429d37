package fetch

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

const (
	// maxSegments is one that the reader is at, and one fetched ahead.
	maxSegments = 2
	// usualBatch is what a reply is assumed to bring however little is asked for.
	usualBatch   = 1 << 20
	largestFetch = 16 << 20
	// evictAfter is how long the reader must have been busy with a partition
	// before the rest of its data makes way for another's.
	evictAfter = time.Second
	// endMaxAge is how stale the end of a partition that is not being fetched may get.
	endMaxAge = 5 * time.Second
	// crowdedWait is the longest that a fetch parks while nodes queue for room.
	crowdedWait = 20 * time.Millisecond

	warnAfter = 5 * time.Second
)

func retryDelay(failures int) time.Duration {
	return backoff.Backoff{Min: 25 * time.Millisecond, Max: time.Second}.Delay(failures)
}

// node is the state of our fetches from one broker. Fetcher.mu guards it.
type node struct {
	metadata.Node
	session    session
	capacity   capacity
	request    *request // the session's fetch that is under way, or nil
	second     *request // the fetch that overlaps it (distance.go), or nil
	lookingUp  bool
	dialled    bool   // its fetch connection has been opened ahead of need
	started    uint64 // when its last fetch left; the lowest gets room first
	quietUntil time.Time
	// patience is how long a fetch may park while it leaves out a partition
	// that will soon want one. It doubles with every reply that brings nothing.
	patience time.Duration

	resting       map[metadata.TopicPartition]*Partition
	restingBehind int
	answeredAt    time.Time // of the last fetch, which confirmed the ends of those that rest
	distance

	round // valid within one plan
}

// round is the work that one plan finds for a node.
type round struct {
	fetch, list, validate, probe []*Partition

	stocked int // partitions that have all the data they may hold
	behind  int // how many of fetch have records to fetch
	used    bool
	joining bool // one of fetch has never been fetched
	hungry  bool // the reader could use one of fetch right now
	partial bool // a partition is left out for the moment, or its lag is not known yet
}

// planner is one pass over the partitions, made under the mutex.
type planner struct {
	*Fetcher
	now    time.Time
	wakeAt time.Time

	failing []*Partition // since warnAfter ago or longer
}

// due reports whether a time has come, and otherwise arranges a plan for then.
func (pl *planner) due(at time.Time) bool {
	if !at.After(pl.now) {
		return true
	}
	if pl.wakeAt.IsZero() || at.Before(pl.wakeAt) {
		pl.wakeAt = at
	}
	return false
}

func (pl *planner) run() {
	if cluster := pl.client.Cluster(); cluster != pl.cluster {
		pl.cluster = cluster
		for _, p := range pl.partitions {
			pl.wake(p)
			pl.route(p)
		}
	}
	for _, n := range pl.nodes {
		if n.request == nil && n.session.startsAnew() {
			pl.wakeAll(n)
		}
		waiting := len(n.resting) > 0
		n.round = round{fetch: n.fetch[:0], behind: n.restingBehind, used: waiting, hungry: waiting}
	}
	pl.awake = slices.DeleteFunc(pl.awake, func(p *Partition) bool {
		p.listedAwake = !p.removed && p.rest.node == nil
		return !p.listedAwake
	})
	for _, p := range pl.awake {
		pl.classify(p)
	}
	nodes := pl.inUse[:0]
	for _, n := range pl.nodes {
		if n.used {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.started, b.started) })
	pl.inUse = nodes
	pl.starved = false
	for _, n := range nodes {
		pl.dialAhead(n)
		pl.startLookup(n)
		// Fetching ahead waits for half of the partitions, so that requests stay large.
		worthwhile := n.hungry || len(n.fetch) > 0 && len(n.fetch) >= n.stocked
		switch {
		case n.request != nil && n.joining:
			n.request.interruptIfParked(pl.now)
		case n.request == nil && worthwhile && pl.due(n.quietUntil):
			pl.startFetchIfRoom(n)
		}
	}
	for _, n := range nodes {
		pl.startSecondFetchIfRoom(n)
	}
	pl.warn()
}

// route points a partition at its leader in a new snapshot.
func (pl *planner) route(p *Partition) {
	leader, epoch, ok := pl.cluster.Leader(p.TopicPartition)
	if !ok {
		p.follow(noNode, p.leaderEpoch)
		return
	}
	p.follow(leader.ID, epoch)
	if epoch < 0 && !p.finished.Empty() {
		pl.dropFinished(p) // nobody can vouch for them
	}
	id, ok := pl.cluster.TopicID(p.Topic)
	if !ok || id == p.topicID {
		return
	}
	switch {
	case p.origin == nil || p.phase == awaitingStart:
	case p.topicID == (metadata.TopicID{}):
		p.origin = new(*p.origin) // the reader may be looking at the old one
		p.origin.Topic = id
	default:
		p.jump, p.end = &Jump{From: p.taken.Offset, Cause: ErrRecreated}, unknown
		p.recreated = true
		pl.seek(p, Target{ByTime: true, Millis: Earliest})
		if pl.cfg.Strict {
			p.phase = awaitingStart
			p.jump = nil
			p.err = ErrRecreated
			pl.offer(p)
		}
	}
	p.stamp++
	p.topicID = id
	for _, n := range pl.nodes {
		n.session.disordered = true // a session knows its topics by their ids
	}
}

// classify files a partition under the request that it needs next, if any.
func (pl *planner) classify(p *Partition) {
	if p.err != nil {
		return
	}
	if p.retry.cause != nil && pl.now.Sub(p.retry.since) >= warnAfter {
		pl.failing = append(pl.failing, p)
	}
	if p.replica != noNode && pl.due(p.replicaUntil) {
		p.leaveReplica()
	}
	leader := pl.node(p.leader)
	if leader == nil {
		pl.awaitLeader(p)
		return
	}
	source := pl.node(p.source())
	if source == nil {
		p.leaveReplica()
		source = leader
	}
	source.used, leader.used = true, true
	switch {
	case p.phase == awaitingStart, !pl.due(p.retry.notUntil), source.second.asks(p):
	case p.phase != reading:
		leader.list = append(leader.list, p)
	case p.needsValidation():
		leader.validate = append(leader.validate, p)
	default:
		if pl.due(p.endAt.Add(endMaxAge + pl.cfg.MaxWait)) {
			leader.probe = append(leader.probe, p)
		}
		if p.next.Offset >= p.limit {
			return
		}
		hungry := len(p.segments) == 0 && !p.held()
		ahead := len(p.segments) < maxSegments && !p.drainFirst && !p.evicted && !p.delayed && pl.heldBytes < pl.cfg.Bytes/2
		if !p.paused && (hungry || ahead) {
			source.fetch = append(source.fetch, p)
			source.hungry = source.hungry || hungry
			source.partial = source.partial || p.end == unknown
			source.joining = source.joining || p.awaitsFirstFetch
			if p.behind() {
				source.behind++
			}
			return
		}
		if len(p.segments) >= maxSegments {
			source.stocked++
		}
	}
	source.partial = source.partial || !p.paused
}

// node returns our state for a node, or nil if the snapshot does not list it.
func (pl *planner) node(id int32) *node {
	n := pl.nodes[id]
	if n != nil && n.used {
		return n // this plan has looked it up already
	}
	info, ok := pl.cluster.Node(id)
	if !ok {
		return nil
	}
	if n == nil {
		n = &node{}
		pl.nodes[id] = n
	}
	n.Node = info
	return n
}

func (pl *planner) awaitLeader(p *Partition) {
	if p.phase == awaitingStart || !pl.due(p.retry.notUntil) {
		return
	}
	cause := cmp.Or(pl.cluster.TopicErr(p.Topic), pl.client.LastRefreshErr(), error(protocol.ErrLeaderNotAvailable))
	if count := pl.cluster.PartitionCount(p.Topic); count > 0 && p.Partition >= count {
		cause = fmt.Errorf("the topic has only %d partitions: %w", count, protocol.ErrUnknownTopicOrPartition)
	}
	pl.retryLater(p, cause)
	pl.due(p.retry.notUntil)
	pl.client.RequestRefresh()
}

// share is the size of one fetch. Each node gets a quarter of its part of the
// byte bound, so that fetching goes on while earlier replies are read.
func (pl *planner) share() int {
	return min(max(pl.cfg.Bytes/4/len(pl.inUse), min(usualBatch, pl.cfg.Bytes/4)), largestFetch)
}

func (pl *planner) fits(bytes int) bool { return pl.heldBytes+pl.awaited+bytes <= pl.cfg.Bytes }

func (pl *planner) startFetchIfRoom(n *node) {
	share, half := pl.share(), pl.cfg.Bytes/2/len(pl.inUse)
	overlapped := n.second != nil || n.wantsSecondFetch()
	if doubled := min(half, largestFetch); n.distant && !overlapped && pl.fits(doubled) {
		share = max(share, doubled) // One partition cannot be in two fetches, so it gets the room of both.
	}
	size := share
	if pl.cfg.PartitionBytes > 0 || n.behind == 0 {
		size = int(min(int64(share), int64(len(n.fetch)+len(n.resting))*int64(max(pl.cfg.PartitionBytes, usualBatch))))
	}
	size = min(size, n.capacity.bytes())
	fits := func() bool { return pl.fits(size) }
	if !pl.starved && !fits() && n.hungry {
		pl.evict(fits)
	}
	if pl.starved || !fits() {
		pl.starved = true // and the nodes after it wait their turn
		return
	}
	wait := pl.cfg.MaxWait
	if n.partial || overlapped {
		wait = min(wait, max(n.patience, time.Millisecond))
	}
	if share > half {
		wait = min(wait, crowdedWait)
	}
	if len(n.resting) > 0 && n.session.startsAnew() { // since this plan began, so the next must list them
		core.Signal(pl.replan)
		return
	}
	pl.startFetch(n, size, wait)
}

// evict makes room by dropping data that the reader has long had no use for,
// so that stuck partitions cannot keep the others from being read.
func (pl *planner) evict(enough func() bool) {
	var stuck []*Partition
	for _, p := range pl.awake {
		if len(p.segments) > 0 && p.held() && (p.delayed || pl.due(p.heldSince.Add(evictAfter))) {
			stuck = append(stuck, p)
		}
	}
	slices.SortFunc(stuck, func(a, b *Partition) int { return a.heldSince.Compare(b.heldSince) })
	for _, p := range stuck {
		pl.discard(p)
		p.evicted = true
		if enough() {
			return
		}
	}
	// The reader may yet put a hold on a partition, which brings no plan by itself.
	pl.due(pl.now.Add(evictAfter))
}

// warn logs one line for however many partitions have been failing for a while.
func (pl *planner) warn() {
	if len(pl.failing) == 0 {
		return
	}
	example := pl.failing[rand.IntN(len(pl.failing))] // so that one lasting fault hides no other
	pl.client.Faults().Warn("consumer cannot read some partitions, and keeps trying", telemetry.Subject{}, "partitions", len(pl.failing),
		"topic", example.Topic, "partition", example.Partition, "since", example.retry.since, "error", example.retry.cause)
}
