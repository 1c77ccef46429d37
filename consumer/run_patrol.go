package consumer

import (
	"errors"
	"fmt"
	"time"
)

// patrol looks for work that is stuck, and brings what Status says of it up to date.
func (r *runner) patrol() {
	problems := map[*lane]*Error{}
	for _, l := range r.lanes {
		r.touch(l) // its share of the budget may have grown without any event of its own
		oldest := l.tasks.Oldest()
		if oldest == nil || oldest.Item.retries == nil {
			continue
		}
		history := oldest.Item.retries
		err := history.last
		if age := r.now.Sub(history.since); age >= r.cfg.StuckAfter {
			err = fmt.Errorf("%w: failing for %v: %w", ErrStuck, age.Round(time.Millisecond), err)
		}
		problems[l] = &Error{l.TopicPartition, oldest.Item.Offset, err}
	}
	for j := range r.jobs {
		age := r.now.Sub(j.since).Round(time.Millisecond)
		if age < r.cfg.StuckAfter || len(j.Tasks) == 0 && age <= streakSlice {
			continue
		}
		if !j.stuck {
			j.stuck = true
			r.warn("consumer's handler is stuck", j, "for", age)
		}
		// A handler that outlives its lane still takes a slot from the others.
		l := j.lane
		if old := problems[l]; old == nil || !errors.Is(old, ErrStuck) || j.offset() < old.Offset {
			problems[l] = &Error{l.TopicPartition, j.offset(), fmt.Errorf("%w: the handler has been running for %v", ErrStuck, age)}
		}
	}
	var orphan error
	for l, problem := range problems {
		if l.over {
			orphan = problem
		}
	}
	r.mu.Lock()
	r.orphan = orphan
	r.mu.Unlock()
	for _, l := range r.lanes {
		r.setProblem(l, problems[l])
	}
}

func (r *runner) setProblem(l *lane, problem *Error) {
	if problem == nil && !l.troubled {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.troubled, l.problem = problem != nil, nil; problem != nil {
		l.problem = problem
	}
}
