// Package fetch keeps a bounded amount of fetched data ready for one reader.
//
// A Fetcher knows where each of its partitions stands and nothing of groups or
// commits. One goroutine plans: whenever something changes it looks at every
// partition that does not rest (resting.go), and starts the requests that are due, at most one fetch and one
// look-up a node, and a second fetch from a distant one (distance.go). Each request has a goroutine that applies its reply under the
// one mutex. The reader calls Take, which decompresses outside that mutex.
//
// A reply is applied only if the partition's stamp is the one that it had when
// the request left, so a seek, a pause or a new leader needs no cancelling.
//
// Config.Bytes bounds replies that are held plus replies that are awaited. The
// bound gives way only to a batch that is larger than its fetch, which a broker
// sends regardless.
package fetch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ottla/ottla/consumer/internal/ledger"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// Config is a Fetcher's settings, with every default already applied.
type Config struct {
	ClientID       string
	Rack           string
	ReadCommitted  bool
	Bytes          int
	PartitionBytes int // or 0, to share each fetch between the partitions that are behind
	MinBytes       int
	MaxWait        time.Duration
	// ResetTo replaces a position that is out of range, except in a partition that is Delayed.
	ResetTo Target
	// Strict makes a position that is out of range or truncated an error.
	Strict bool
}

// Fetcher fetches for one consumer. Only one goroutine at a time may call Take.
type Fetcher struct {
	client  *core.Client
	cfg     Config
	fetches *core.Pool
	lookups *core.Pool // apart, so that they do not queue behind a parked fetch
	ctx     context.Context
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	replan  chan struct{}
	arrived chan struct{}
	scratch records.Scratch // the reader's

	mu         sync.Mutex
	partitions []*Partition
	awake      []*Partition // includes all that do not rest
	ready      []*Partition // the order in which Take serves them
	nodes      map[int32]*node
	inUse      []*node           // of the last plan
	cluster    *metadata.Cluster // the snapshot that the partitions follow
	wants      []want            // kept for its memory
	heldBytes  int
	awaited    int    // bytes set aside for fetches under way
	starved    bool   // a fetch is waiting for room
	clock      uint64 // orders events for fairness
	takes      uint64 // counts the calls of Take that are not for More

	retryAt       time.Time // the last retry that was scheduled
	retryFailures int       // and after how many failures
}

// New starts a Fetcher that has no partitions.
func New(client *core.Client, cfg Config) *Fetcher {
	f := &Fetcher{
		client:  client,
		cfg:     cfg,
		fetches: client.NewPool(cfg.ClientID),
		lookups: client.NewPool(cfg.ClientID),
		replan:  make(chan struct{}, 1),
		arrived: make(chan struct{}, 1),
		nodes:   map[int32]*node{},
	}
	f.ctx, f.cancel = context.WithCancel(client.Context())
	f.wg.Go(f.loop)
	return f
}

// Close ends the Fetcher's goroutines and connections, and lets go of its buffers.
func (f *Fetcher) Close() {
	f.cancel()
	f.wg.Wait()
	f.fetches.Close()
	f.lookups.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.partitions {
		f.discard(p)
	}
}

// Arrived is signalled when Take may have something new.
func (f *Fetcher) Arrived() <-chan struct{} { return f.arrived }

// Options are the settings of one partition.
type Options struct {
	// Limit is the offset at which reading ends, until SetLimit moves it.
	Limit int64
	// Delayed is for records that are expected to wait. Every chunk is detached, none is
	// fetched ahead, and what has been fetched makes way for another partition's at once.
	Delayed bool
}

// SetLimit raises the offset at which the reading of a partition ends.
func (f *Fetcher) SetLimit(p *Partition, limit int64) {
	f.change(p, func() { p.limit = limit })
}

