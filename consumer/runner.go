package consumer

// How Run, RunBatch and RunTransactions work.
//
// The engine (internal/handlers) has the records and the workers, which call back
// into the worker (worker.go). One goroutine, the loop, does the rest: it follows the
// assignment, brings chunks from the fetcher (run_intake.go), and has one round under
// way at a time. A round is a commit (run_commit.go) or a transaction (run_transaction.go).
//
// A stop and a revocation are the same for a partition: it drains, has its last
// round, and is given up. None of them waits for another.

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ottla/ottla/consumer/internal/fetch"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/producer"
)

// After the drain, a stopping Run has lastCommitTime to commit, and then at least leaveTime to leave its group.
const (
	lastCommitTime = 8 * time.Second
	leaveTime      = 2 * time.Second
)

// runner is the state of one Run.
type runner struct {
	*Consumer

	// These never change.
	calls
	worker   *worker
	producer *producer.Transactional
	limits   BatchLimits
	engine   *handlers.Engine
	flushes  *core.FlushScope
	asked    context.Context // the caller's; its end asks for a stop
	life     context.Context // of handlers, hooks and commits
	halted   chan struct{}   // closed when a stop begins
	rounds   chan *round     // those that have ended

	// The rest is the loop's own.
	tenures map[*fetch.Partition]*tenure // that the engine has
	drained []*tenure                    // that wait for their last round
	due     map[*tenure]due

	round        *round // under way
	flushDue     bool   // a drain waits for records that BeforeCommit may hurry
	noCommits    bool   // BeforeCommit has failed
	aborts       int    // transactions in a row that failed through no handler's fault
	backoff      <-chan time.Time
	failingSince time.Time // when the rounds began that have not succeeded yet
	roundErr     error     // the last of their errors

	stopped bool
}

func (r *runner) prepare(c *Consumer, asked, life context.Context) {
	r.Consumer = c
	r.asked, r.life = asked, life
	r.flushes = core.NewFlushScope()
	r.halted, r.rounds = make(chan struct{}), make(chan *round, 1)
	r.tenures, r.due = map[*fetch.Partition]*tenure{}, map[*tenure]due{}
	window := min(max(handlers.DefaultWindow, 2*int64(c.cfg.Concurrency)*int64(r.limits.Size)), 1<<24)
	r.worker = c.newWorker(r.calls, asked, life, c.stopping, handlers.Config{
		Order:         [...]handlers.Order{ByKey: handlers.ByKey, ByPartition: handlers.ByPartition, Unordered: handlers.Unordered}[c.cfg.Order],
		Window:        cmp.Or(c.cfg.Window, int(window)),
		Batch:         r.many != nil,
		Size:          r.limits.Size,
		Wait:          r.limits.Wait,
		Bytes:         c.cfg.Fetch.decodedBytes(),
		Span:          r.limits.AcrossPartitions,
		KeepsRanges:   c.cfg.Offsets == nil && c.commits.metadataRefused.Load() == 0,
		Transactional: r.inTx != nil,
	})
	r.engine = r.worker.engine
	c.commits.transacts = r.inTx != nil
	c.commits.renewAt = time.Time{}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.worker, c.runProblem = r.worker, nil
}

// limitStop bounds the time that a stop takes, even while the loop waits for a hook.
func (r *runner) limitStop(leaving context.Context, endLife, endLeaving context.CancelFunc) {
	select {
	case <-r.asked.Done():
	case <-r.stopping:
	case <-r.halted:
	case <-leaving.Done():
	}
	_ = core.Sleep(leaving, r.cfg.DrainTimeout+lastCommitTime) // if it is cut short, Run is over or the consumer closed
	endLife()
	_ = core.Sleep(leaving, leaveTime)
	endLeaving()
}

func (r *runner) loop() {
	commits := time.NewTicker(r.cfg.CommitInterval)
	defer commits.Stop()
	stuckChecks := time.NewTicker(min(max(r.cfg.StuckAfter/4, time.Millisecond), time.Second))
	defer stuckChecks.Stop()
	asked, closing := r.asked.Done(), r.stopping
	dying, refreshed := r.life.Done(), r.client.Changed()

	r.polls.reclaim(false)
	r.open(r.held())
	r.followChanges()
	for r.step() {
		select {
		case <-r.engine.News():
		case <-r.fetcher.Arrived():
		case round := <-r.rounds:
			r.conclude(round)
		case <-refreshed:
			refreshed = r.client.Changed()
			r.followChanges()
		case <-r.memberChanged():
			r.followChanges()
		case <-r.wake:
			r.followChanges()
		case <-commits.C:
			r.commitAll()
		case <-stuckChecks.C:
			r.checkStuck()
		case <-r.backoff:
			r.backoff = nil
		case <-asked:
			asked = nil
		case <-closing:
			closing = nil
		case <-dying:
			dying = nil
			r.stopNow()
		}
	}
}

