package consumer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/metadata"
)

// commitRound is one commit of Run's. Only one is under way at a time. Its
// goroutine owns the outcome until it sends the round to runner.committed.
type commitRound struct {
	points map[*lane]records.Position
	last   []*lane // the lanes that end with it
	cancel context.CancelFunc

	hookErr error
	failed  map[metadata.TopicPartition]error
}

// startCommit commits when the timer has asked, or every draining lane has settled.
func (r *runner) startCommit() {
	settled := len(r.leaving) > 0 && !slices.ContainsFunc(r.leaving, func(l *lane) bool { return !l.settled() })
	if r.round != nil && settled && r.stopped && len(r.round.last) == 0 {
		r.round.cancel() // the last commit covers it, and must not wait while it retries
	}
	if r.round != nil || !settled && !r.commitDue {
		return
	}
	r.commitDue = false
	round := &commitRound{points: map[*lane]records.Position{}}
	if settled {
		round.last = slices.Clone(r.leaving)
	}
	for _, l := range r.lanes {
		if l.saved.Offset == noOffset {
			l.saved.Offset = l.committed.Load()
		}
		if point := l.point(); point.Offset != noOffset && point.Offset != l.saved.Offset && !r.noCommits {
			round.points[l] = point
		}
	}
	// Without a place for offsets the hook still runs, so that results are flushed.
	if len(round.points) == 0 || !r.keepsOffsets() && r.cfg.BeforeCommit == nil {
		r.concludeCommit(round)
		return
	}
	offsets := make(map[*tenure]ottla.Offset, len(round.points))
	for l, point := range round.points {
		offsets[l.tenure] = offsetAt(point)
	}
	timeout := r.client.RequestTimeout()
	if r.stopped {
		timeout = lastWords
	}
	var ctx context.Context
	ctx, round.cancel = context.WithCancel(r.life)
	if r.round = round; r.owedSince.IsZero() {
		r.owedSince = r.now
	}
	go func() {
		r.sendCommit(ctx, round, offsets, timeout)
		r.committed <- round
	}()
}

func (r *runner) sendCommit(ctx context.Context, round *commitRound, offsets map[*tenure]ottla.Offset, timeout time.Duration) {
	defer round.cancel()
	if r.cfg.BeforeCommit != nil {
		if round.hookErr = r.cfg.BeforeCommit(r.life); round.hookErr != nil {
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.beginCommit(ctx); err != nil {
		round.failed = map[metadata.TopicPartition]error{}
		for t := range offsets {
			round.failed[t.TopicPartition] = err
		}
		return
	}
	defer r.endCommit()
	round.failed = r.commit(ctx, offsets)
}

func (r *runner) concludeCommit(round *commitRound) {
	r.round = nil
	if round.hookErr != nil {
		// A flush reports a failure once, so a later commit would pass over the lost results.
		r.noCommits = true
		r.stop(fmt.Errorf("consumer: the BeforeCommit hook failed, so nothing more was committed: %w", round.hookErr))
	}
	for l, point := range round.points {
		if round.hookErr == nil && round.failed[l.TopicPartition] == nil {
			l.saved = point
		} else if l.over {
			delete(round.failed, l.TopicPartition) // its loss has been reported
		}
	}
	if r.commitErr = r.commitError(round.failed); r.commitErr == nil {
		r.owedSince = time.Time{}
	}
	if err := r.commitErr; err != nil {
		final := r.stopped && len(round.last) > 0
		if final || slices.ContainsFunc(slices.Collect(maps.Values(round.failed)), hopeless) {
			r.stop(fmt.Errorf("consumer: %w", err))
		} else if !r.stopped {
			r.client.Faults().Warn("consumer could not commit, so records may repeat", r.subject(""), "error", err)
		}
	}
	if len(round.last) > 0 {
		r.conclude(round.last)
	}
}

// conclude ends lanes that have drained and had their last commit.
func (r *runner) conclude(lanes []*lane) {
	var ending []*tenure
	var repeats []Repeat
	for _, l := range lanes {
		if l.over {
			continue // it was lost meanwhile
		}
		point, unfinished := l.point(), l.frozen || l.tasks.Len() > 0
		if finishedAbove := l.tasks.Span() > l.tasks.Len(); l.frozen || finishedAbove && !l.failed {
			repeats = append(repeats, Repeat{l.TopicPartition, point.Offset, max(l.started, point.Offset)})
		}
		r.retire(l)
		if r.ends(l) {
			ending = append(ending, l.tenure)
		} else {
			r.keep(l, unfinished)
		}
	}
	r.sweep()
	if r.stopped {
		r.repeats = append(r.repeats, repeats...)
	} else if len(repeats) > 0 {
		r.logger().Warn("consumer gives up partitions with work unfinished", "error", &DrainError{Repeats: repeats})
	}
	r.fail(r.giveUp(r.life, ending, r.cfg.Hooks.Revoked))
}

// keep leaves a tenure that outlives Run at its first unfinished record.
func (r *runner) keep(l *lane, unfinished bool) {
	if unfinished {
		from := l.chunk
		if oldest := l.tasks.Oldest(); oldest != nil {
			from = oldest.Item.chunk
		}
		r.giveBack(l, from.version, l.point())
	}
	r.mu.Lock()
	l.progress, l.problem = nil, nil
	r.mu.Unlock()
	r.fetcher.Want(l.Partition)
}