// Add begins a tenure, once any earlier one of the partition has been removed.
// Nothing is fetched until Start or Seek.
func (f *Fetcher) Add(tp metadata.TopicPartition, options Options) *Partition {
	p := &Partition{
		awaitsFirstFetch: true, limit: options.Limit, delayed: options.Delayed,
		TopicPartition: tp,
		leader:         noNode, leaderEpoch: records.NoEpoch, replica: noNode,
		end: unknown, endAt: time.Now(),
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p.place, f.partitions = len(f.partitions), append(f.partitions, p)
	f.cluster = nil
	f.wake(p)
	for _, n := range f.nodes {
		n.patience = 0
		n.session.disordered = true // the broker's order may count records that an earlier tenure's reader took and never used
	}
	core.Signal(f.replan)
	return p
}

// Remove ends a tenure, and drops what was fetched for it.
func (f *Fetcher) Remove(p *Partition) {
	f.change(p, func() {
		p.version.Add(1)
		p.removed = true
		f.discard(p)
		last := len(f.partitions) - 1
		f.partitions[p.place] = f.partitions[last]
		f.partitions[p.place].place = p.place
		f.partitions = slices.Delete(f.partitions, last, last+1)
	})
}

// Start gives a partition its first position, unless Seek already has.
func (f *Fetcher) Start(p *Partition, t Target) {
	f.change(p, func() {
		if p.phase == awaitingStart {
			p.aim(t)
			f.cluster = nil // the target may name another topic than the partition follows
		}
	})
}

// Restart takes a partition back to waiting for Start, as its next owner would find it.
func (f *Fetcher) Restart(p *Partition) {
	f.change(p, func() {
		f.invalidate(p)
		p.phase, p.origin = awaitingStart, nil
		p.jump, p.err = nil, nil
		p.recreated = false
	})
}

// Delay records why a partition is still waiting for Start.
func (f *Fetcher) Delay(p *Partition, cause error) {
	f.change(p, func() {
		if p.phase == awaitingStart {
			p.retry.fail(cause, time.Now(), 0)
		}
	})
}

// Fail gives Take an error to report for a partition that is waiting for Start.
func (f *Fetcher) Fail(p *Partition, err error) {
	f.change(p, func() {
		if p.phase == awaitingStart {
			p.err = err
		}
	})
}

// Seek moves a partition, and clears its error.
func (f *Fetcher) Seek(p *Partition, t Target) {
	f.change(p, func() {
		p.jump = nil
		f.seek(p, t)
	})
}

func (f *Fetcher) seek(p *Partition, t Target) {
	f.invalidate(p)
	p.aim(t)
}

// invalidate ends a partition's position, and the use of all that was taken from it.
func (f *Fetcher) invalidate(p *Partition) {
	p.lastSeek.Store(p.Version() + 1) // first, for a reader that sees the new version
	p.version.Add(1)
	f.discard(p)
}

// SetPaused stops or resumes partitions. A paused one holds no memory. They
// change together: a plan made halfway would favour the first of the list.
func (f *Fetcher) SetPaused(partitions []*Partition, paused bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range partitions {
		if p.removed {
			continue
		}
		f.wake(p)
		if paused && !p.paused {
			p.version.Add(1)
			f.discard(p)
		}
		p.paused = paused
		f.offer(p)
	}
	core.Signal(f.replan)
}

// Unread has the unfinished records from a position on fetched again. They were
// taken under the given version; if a seek has happened since, it does nothing.
func (f *Fetcher) Unread(p *Partition, version uint64, from ledger.Progress) {
	f.change(p, func() {
		if p.SoughtSince(version) {
			return
		}
		if from.Offset <= p.turn.from {
			p.turn.last = p.turn.previous
		}
		f.reorder(p) // even if no segment is left to discard
		f.discard(p)
		p.jump, p.err = nil, nil // they lie ahead again
		p.resume(from)
		p.announce = false
	})
}

// Hold makes a partition give nothing until Want.
func (f *Fetcher) Hold(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hold(p)
}

func (f *Fetcher) hold(p *Partition) {
	p.heldSince = time.Now()
	if p.delayed && f.starved {
		core.Signal(f.replan) // Its data can make way now.
	}
}

// Ready reports whether Take would have something to give.
func (f *Fetcher) Ready() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.ready, (*Partition).deliverable)
}