// step does whatever the last event has made possible, and reports whether there is more to come.
func (r *runner) step() bool {
	if r.worker.stopAsked() {
		r.stop(nil)
	}
	var news handlers.News
	r.engine.Do(func(s *handlers.Scheduler) { news = s.TakeNews() })
	for _, halt := range news.Halts {
		r.worker.NoteFailure(halt.Partition.Source.Name(), halt.Offset, halt.Err)
		r.stop(nil)
	}
	for _, p := range news.Drained {
		r.afterDrain(tenureOf(p))
	}
	r.flushDue = r.flushDue || news.Flush && r.cfg.BeforeCommit != nil && !r.noCommits && r.inTx == nil
	r.intake(news.Wants)
	r.startRound()
	return !r.stopped || len(r.tenures) > 0 || r.round != nil
}

func tenureOf(p *handlers.Partition) *tenure { return p.Source.(*tenure) }

// followChanges follows the assignment, and the user's seeks and pauses.
func (r *runner) followChanges() {
	for more := true; more; {
		failure := r.failure()
		if failure == errClosed || r.worker.stopAsked() {
			r.stop(nil)
		}
		if failure == errClosed || r.stopped && len(r.tenures) == 0 {
			r.worker.Note(failure)
			return
		}
		if r.abortForLoss() {
			break
		}
		ch := r.assignment.nextChange()
		for _, t := range ch.lost {
			r.remove(t)
		}
		r.fail(r.assignment.lose(r.life, ch))
		r.drain(ch.revoked...)
		r.fail(cmp.Or(failure, r.assignment.follower.fatal))
		if r.stopped {
			break
		}
		tenures, err := r.assignment.takeOn(r.life, ch.assigned)
		r.open(tenures)
		r.fail(err)
		more = !ch.empty()
	}
	r.engine.Do((*handlers.Scheduler).TouchAll)
}

// open gives partitions to the engine.
func (r *runner) open(tenures []*tenure) {
	for _, t := range tenures {
		work := r.engine.Add(r.life, t)
		r.tenures[t.Partition] = t
		r.mu.Lock()
		t.work = work
		r.mu.Unlock()
	}
}

// remove takes a partition from the engine. Handlers that are still running are cancelled.
func (r *runner) remove(t *tenure) {
	if !r.has(t) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.engine.Do(func(s *handlers.Scheduler) { s.Remove(t.work, &Error{t.TopicPartition, noOffset, ErrNotOwned}) })
	t.work = nil
	delete(r.tenures, t.Partition)
	delete(r.due, t)
}

func (r *runner) has(t *tenure) bool { return r.tenures[t.Partition] != nil }

func (r *runner) drain(tenures ...*tenure) {
	r.engine.Do(func(s *handlers.Scheduler) {
		for _, t := range tenures {
			if r.has(t) {
				s.Drain(t.work)
			}
		}
	})
}

// fail stops Run because of err, if that is not nil.
func (r *runner) fail(err error) {
	if err != nil {
		r.stop(err)
	}
}

func (r *runner) stop(err error) {
	r.worker.Note(err)
	if r.stopped {
		return
	}
	r.stopped = true
	close(r.halted)
	r.setActivity(draining)
	r.drain(r.held()...)
}

// stopNow is the immediate stop: the consumer was closed under Run, or the stop has run out of time.
func (r *runner) stopNow() {
	r.stop(nil)
	if r.ctx.Err() != nil {
		r.worker.Note(errClosed)
	}
	r.expire()
}

// expire ends every drain now.
func (r *runner) expire() {
	r.engine.Do(func(s *handlers.Scheduler) {
		for _, t := range r.tenures {
			s.Expire(t.work)
		}
	})
}

// checkStuck finds what Status cannot tell from a partition.
func (r *runner) checkStuck() {
	r.worker.CheckStuck()
	var problem error
	if age, stuck := r.overdue(r.failingSince); stuck && !r.failingSince.IsZero() {
		problem = core.WithCause(fmt.Errorf("consumer: %w: no commit has succeeded for %v", ErrStuck, age), r.roundErr)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runProblem = problem
}

// stopAtEnd asks Run to stop once it has got to Config.Stop.
func (r *runner) stopAtEnd(stop context.CancelFunc) {
	for try := 0; !r.bounds.atStop(); try++ {
		if core.Sleep(r.asked, lookEvery.Delay(try)) != nil {
			return
		}
	}
	stop()
}
