package consumer

// How Run works.
//
// One goroutine, the loop, owns all the state. It has a lane for each partition
// (run_lane.go), and starts a goroutine for each job while slots are free
// (run_job.go). Jobs and commits (run_commit.go) report back over channels that
// always have room, so a handler that outlives Run blocks nothing.
//
// A record moves: fetcher -> the lane's cursor -> a task -> a job -> finished.
// It becomes a task only when the lane has none that can start, so the work in
// hand stays small unless a key is slow. With Concurrency 1 and no task waiting,
// a job takes the whole cursor, as a "streak", and the loop is not involved
// until that ends or a record fails.
//
// A lane's commit point is its oldest unfinished record. A stop, a revocation, a
// pause and a seek all begin by trimming the lane back to its highest started
// record. What is left then finishes, so no finished record is repeated.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/schedule"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/producer"
)

// lastWords is the time, after the drain, for a stopping Run to commit and leave its group.
const lastWords = 10 * time.Second

// Handler deals with one message. Returning nil says that it is finished, and may be committed.
type Handler func(context.Context, Message) error

// BatchHandler deals with messages of one partition, oldest first. It may keep the slice.
type BatchHandler func(context.Context, []Message) error

// BatchLimits says when RunBatch calls its handler.
type BatchLimits struct {
	// Size is the most messages in one call. The default is 500.
	Size int
	// Wait is how long a message waits for its batch to fill. The default is
	// 100 ms, and a negative value means not at all.
	Wait time.Duration
}

// Run calls handle for every message until ctx ends, Close is called or
// something fails. It returns nil after a clean stop.
//
// It commits only the unbroken run of finished records of each partition: every
// Config.CommitInterval, before it gives a partition up, and when it stops.
//
// The end of ctx does not cancel handlers. Run then starts nothing above each
// partition's highest started offset, finishes everything below it, commits and
// leaves the group; if Config.DrainTimeout ends first it cancels them, and
// returns a *DrainError. A handler's context also ends if its partition is lost.
//
// A handler's error or panic follows Config.Failure. By default Run stops, and
// returns it in an *Error, having committed exactly up to that record.
func (c *Consumer) Run(ctx context.Context, handle Handler) error {
	if handle == nil {
		return errors.New("consumer: the handler is nil")
	}
	return c.run(ctx, &runner{one: handle, limits: BatchLimits{Size: 1}})
}

// RunBatch is Run for bulk writes, with the same guarantees. A batch succeeds or
// fails as a whole, and a retry may have further messages in it. Before any of
// it is skipped or dead-lettered, each message is tried in a batch of its own.
func (c *Consumer) RunBatch(ctx context.Context, limits BatchLimits, handle BatchHandler) error {
	if handle == nil {
		return errors.New("consumer: the handler is nil")
	}
	if err := cmp.Or(within("BatchLimits.Size", limits.Size, 1<<20), duration("BatchLimits.Wait", max(limits.Wait, 0))); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	limits.Size, limits.Wait = cmp.Or(limits.Size, 500), cmp.Or(limits.Wait, 100*time.Millisecond)
	if c.cfg.Window != 0 && c.cfg.Window < limits.Size {
		return fmt.Errorf("consumer: a batch of %d cannot fill in a Window of %d", limits.Size, c.cfg.Window)
	}
	return c.run(ctx, &runner{many: handle, limits: limits})
}

// runner is the state of one Run. It belongs to the loop, but for the fields that never change.
type runner struct {
	*Consumer
	one         Handler
	many        BatchHandler
	limits      BatchLimits
	window      int
	seed        maphash.Seed
	deadLetters *producer.Producer
	asked       context.Context // the caller's; its end asks for a stop
	life        context.Context // of handlers, hooks and commits
	halted      chan struct{}   // closed when a stop begins
	finished    chan *job
	committed   chan *commitRound

	now      time.Time
	alarms   alarms
	lanes    map[*fetch.Partition]*lane
	runnable []*lane // that may have a job to start, in turn
	leaving  []*lane // that are draining, or waiting for their last commit
	jobs     map[*job]struct{}
	bytes    int // of the chunks that lanes hold
	tasks    int
	briskAt  time.Time // when a streak last finished a chunk within briskTime of its being taken

	round     *commitRound // under way
	commitDue bool
	noCommits bool      // BeforeCommit has failed
	owedSince time.Time // when the commits began that have not succeeded yet
	commitErr error     // the last of their errors

	stopped  bool
	errs     []error
	failures []*Error // of handlers, the lowest of each partition
	repeats  []Repeat
}