// Want undoes Hold, and the hold that Take puts on a partition in its Hold mode.
func (f *Fetcher) Want(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !p.removed {
		p.heldSince, p.evicted = time.Time{}, false
		f.offer(p)
		f.replanFor(p)
	}
}

// replanFor asks for a plan because a partition could use more data, unless that would change nothing:
// a plan visits every partition. A fetch under way brings one with its reply, and so does room for one that waits.
func (f *Fetcher) replanFor(p *Partition) {
	if n := f.nodes[p.source()]; n == nil || (n.request == nil || n.distant && n.second == nil) && (!f.starved || !n.hungry) {
		core.Signal(f.replan)
	}
}

func (f *Fetcher) change(p *Partition, apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !p.removed {
		f.wake(p)
		apply()
		f.offer(p)
		core.Signal(f.replan)
	}
}

// discard drops a partition's segments, and any reply that is on its way.
func (f *Fetcher) discard(p *Partition) {
	f.wake(p)
	if len(p.segments) > 0 {
		p.err = nil // it lies beyond them, and will be met again
		p.validated = records.NoEpoch
		f.reorder(p)
	}
	for len(p.segments) > 0 {
		f.dropSegment(p)
	}
	p.stamp++
	p.next, p.served = p.taken, p.turn.last
}

// reorder has the next fetch from a partition's node state the order of turns anew.
func (f *Fetcher) reorder(p *Partition) {
	if n := f.nodes[p.source()]; n != nil {
		n.session.disordered = true
	}
}

func (f *Fetcher) dropSegment(p *Partition) {
	r := p.segments[0].reply
	r.segments--
	if r.segments == 0 {
		f.heldBytes -= r.bytes
		if f.starved {
			core.Signal(f.replan)
		}
	}
	last := copy(p.segments, p.segments[1:])
	p.segments[last], p.segments = segment{}, p.segments[:last]
	if last == 0 {
		p.drainFirst = false
	}
}

// offer puts a partition in line for Take, if it has something to give.
func (f *Fetcher) offer(p *Partition) {
	if !p.deliverable() {
		return
	}
	if !p.queued {
		p.queued = true
		f.ready = append(f.ready, p)
	}
	core.Signal(f.arrived)
}

// Limit returns the bound on fetched bytes.
func (f *Fetcher) Limit() int { return f.cfg.Bytes }

// Held returns the size of the replies that have records still to be taken.
func (f *Fetcher) Held() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.heldBytes
}

// State is what a Fetcher knows of one partition.
type State struct {
	// Position is the next offset that Take will give, or -1 while it is being found.
	Position int64
	// Unreceived is Position, or the start of the last chunk until the reader has Received it.
	Unreceived int64
	// End is the offset that a reader can reach, or -1 before the first answer.
	End    int64
	Paused bool
	// Origin is where reading began, or nil. It is replaced by Restart, and if the topic is.
	Origin *ledger.Origin
	// Err has stopped the partition. Trouble is being retried, and began at TroubleSince.
	Err, Trouble error
	TroubleSince time.Time
}

// State describes a partition, without I/O.
func (f *Fetcher) State(p *Partition) State {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := State{
		Position: unknown, Unreceived: unknown, End: p.end, Paused: p.paused, Origin: p.origin,
		Err: p.err, Trouble: p.retry.cause, TroubleSince: p.retry.since,
	}
	if p.phase == reading {
		s.Position, s.Unreceived = p.taken.Offset, p.taken.Offset
		if p.inTransit.Load() {
			s.Unreceived = p.turn.from
		}
	}
	return s
}

func (f *Fetcher) loop() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		refreshed := f.client.Changed()
		f.mu.Lock()
		plan := planner{Fetcher: f, now: time.Now()}
		plan.run()
		f.mu.Unlock()
		timer.Stop()
		if !plan.wakeAt.IsZero() {
			timer.Reset(plan.wakeAt.Sub(plan.now))
		}
		select {
		case <-f.replan:
		case <-refreshed:
		case <-timer.C:
		case <-f.ctx.Done():
			return
		}
	}
}
