package consumer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/consumer/internal/records"
	"github.com/ottla/ottla/consumer/internal/schedule"
	"github.com/ottla/ottla/internal/telemetry"
)

// streakSlice is how long one partition may keep the only slot while others wait.
const streakSlice = 50 * time.Millisecond

var errGoexit = errors.New("handler ended its goroutine without returning")

// job is the use of one slot: a handler call, a streak of them, or the sending of a dead letter.
// Its goroutine owns err, span and cursor until it sends the job to runner.finished.
type job struct {
	schedule.Job[item]
	lane    *lane
	since   time.Time
	stuck   bool // and logged as such
	sending bool // a dead letter
	err     error
	span    telemetry.Span // of the last call for a single message

	// Of a streak only.
	cursor records.Cursor
	halt   atomic.Bool
}

// offset returns that of the record, or the first of the records, that the job is at.
func (j *job) offset() int64 {
	if len(j.Tasks) == 0 {
		return j.lane.oldest.offset.Load()
	}
	return j.Tasks[0].Item.Offset
}

// dispatch fills the free slots, giving the lanes turns.
func (r *runner) dispatch() {
	for len(r.jobs) < r.cfg.Concurrency && len(r.runnable) > 0 {
		l := r.runnable[0]
		r.runnable[0], r.runnable = nil, r.runnable[1:]
		if l.queued = false; l.over || l.frozen || l.streak != nil {
			continue
		}
		r.heedVersion(l, l.Version())
		if r.startJob(l) {
			r.touch(l)
		} else {
			r.want(l)
		}
	}
}

func (r *runner) startJob(l *lane) bool {
	if r.one != nil && r.cfg.Concurrency == 1 && l.tasks.Len() == 0 && l.chunk != nil {
		r.startStreak(l)
		return true
	}
	first, ready := l.tasks.Next(r.limits.Size)
	for more := true; more && !ready && !r.full(l); {
		if l.chunk != nil {
			r.admit(l)
		} else {
			more = r.many != nil && r.refill(l)
		}
		first, ready = l.tasks.Next(r.limits.Size)
	}
	if first == nil || !ready && r.linger(l, &first.Item) {
		return false
	}
	j := &job{Job: l.tasks.Start(r.limits.Size), lane: l}
	l.started = max(l.started, j.Tasks[len(j.Tasks)-1].Item.Offset)
	if r.one != nil {
		m, handle := &j.Tasks[0].Item.Message, r.handlerFor(j)
		r.launch(j, func() error { return handle(l.ctx, *m) })
		return true
	}
	messages := make([]Message, len(j.Tasks))
	for i, task := range j.Tasks {
		messages[i] = task.Item.Message
	}
	handle := r.batchHandlerFor(j)
	r.launch(j, func() error { return handle(l.ctx, messages) })
	return true
}

// refill gives a lane its next chunk if that has been fetched, so that a batch
// does not leave short while there is a backlog.
func (r *runner) refill(l *lane) bool {
	r.want(l)
	r.intake()
	return l.chunk != nil
}

// linger reports whether a batch that is not full should wait for more records.
func (r *runner) linger(l *lane, first *item) bool {
	due := first.chunk.takenAt.Add(r.limits.Wait)
	// Without room for more records it could only wait in vain.
	if l.draining || l.deadEnd || l.chunk != nil || !l.wanting && l.bytes >= r.cfg.Fetch.decodedBytes()-r.bytes || !due.After(r.now) {
		return false
	}
	if !l.lingering {
		l.lingering = true
		r.alarms.set(due, l, func() {
			l.lingering = false
			r.touch(l)
		})
	}
	return true
}

// startStreak is the fast path. For each record it costs a few atomic loads and one store.
func (r *runner) startStreak(l *lane) {
	r.publish(l)
	j := &job{lane: l, cursor: l.cursor}
	l.streak = j
	version, handle := l.chunk.version, r.handlerFor(j)
	r.launch(j, func() error {
		defer time.AfterFunc(streakSlice, func() { j.halt.Store(true) }).Stop()
		decoder := newDecoder(l.TopicPartition)
		for j.cursor.Len() > 0 && !j.halt.Load() && l.Version() == version && r.asked.Err() == nil {
			decoder.read(&j.cursor)
			if err := handle(l.ctx, decoder.message); err != nil {
				return err
			}
			if l.ctx.Err() == nil {
				l.oldest.offset.Store(j.cursor.Offset() + 1)
			}
			j.cursor.Advance()
		}
		return nil
	})
}

func (r *runner) launch(j *job, work func() error) {
	j.since, j.stuck, j.err = r.now, false, errGoexit
	r.jobs[j] = struct{}{}
	go func() {
		defer func() {
			if value := recover(); value != nil {
				j.err = &PanicError{Value: value, Stack: debug.Stack()}
			}
			r.finished <- j
		}()
		j.err = work()
	}()
}

