package consumer

import (
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/consumer/internal/schedule"
)

const (
	// runChunkBytes is what a lane takes from the fetcher at a time. One
	// unfinished record keeps that much alive.
	runChunkBytes = 256 << 10
	// bytesPerTask is about what a task and its place in the schedule cost.
	bytesPerTask = 384
	// windowsAhead bounds how many finished records a crash can repeat behind one slow one.
	windowsAhead = 16
	// briskTime is how long a chunk may be expected to share its reply's memory. The
	// budget stops counting a reply that the fetcher evicts, so this is well short of that.
	briskTime = 200 * time.Millisecond
)

// lane is Run's state for one partition.
type lane struct {
	*tenure
	oldest progress
	ctx    context.Context // of its handlers
	cancel context.CancelFunc

	tasks   schedule.Lane[item]
	chunk   *chunk         // that cursor is in, or nil if no record is waiting there
	cursor  records.Cursor // the records that are not tasks yet
	decoder decoder
	next    records.Position // where the fetcher goes on, while chunk is nil
	version uint64           // the partition's, when last heeded
	bytes   int
	streak  *job

	queued    bool // in runner.runnable
	wanting   bool // the fetcher has been asked for a chunk
	deadEnd   bool // the fetcher has only an error, which waits until the tasks before it have finished
	lingering bool // an alarm is set for a batch that is not full
	troubled  bool // tenure.problem is set
	warnedAt  time.Time

	saved   records.Position // the last commit
	started int64            // the highest offset that a handler has been given

	draining bool
	failed   bool // a handler's error has stopped it
	frozen   bool // the drain has timed out: nothing that ends later counts
	frozenAt records.Position
	over     bool
}

// progress is a lane's oldest unfinished record, for other goroutines to read.
type progress struct {
	offset atomic.Int64 // or noOffset
	since  atomic.Int64 // Unix nanoseconds
}

// chunk accounts for the memory of records that were taken together.
type chunk struct {
	version uint64
	takenAt time.Time
	bytes   int
	users   int // its tasks, and the lane's cursor
}

// item is what the schedule carries for one record.
type item struct {
	Message
	chunk   *chunk
	retries *retries // nil until it has failed
	failed  bool     // in a call of its own or in a batch
}

type retries struct {
	attempts int // the failures that count
	failures int
	since    time.Time
	last     error
}

func (it *item) position() records.Position {
	return records.Position{Offset: it.Offset, Epoch: it.LeaderEpoch}
}

func (r *runner) open(tenures []*tenure) {
	for _, t := range tenures {
		none := records.Position{Offset: noOffset}
		l := &lane{
			tenure: t, decoder: newDecoder(t.TopicPartition), version: t.Version(),
			next: none, saved: none, started: noOffset, wanting: true,
		}
		l.ctx, l.cancel = context.WithCancel(r.life)
		r.publish(l)
		r.lanes[t.Partition] = l
		r.mu.Lock()
		t.progress = &l.oldest
		r.mu.Unlock()
	}
}

// point returns the position below which every record has finished. Its offset is -1 before the first chunk.
func (l *lane) point() records.Position {
	switch oldest := l.tasks.Oldest(); {
	case l.frozen:
		return l.frozenAt
	case oldest != nil:
		return oldest.Item.position()
	case l.streak != nil:
		return l.cursor.PositionAt(l.oldest.offset.Load())
	case l.chunk != nil:
		return l.cursor.Position()
	}
	return l.next
}

// publish shows the lane's oldest record to Status. A streak does that by itself.
func (r *runner) publish(l *lane) {
	switch oldest := l.tasks.Oldest(); {
	case l.streak != nil:
	case oldest != nil:
		l.oldest.since.Store(oldest.Item.chunk.takenAt.UnixNano())
		l.oldest.offset.Store(oldest.Item.Offset)
	case l.chunk != nil:
		l.oldest.since.Store(l.chunk.takenAt.UnixNano())
		l.oldest.offset.Store(l.cursor.Offset())
	case l.oldest.offset.Load() != noOffset:
		r.mu.Lock() // see partitionStatus
		l.oldest.offset.Store(noOffset)
		r.mu.Unlock()
	}
}

// intake gives a chunk to every lane that wants one, as far as the budget allows.
func (r *runner) intake() {
	budget := r.cfg.Fetch.decodedBytes()
	share := max(budget/(2*max(len(r.lanes), 1)), min(16<<10, budget/4))
	mode := fetch.Mode{Bytes: min(share, runChunkBytes), Hold: true, Detach: true}
	if r.tasks == 0 && r.now.Sub(r.briskAt) < briskTime {
		// Chunks are gone within moments, so copying them would only cost time.
		mode = fetch.Mode{Bytes: share, Hold: true}
	}
	for !r.stopped && r.bytes < budget {
		taken, ok := r.fetcher.Take(mode)
		if !ok {
			return
		}
		l := r.lanes[taken.Partition]
		if l.wanting = false; l.draining {
			continue // it is being revoked
		}
		if rewound := r.heedVersion(l, taken.Version); !rewound {
			r.accept(l, &taken)
		}
		r.touch(l)
		l.Received()
	}
}

func (r *runner) accept(l *lane, taken *fetch.Chunk) {
	if l.deadEnd = taken.Err != nil && l.tasks.Len() > 0; l.deadEnd {
		return
	}
	if err := r.inspect(r.life, taken); err != nil {
		r.stop(err)
		return
	}
	if l.next = taken.Records.Position(); taken.Records.Len() > 0 {
		l.cursor = taken.Records
		l.chunk = &chunk{version: taken.Version, takenAt: r.now, bytes: l.cursor.Bytes(), users: 1}
		l.bytes += l.chunk.bytes
		r.bytes += l.chunk.bytes
	}
}

