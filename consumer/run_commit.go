package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/metadata"
)

// answerTime is how long a commit waits for the records that handlers have enqueued, before it leaves their messages to the next.
const answerTime = 250 * time.Millisecond

// due is what a partition is to have in the next round, if it needs it.
type due int8

const (
	renewalDue  due = iota // its starting position, or its old commit again
	progressDue            // that, or its progress
)

// round is one commit or transaction of Run's. Its goroutine owns it until it sends it to runner.rounds.
type round struct {
	cancel context.CancelCauseFunc

	// Of a commit.
	commits  map[*tenure]commit
	work     map[*tenure]*handlers.Partition // of commits
	renewals []*tenure
	last     []*tenure // those that end with it
	flushes  bool      // it calls BeforeCommit
	hookErr  error
	failed   map[metadata.TopicPartition]error
	answers  []<-chan struct{} // see handlers.Partition.Mark

	// Of a transaction.
	transactional bool
	tx            *handlers.Transaction // nil if none began
	lost          bool                  // the member lost its partitions meanwhile
	txErr         error
}

func newRound() *round {
	return &round{commits: map[*tenure]commit{}, work: map[*tenure]*handlers.Partition{}}
}

// add puts a partition's progress in the round. The caller is inside the engine.
func (rd *round) add(p *handlers.Partition) {
	progress, _ := p.Progress()
	t := tenureOf(p)
	rd.commits[t], rd.work[t] = commit{Progress: progress, advances: true, version: p.Version()}, p
	if answered := p.Mark(); answered != nil {
		rd.answers = append(rd.answers, answered)
	}
}