// settle takes the outcome of a job.
func (r *runner) settle(j *job) {
	delete(r.jobs, j)
	l := j.lane
	if r.life.Err() != nil {
		r.giveIn() // while the lane still counts the job as running
	}
	if l.over || l.frozen {
		return
	}
	if l.streak == j {
		r.endStreak(j)
	}
	switch {
	case len(j.Tasks) == 0:
	case j.err == nil:
		r.finish(j)
	case r.causedByStop(j.err):
		r.stop(nil)
		l.tasks.Abandon(j.Job)
	case j.sending:
		r.haltOn(j, j.err)
	default:
		r.judge(j)
	}
	if l.draining {
		r.trim(l)
	}
	r.heedVersion(l, l.Version())
	if j.stuck || l.troubled && l.tasks.Len() == 0 {
		r.patrol()
	}
	r.touch(l)
}

// causedByStop reports whether a handler failed for having used a context that
// the stop ended, such as Run's own. That says nothing of the record.
func (r *runner) causedByStop(err error) bool {
	return r.stopAsked() && (errors.Is(err, context.Canceled) || errors.Is(err, r.asked.Err()) || errors.Is(err, context.Cause(r.asked)))
}

// endStreak moves the lane to where the streak got. A record that failed becomes the job's task.
func (r *runner) endStreak(j *job) {
	l := j.lane
	l.streak, l.cursor = nil, j.cursor
	r.briskAt = time.Time{}
	if l.cursor.Len() == 0 && r.now.Sub(l.chunk.takenAt) < briskTime {
		r.briskAt = r.now
	}
	switch {
	case j.err != nil:
		l.started = max(l.started, l.cursor.Offset())
		r.admit(l)
		j.Job = l.tasks.Start(1)
	case l.cursor.Len() == 0:
		r.dropCursor(l)
	}
	j.cursor = records.Cursor{}
}

func (r *runner) finish(j *job) {
	j.lane.tasks.Finish(j.Job)
	r.tasks -= len(j.Tasks)
	for _, task := range j.Tasks {
		r.release(j.lane, task.Item.chunk)
	}
}

// judge applies the failure policy. A batch's history is kept with its first record.
func (r *runner) judge(j *job) {
	l, first, kind := j.lane, &j.Tasks[0].Item, kindOf(j.err)
	if first.retries == nil {
		first.retries = &retries{since: r.now}
	}
	history := first.retries
	history.failures++
	if history.last = j.err; kind != outage {
		history.attempts++
	}
	for _, task := range j.Tasks {
		task.Item.failed = true
	}
	verdict := r.cfg.Failure.judge(kind, history.attempts, len(j.Tasks))
	r.report.Failed(r.subject(l.Topic), verdict.String())
	switch verdict {
	case retry:
		l.tasks.Hold(j.Job)
		r.alarms.set(r.now.Add(r.cfg.Failure.backoff(history.failures)), l, func() {
			l.tasks.Wake(j.Job)
			r.touch(l)
		})
		// In an outage every record fails, and one a second says as much as thousands.
		if r.now.Sub(l.warnedAt) >= time.Second {
			l.warnedAt = r.now
			r.client.Faults().Warn("consumer will retry a record", r.subject(l.Topic),
				"partition", l.TopicPartition.Partition, "offset", first.Offset, "error", j.err)
			r.setProblem(l, &Error{l.TopicPartition, first.Offset, j.err})
		}
	case split:
		first.retries = nil
		l.tasks.Split(j.Job)
	case skip:
		r.warn("consumer skips a record", j, "attempts", history.attempts, "error", j.err)
		r.finish(j)
	case deadLetter:
		r.sendDeadLetter(j, history.attempts)
	case halt:
		r.haltOn(j, j.err)
	}
}

func (r *runner) sendDeadLetter(j *job, attempts int) {
	cause, topic := j.err, r.cfg.Failure.DeadLetterTopic
	r.warn("consumer sends a record to its dead-letter topic", j, "to", topic, "attempts", attempts, "error", cause)
	record := r.cfg.deadLetterFor(&j.Tasks[0].Item.Message, attempts, cause)
	j.sending = true
	r.launch(j, func() error {
		if _, err := r.deadLetters.Send(j.span.Parent(j.lane.ctx), record); err != nil {
			return fmt.Errorf("send to the dead-letter topic %q: %w; the record had failed with: %s", topic, err, cause.Error())
		}
		return nil
	})
}

// haltOn stops Run at a job. Older records still finish, so that the commit is exactly up to it.
func (r *runner) haltOn(j *job, err error) {
	l := j.lane
	failure := &Error{l.TopicPartition, j.offset(), err}
	switch i := slices.IndexFunc(r.failures, func(e *Error) bool { return e.TopicPartition == l.TopicPartition }); {
	case i < 0:
		r.failures = append(r.failures, failure)
	case failure.Offset < r.failures[i].Offset:
		r.failures[i] = failure
	}
	l.failed = true
	l.tasks.Abandon(j.Job)
	r.stop(nil)
}

func (r *runner) warn(message string, j *job, details ...any) {
	l := j.lane
	r.logger().Warn(message, append([]any{"topic", l.Topic, "partition", l.TopicPartition.Partition, "offset", j.offset()}, details...)...)
}
