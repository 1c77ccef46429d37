package share

// A broker drops a record that is released, or loses its lock, on its last delivery. While
// Run lasts, the engine keeps such a record (handlers.Policy.Keeps). This is for when it cannot.

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/consumer/internal/records"
)

// unfinished returns, for each record that the engine has not finished, a job that would write its dead letter.
func (a *acquisition) unfinished(work *handlers.Partition, cause error) []*handlers.Job {
	_, ranges := split([]records.Range{{From: a.offsets.From, To: a.releaseFrom}}, a.finished)
	var jobs []*handlers.Job
	cursor := a.records
	for _, left := range ranges {
		cursor.SkipTo(left.From)
		for ; cursor.Len() > 0 && cursor.Offset() < left.To; cursor.Advance() {
			failure := work.FailureAt(cursor.Offset())
			failure.Offset, failure.Verdict = cursor.Offset(), handlers.DeadLetter
			failure.Err = cmp.Or(failure.Err, cause)
			jobs = append(jobs, &handlers.Job{Partition: work, Cursors: []records.Cursor{cursor.Single()}, Failure: &failure})
		}
	}
	return jobs
}

// rescue writes the dead letters of records that the broker will drop once they are let go. Their lock is renewed meanwhile.
func (r *runner) rescue(a *acquisition, jobs []*handlers.Job) {
	if a.policy.Then != handlers.DeadLetter {
		r.dropped(a, jobs, nil)
		return
	}
	r.rescues++
	r.helpers.Go(func() {
		ctx, cancel := context.WithTimeout(r.rescuing, r.client.RequestTimeout())
		defer cancel()
		var err error
		for len(jobs) > 0 && err == nil {
			jobs[0].Context = ctx
			err = r.worker.Work(jobs[0])
			switch {
			case err == nil:
				r.client.Reporter().Failed(r.subject(a.partition.Topic), handlers.DeadLetter.String())
				jobs = jobs[1:]
			case handlers.KindOf(err) == handlers.TooLarge:
				jobs[0].Failure.Shrunk++
				err = nil
			}
		}
		r.endRescue(a, jobs, err)
		r.post(nil)
	})
}

// endRescue takes the loop's mutex itself, since a forced stop may have ended the loop.
func (r *runner) endRescue(a *acquisition, left []*handlers.Job, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rescues--
	a.unsent = true
	if err == nil {
		a.finished = []records.Range{{To: a.releaseFrom}}
	} else {
		r.dropped(a, left, err)
	}
}

// dropped releases records on their last delivery, and reports that. The cause is why their dead letters could not be written, if any were tried.
func (r *runner) dropped(a *acquisition, jobs []*handlers.Job, cause error) {
	a.releaseFrom = 0
	first := jobs[0].Failure
	err := fmt.Errorf("%w, so the group drops it unfinished (%d in all), though it stays in its topic: %w", ErrLastDelivery, len(jobs), cmp.Or(cause, first.Err))
	r.logger.Error("share group drops records that are unfinished on their last delivery", "topic", a.partition.Topic, "partition", a.partition.Partition,
		"from", first.Offset, "through", jobs[len(jobs)-1].Failure.Offset, "error", err)
	if r.stopped {
		r.worker.Note(&consumer.Error{TopicPartition: a.Name(), Offset: first.Offset, Err: err})
	}
}