func (c *Consumer) run(ctx context.Context, r *runner) error {
	if err := c.enter(ctx, running); err != nil {
		if err == ctx.Err() {
			return nil
		}
		return err
	}
	defer c.exit(idle)
	life, end := c.callbackContext(telemetry.Span{}.Parent(ctx)) // or one trace would take in all that Run ever does
	defer end()

	r.Consumer, r.asked, r.life, r.seed = c, ctx, life, maphash.MakeSeed()
	r.window = cmp.Or(c.cfg.Window, int(min(max(schedule.DefaultWindow, 2*int64(c.cfg.Concurrency)*int64(r.limits.Size)), 1<<24)))
	r.halted, r.finished, r.committed = make(chan struct{}), make(chan *job, c.cfg.Concurrency), make(chan *commitRound, 1)
	r.lanes, r.jobs = map[*fetch.Partition]*lane{}, map[*job]struct{}{}
	if r.deadLetters = c.cfg.Failure.Producer; r.deadLetters == nil && c.cfg.Failure.DeadLetterTopic != "" {
		var err error
		if r.deadLetters, err = producer.New((*ottla.Client)(c.client), producer.Config{}); err != nil {
			return fmt.Errorf("consumer: make the producer of dead letters: %w", err)
		}
		defer closeAtOnce(r.deadLetters)
	}
	limited := make(chan struct{})
	go func() {
		defer close(limited)
		r.limitStop(end)
	}()
	defer func() { end(); <-limited }()

	r.loop()
	r.wrapUp()
	return r.result()
}

// closeAtOnce drops whatever is unsent, which can only be for records that were not committed.
func closeAtOnce(p *producer.Producer) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.Close(ctx)
}

// limitStop bounds the time that a stop takes, even while the loop waits for a hook.
func (r *runner) limitStop(end context.CancelFunc) {
	select {
	case <-r.asked.Done():
	case <-r.stopping:
	case <-r.halted:
	case <-r.life.Done():
		return
	}
	select {
	case <-time.After(r.cfg.DrainTimeout + lastWords):
		end()
	case <-r.life.Done():
	}
}

func (r *runner) loop() {
	r.now = time.Now()
	r.patrol() // to clear what an earlier Run left
	r.reclaim(false)
	r.open(r.held())
	r.every(r.cfg.CommitInterval, func() { r.commitDue = true })
	r.every(min(max(r.cfg.StuckAfter/4, time.Millisecond), time.Second), r.patrol)
	timer, timerAt := time.NewTimer(0), r.now
	defer timer.Stop()

	asked, closing, dying := r.asked.Done(), r.stopping, r.life.Done()
	refreshed, regrouped := r.client.Changed(), r.memberChanged()
	for r.heedChanges(); r.step(); r.alarms.ring(r.now) {
		if at := r.alarms[0].at; !at.Equal(timerAt) {
			timerAt = at
			timer.Reset(time.Until(at))
		}
		var event func()
		select {
		case j := <-r.finished:
			r.now = time.Now()
			r.settle(j)
			continue
		case round := <-r.committed:
			event = func() { r.concludeCommit(round) }
		case <-r.fetcher.Arrived():
			event = r.intake
		case <-refreshed:
			refreshed, event = r.client.Changed(), r.heedChanges
		case <-regrouped:
			event = r.heedChanges
		case <-r.wake:
			event = r.heedChanges
		case <-timer.C:
			timerAt = time.Time{}
		case <-asked:
			asked = nil
		case <-closing:
			closing = nil
		case <-dying:
			dying, event = nil, r.giveIn
		}
		if r.now = time.Now(); event != nil {
			event()
		}
	}
}