// touch does what any change to a lane calls for.
func (r *runner) touch(l *lane) {
	if l.over {
		return
	}
	r.publish(l)
	if !l.queued {
		l.queued = true
		r.runnable = append(r.runnable, l)
	}
	r.want(l)
}

// want asks for the lane's next chunk. A lane may hold only as much as is still
// free, so that one which is stuck leaves room for the others.
func (r *runner) want(l *lane) {
	if l.deadEnd && l.tasks.Len() > 0 {
		return
	}
	if !l.wanting && !l.draining && l.chunk == nil && (l.bytes == 0 || l.bytes < r.cfg.Fetch.decodedBytes()-r.bytes) {
		l.wanting = true
		r.fetcher.Want(l.Partition)
	}
}

func (r *runner) release(l *lane, c *chunk) {
	if c.users--; c.users > 0 {
		return
	}
	l.bytes -= c.bytes
	if r.bytes >= r.cfg.Fetch.decodedBytes() {
		r.fetcher.Nudge() // intake stopped for want of room, and will not hear of what was ready then
	}
	r.bytes -= c.bytes
}

// dropCursor lets go of the lane's chunk, leaving the lane at the cursor's position.
func (r *runner) dropCursor(l *lane) {
	l.next = l.cursor.Position()
	r.release(l, l.chunk)
	l.chunk, l.cursor, l.decoder = nil, records.Cursor{}, newDecoder(l.TopicPartition)
}

// full reports whether the lane may make no more tasks for now.
func (r *runner) full(l *lane) bool {
	unfinished := l.tasks.Len()
	return unfinished >= r.window || l.tasks.Span()/windowsAhead >= r.window ||
		unfinished >= r.limits.Size && r.tasks >= max(r.cfg.Fetch.taskBytes()/bytesPerTask, r.window)
}

// admit makes a task of the record at the lane's cursor.
func (r *runner) admit(l *lane) {
	m := l.decoder.at(&l.cursor)
	var key uint64
	keyed := r.cfg.Order != Unordered
	if r.cfg.Order == ByKey {
		// Keys whose hashes collide are only kept in order needlessly.
		if keyed = m.Key != nil || r.cfg.Concurrency == 1; m.Key != nil {
			key = maphash.Bytes(r.seed, m.Key)
		}
	}
	l.tasks.Add(item{Message: m, chunk: l.chunk}, key, keyed)
	l.chunk.users++
	r.tasks++
	if l.cursor.Advance(); l.cursor.Len() == 0 {
		r.dropCursor(l)
	}
}

// heedVersion trims a lane whose partition has been paused or sought. It reports
// whether that took the fetcher back, so that a chunk just taken is out of date.
func (r *runner) heedVersion(l *lane, version uint64) (rewound bool) {
	if version == l.version || l.streak != nil {
		return false // a streak sees the version for itself, and ends
	}
	l.version, l.deadEnd = version, false
	rewound = r.trim(l)
	r.touch(l)
	return rewound
}

// trim gives back every record above the highest that has started.
func (r *runner) trim(l *lane) (rewound bool) {
	if l.streak != nil {
		l.streak.halt.Store(true)
		return false
	}
	var last *chunk // that the record at l.next came in
	if l.chunk != nil {
		last = l.chunk
		r.dropCursor(l)
	}
	for task := l.tasks.Trim(); task != nil; task = l.tasks.Trim() {
		if last != nil && last.version != task.Item.chunk.version {
			// A seek may lie between them, and then only the later records are wanted again.
			rewound = r.giveBack(l, last.version, l.next) || rewound
		}
		last, l.next = task.Item.chunk, task.Item.position()
		r.tasks--
		r.release(l, last)
	}
	return last != nil && r.giveBack(l, last.version, l.next) || rewound
}

// giveBack has records fetched again, unless their partition is about to be given up.
func (r *runner) giveBack(l *lane, version uint64, from records.Position) bool {
	return from.Offset >= 0 && !r.ends(l) && r.fetcher.Unread(l.Partition, version, from)
}

// ends reports whether the lane's tenure ends with its drain. Without a group a
// consumer keeps its partitions when Run stops, for the next Run or Poll, unless
// their positions are past results that BeforeCommit could not flush.
func (r *runner) ends(l *lane) bool { return l.draining && (l.leaving || l.grant != 0 || r.noCommits) }

// drain begins the end of a lane.
func (r *runner) drain(l *lane) {
	if l.draining {
		return
	}
	l.draining = true
	r.leaving = append(r.leaving, l)
	r.alarms.set(r.now.Add(r.cfg.DrainTimeout), l, func() { r.expire(l) })
	r.trim(l)
	r.touch(l)
}

// settled reports that a draining lane has nothing more to wait for.
func (l *lane) settled() bool { return l.frozen || l.streak == nil && l.tasks.Settled() }

// expire ends a drain that has taken too long. A handler that is cancelled may
// return nil without having done its work, so the commit point is fixed first.
func (r *runner) expire(l *lane) {
	if l.settled() {
		return
	}
	if l.streak != nil {
		l.started = l.oldest.offset.Load()
	}
	l.frozen, l.frozenAt = true, l.point()
	l.cancel()
}

// retire ends a lane. Jobs that are still running keep their slots until they return.
func (r *runner) retire(l *lane) {
	if l.streak != nil {
		l.streak.halt.Store(true)
	}
	l.over = true
	l.cancel()
	r.bytes -= l.bytes
	r.tasks -= l.tasks.Len()
	delete(r.lanes, l.Partition)
	r.fetcher.Nudge()
}

// sweep forgets the lanes that have retired.
func (r *runner) sweep() {
	r.alarms.sweep()
	r.leaving = slices.DeleteFunc(r.leaving, func(l *lane) bool { return l.over })
}