// leaveOutUnanswered waits until ctx ends for the records that handlers have enqueued, and takes
// out of the commits what still depends on one. It reports whether there was any such thing.
func (rd *round) leaveOutUnanswered(ctx context.Context) (some bool) {
	for _, answered := range rd.answers {
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
	for t, next := range rd.commits {
		answered := rd.work[t].Answered(next.Progress)
		some = some || answered.Offset < next.Offset
		next.Progress = answered
		rd.commits[t] = next
	}
	return some
}

func (r *runner) commitAll() {
	if r.inTx == nil {
		for _, t := range r.tenures {
			r.due[t] = progressDue
		}
	}
}

// startRound begins the commit that is due, or else a transaction, unless a round is under way.
func (r *runner) startRound() {
	r.drained = slices.DeleteFunc(r.drained, func(t *tenure) bool { return !r.has(t) })
	if r.round != nil {
		r.passRound()
		return
	}
	if r.commits.renewalDue() {
		for _, t := range r.tenures {
			r.due[t] = max(r.due[t], renewalDue)
		}
	}
	if len(r.due) > 0 || len(r.drained) > 0 || r.flushDue {
		r.startCommit()
	}
	if r.round == nil && r.inTx != nil {
		r.startTransaction()
	}
}

// passRound keeps the partitions that have drained from waiting for the round under way.
func (r *runner) passRound() {
	switch {
	case len(r.drained) == 0:
	case r.round.transactional && !r.stopped:
		drained := r.drained
		r.drained = nil
		var done []*tenure
		for _, t := range drained {
			if r.commits.needsRenewal(t, false) {
				r.drained = append(r.drained, t)
			} else {
				done = append(done, t)
			}
		}
		r.release(done)
	case !r.round.transactional && r.stopped && len(r.round.last) == 0:
		r.round.cancel(nil) // the last commits cover it, and must not wait while it retries
	}
}

func (r *runner) startCommit() {
	rd := newRound()
	rd.last, r.drained = r.drained, nil
	for _, t := range rd.last {
		r.plan(rd, t, r.inTx == nil, r.stopped)
	}
	for t, due := range r.due {
		r.plan(rd, t, due == progressDue, false)
	}
	// Without a place for offsets the hook still runs, so that results are flushed.
	rd.flushes = r.cfg.BeforeCommit != nil && (r.flushDue || len(rd.commits) > 0)
	r.flushDue = false
	if len(rd.renewals) == 0 && !rd.flushes && (len(rd.commits) == 0 || !r.keepsOffsets()) {
		r.release(rd.last)
		return
	}
	timeout := r.client.RequestTimeout()
	if r.stopped {
		timeout = lastCommitTime
	}
	r.launch(rd, func(ctx context.Context) { r.sendCommit(ctx, rd, timeout) })
}

// plan adds to a round what a partition needs. One whose store must wait for a handler stays due.
func (r *runner) plan(rd *round, t *tenure, withProgress, stopping bool) {
	renew := r.commits.needsRenewal(t, stopping)
	r.mu.Lock()
	book := t.ledger
	r.mu.Unlock()
	r.engine.Do(func(s *handlers.Scheduler) {
		progress, begun := t.work.Progress()
		_, known := book.Fallback()
		// A store may hold later offsets than the starting position by now, so it is always given the newest.
		moved := (withProgress || renew && r.cfg.Offsets != nil) && !r.noCommits && begun && known && book.Moved(progress)
		switch {
		case !moved && !renew:
			s.Release(t.work)
		case r.cfg.Offsets != nil && !s.Reserve(t.work):
			return
		case moved:
			rd.add(t.work)
		default:
			rd.renewals = append(rd.renewals, t)
		}
		delete(r.due, t)
	})
}

func (r *runner) launch(rd *round, do func(context.Context)) {
	ctx, cancel := context.WithCancelCause(r.life)
	r.round, rd.cancel = rd, cancel
	if r.failingSince.IsZero() && !rd.transactional {
		r.failingSince = time.Now()
	}
	go func() {
		defer cancel(nil)
		do(ctx)
		r.rounds <- rd
	}()
}

func (r *runner) beforeCommit(ctx context.Context) error {
	if r.cfg.BeforeCommit == nil {
		return nil
	}
	return r.cfg.BeforeCommit(r.flushes.Context(ctx))
}

func (r *runner) sendCommit(ctx context.Context, rd *round, timeout time.Duration) {
	if rd.flushes {
		rd.hookErr = r.beforeCommit(r.life)
	}
	if rd.hookErr != nil {
		clear(rd.commits)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	waiting, stopWaiting := context.WithTimeout(ctx, answerTime)
	defer stopWaiting()
	rd.leaveOutUnanswered(waiting)

	rd.failed = map[metadata.TopicPartition]error{}
	if err := r.commits.beginCommit(ctx); err != nil {
		for t := range rd.commits {
			rd.failed[t.TopicPartition] = err
		}
	} else {
		rd.failed = r.commits.commit(ctx, rd.commits)
		r.commits.endCommit()
	}
	maps.Copy(rd.failed, r.commits.renew(ctx, rd.renewals))
}

// conclude takes the outcome of a round.
func (r *runner) conclude(rd *round) {
	r.round = nil
	if rd.transactional {
		r.concludeTransaction(rd)
	} else {
		r.concludeCommit(rd)
	}
	if rd.lost || r.commits.transacts && r.commits.strayCommit.Load() {
		r.followChanges()
	}
}

func (r *runner) concludeCommit(rd *round) {
	if rd.hookErr != nil {
		// A flush reports a failure once, so a later commit would pass over the lost results.
		r.noCommits = true
		r.stop(fmt.Errorf("consumer: the BeforeCommit hook failed, so nothing more was committed: %w", rd.hookErr))
	}
	r.engine.Do(func(s *handlers.Scheduler) {
		if r.commits.metadataRefused.Load() > 0 {
			s.StopKeepingRanges()
		}
		for _, t := range slices.AppendSeq(rd.renewals, maps.Keys(rd.work)) {
			if !r.has(t) || errors.Is(rd.failed[t.TopicPartition], errTopicGone) {
				delete(rd.failed, t.TopicPartition) // its loss has been reported, or it has no offset to keep
			}
			if r.has(t) {
				s.Release(t.work)
			}
		}
	})
	r.reportCommitErrors(rd)
	r.release(rd.last)
}

func (r *runner) reportCommitErrors(rd *round) {
	err := r.commits.commitError(rd.failed)
	final := r.stopped && slices.ContainsFunc(rd.last, func(t *tenure) bool { return rd.failed[t.TopicPartition] != nil })
	// A starting position may be refused for a moment, as while a member that has turned to assigning by hand leaves its group.
	for t := range rd.commits {
		final = final || hopeless(rd.failed[t.TopicPartition])
	}
	switch {
	case err == nil && r.aborts == 0:
		r.failingSince, r.roundErr = time.Time{}, nil
	case err == nil:
	case final:
		r.stop(fmt.Errorf("consumer: %w", err))
	case !r.stopped:
		r.roundErr = err
		r.client.Faults().Warn("consumer could not commit, so records may repeat", r.subject(""), "error", err)
	}
}

// release ends the work on partitions that have drained and had their last round.
func (r *runner) release(tenures []*tenure) {
	var ending []*tenure
	var repeats []Repeat
	for _, t := range tenures {
		back, done := r.takeBack(t)
		if !done {
			continue
		}
		if left := back.Abandoned; left.To > left.From {
			if status, _ := r.partitionStatus(t); r.cfg.Offsets != nil && status.Committed >= 0 {
				left.From = min(left.From, status.Committed) // its last save was left out
			}
			repeats = append(repeats, Repeat{t.TopicPartition, left.From, left.To - 1})
		}
		r.remove(t)
		// Without a group a consumer keeps its partitions when Run stops, for the next Run
		// or Poll, unless their positions are past results that BeforeCommit could not flush.
		if t.leaving || t.grant != 0 || r.noCommits {
			ending = append(ending, t)
		} else {
			r.unread(t, back)
			r.fetcher.Want(t.Partition)
		}
	}
	if r.stopped {
		r.worker.repeats = append(r.worker.repeats, repeats...)
	} else if len(repeats) > 0 {
		r.logger().Warn("consumer gives up partitions with work unfinished", "error", &DrainError{Repeats: repeats})
	}
	r.fail(r.assignment.giveUp(r.life, ending, r.cfg.Hooks.Revoked))
}

// takeBack returns where a partition that has drained stands. It reports false if
// that was lost meanwhile, or has to drain further as its ranges were refused.
func (r *runner) takeBack(t *tenure) (back handlers.Rewound, done bool) {
	r.engine.Do(func(s *handlers.Scheduler) {
		done = r.has(t) && !s.CloseGaps(t.work)
		if done {
			back = t.work.Unfinished()
		}
	})
	return back, done
}