// step does whatever the last event has made possible, and reports whether there is more to come.
func (r *runner) step() bool {
	if !r.stopped && r.stopAsked() {
		r.stop(nil)
	}
	r.dispatch()
	r.startCommit()
	return !r.stopped || len(r.lanes) > 0 || r.round != nil
}

func (r *runner) stopAsked() bool {
	select {
	case <-r.stopping:
		return true
	default:
		return r.asked.Err() != nil
	}
}

func (r *runner) every(interval time.Duration, do func()) {
	r.alarms.set(r.now.Add(interval), nil, func() {
		do()
		r.every(interval, do)
	})
}

// heedChanges follows the assignment, and the user's seeks and pauses.
func (r *runner) heedChanges() {
	for more := true; more; {
		failure := r.failure()
		if failure == errClosed || !r.stopped && r.stopAsked() {
			r.stop(nil)
			r.note(failure)
			if len(r.lanes) == 0 || failure != nil {
				return
			}
		}
		ch := r.nextChange()
		more = !ch.empty()
		for _, t := range ch.lost {
			if l := r.lanes[t.Partition]; l != nil {
				r.retire(l)
			}
		}
		r.sweep()
		r.fail(r.lose(r.life, ch))
		for _, t := range ch.revoked {
			if l := r.lanes[t.Partition]; l != nil {
				r.drain(l)
			}
		}
		if r.fail(cmp.Or(failure, r.follower.fatal)); r.stopped {
			break
		}
		tenures, err := r.takeOn(r.life, ch.assigned)
		r.open(tenures)
		r.fail(err)
	}
	r.now = time.Now() // hooks take time
	for _, l := range r.lanes {
		r.heedVersion(l, l.Version())
	}
	r.intake()
}

// fail stops Run because of err, if that is not nil.
func (r *runner) fail(err error) {
	if err != nil {
		r.stop(err)
	}
}

// note keeps an error for Run to return, unless it has been noted before.
func (r *runner) note(err error) {
	if err != nil && !slices.ContainsFunc(r.errs, func(old error) bool { return old.Error() == err.Error() }) {
		r.errs = append(r.errs, err)
	}
}

func (r *runner) stop(err error) {
	if r.note(err); r.stopped {
		return
	}
	r.stopped = true
	close(r.halted)
	r.setActivity(draining)
	for _, l := range r.lanes {
		r.drain(l)
	}
}

// giveIn is the immediate stop: the consumer was closed under Run, or the stop has run out of time.
func (r *runner) giveIn() {
	r.stop(nil)
	if r.ctx.Err() != nil {
		r.note(errClosed)
	}
	for _, l := range r.leaving {
		r.expire(l)
	}
}

// wrapUp waits a little for cancelled handlers, and leaves the group.
func (r *runner) wrapUp() {
	grace := time.NewTimer(cancelGrace)
	defer grace.Stop()
	for left := len(r.jobs); left > 0; left-- {
		select {
		case <-r.finished:
			continue
		case <-grace.C:
			r.logger().Warn("consumer leaves behind handlers that ignore their context", "handlers", left)
		}
		break
	}
	r.leaveAfterRun(r.life)
}

func (c *Consumer) leaveAfterRun(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastWords/2)
	defer cancel()
	if err := c.leaveGroup(ctx); err != nil && c.ctx.Err() == nil {
		// The work is safe; the group will only be slower to notice that we have gone.
		c.logger().Warn("consumer could not tell its group that it has left", "error", err)
	}
	c.follower.invalidate()
}

func (r *runner) result() error {
	var errs []error
	for _, failure := range r.failures {
		errs = append(errs, failure)
	}
	errs = append(errs, r.errs...)
	if len(r.repeats) > 0 {
		slices.SortFunc(r.repeats, func(a, b Repeat) int { return compareTopicPartitions(a.TopicPartition, b.TopicPartition) })
		errs = append(errs, &DrainError{Repeats: r.repeats})
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
