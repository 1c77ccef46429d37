package consumer

import (
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/internal/core"
)

// patrol looks for work that is stuck, and brings what Status says of it up to date.
func (r *runner) patrol() {
	problems := map[*lane]*Error{}
	for _, l := range r.lanes {
		r.touch(l) // its share of the budget may have grown without any event of its own
		if problem := r.retryProblem(l); problem != nil {
			problems[l] = problem
		}
	}
	general := r.commitProblem()
	for j := range r.jobs {
		switch problem, old := r.jobProblem(j), problems[j.lane]; {
		case problem == nil:
		case j.lane.over:
			general = problem // it has outlived its partition, and still takes a slot from the others
		case old == nil || !errors.Is(old, ErrStuck) || problem.Offset < old.Offset:
			problems[j.lane] = problem
		}
	}
	r.mu.Lock()
	r.runProblem = general
	r.mu.Unlock()
	for _, l := range r.lanes {
		r.setProblem(l, problems[l])
	}
}

// overdue returns the age of something, and whether that makes it stuck.
func (r *runner) overdue(since time.Time) (time.Duration, bool) {
	age := r.now.Sub(since)
	return age.Round(time.Millisecond), age >= r.cfg.StuckAfter
}

// retryProblem reports the lane's oldest record, if that has failed.
func (r *runner) retryProblem(l *lane) *Error {
	oldest := l.tasks.Oldest()
	if oldest == nil || oldest.Item.retries == nil {
		return nil
	}
	history := oldest.Item.retries
	err := history.last
	if age, stuck := r.overdue(history.since); stuck {
		err = fmt.Errorf("%w: failing for %v: %w", ErrStuck, age, err)
	}
	return &Error{l.TopicPartition, oldest.Item.Offset, err}
}

// jobProblem reports a job that has run too long. A streak that has outlasted
// its slice has spent all but that slice on one record.
func (r *runner) jobProblem(j *job) *Error {
	age, stuck := r.overdue(j.since)
	if !stuck || len(j.Tasks) == 0 && age <= streakSlice {
		return nil
	}
	if !j.stuck {
		j.stuck = true
		r.warn("consumer's handler is stuck", j, "for", age)
	}
	return &Error{j.lane.TopicPartition, j.offset(), fmt.Errorf("%w: the handler has been running for %v", ErrStuck, age)}
}

func (r *runner) commitProblem() error {
	if age, stuck := r.overdue(r.owedSince); stuck && !r.owedSince.IsZero() {
		return core.WithCause(fmt.Errorf("consumer: %w: no commit has succeeded for %v", ErrStuck, age), r.commitErr)
	}
	return nil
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
