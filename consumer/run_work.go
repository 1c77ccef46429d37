package consumer

// This is what the engine's workers do.

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/producer"
)

// Work implements handlers.Worker.
func (r *runner) Work(job *handlers.Job) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		if err != nil && job.Err() == nil && r.causedByStop(err) {
			err = handlers.Mark(err, handlers.Interrupted)
		}
	}()
	t, verdict := tenureOf(job.Partition), job.Failure.Verdict
	switch {
	case verdict == handlers.Skip:
		return nil
	case verdict != handlers.Retry:
		return r.sendAside(job)
	case t.retries:
		return r.callRetried(job)
	case r.many != nil:
		return r.callBatch(job, decodeBatch(job))
	}
	return r.callEach(job)
}

// handlerFor returns the handler of single messages, with what the settings put around it.
func (r *runner) handlerFor(job *handlers.Job) Handler {
	handle := r.one
	if r.inTx != nil {
		tx := job.Transaction.Value.(*producer.Tx)
		handle = func(ctx context.Context, m Message) error { return r.inTx(ctx, tx, m) }
	}
	if r.cfg.HandlerTimeout > 0 {
		handle = limited(handle, r.cfg.HandlerTimeout)
	}
	if r.report.Observing() {
		handle = r.observer.observed(job, handle)
	}
	return handle
}

func limited[T any](handle func(context.Context, T) error, timeout time.Duration) func(context.Context, T) error {
	return func(ctx context.Context, messages T) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return handle(ctx, messages)
	}
}

// causedByStop reports whether a handler failed for having used a context that
// the stop ended, such as Run's own. That says nothing of the record.
func (r *runner) causedByStop(err error) bool {
	return r.stopAsked() && (errors.Is(err, context.Canceled) || errors.Is(err, r.asked.Err()) || errors.Is(err, context.Cause(r.asked)))
}

// callEach is the path of every record. Beside decoding, it costs a few atomic loads and one compare-and-swap.
func (r *runner) callEach(job *handlers.Job) error {
	t, handle := tenureOf(job.Partition), r.handlerFor(job)
	decoder := newDecoder(t.TopicPartition)
	further := 0 // calls after the first, which the metrics count together
	defer func() {
		if further > 0 {
			r.observer.consumed(job, further)
		}
	}()
	for ; ; further++ {
		decoder.read(&job.Cursors[0])
		if err := handle(job.Call(decoder.message.Offset), decoder.message); err != nil {
			return err
		}
		if !job.Advance(t.Version() == job.Version && !t.Lost() && r.asked.Err() == nil) {
			return nil
		}
	}
}

// callRetried calls the handler for a record of a retry topic, as it was first read.
func (r *runner) callRetried(job *handlers.Job) error {
	record := &job.Cursors[0]
	m := tenureOf(job.Partition).historyOf(record)
	job.Earlier = m.Attempts
	switch {
	case m.Group != r.cfg.Group:
		return nil
	case r.many != nil:
		return r.callBatch(job, []Message{m.Message})
	}
	return r.handlerFor(job)(job.Call(record.Offset()), m.Message)
}

// decodeBatch returns the messages of a job, and of those that share its call.
func decodeBatch(job *handlers.Job) []Message {
	count := job.Count
	for _, other := range job.More {
		count += other.Count
	}
	messages := make([]Message, count)
	rest := decodeInto(messages, job)
	for _, other := range job.More {
		rest = decodeInto(rest, other)
	}
	return messages
}

func decodeInto(messages []Message, job *handlers.Job) (rest []Message) {
	decoder := newDecoder(tenureOf(job.Partition).TopicPartition)
	cursors := job.Cursors
	for i := range messages[:job.Count] {
		for cursors[0].Len() == 0 {
			cursors = cursors[1:]
		}
		decoder.read(&cursors[0])
		messages[i] = decoder.message
		cursors[0].Advance()
	}
	return messages[job.Count:]
}

func (r *runner) callBatch(job *handlers.Job, messages []Message) error {
	ctx, handle := job.Call(job.Offset()), r.many
	if len(job.More) > 0 {
		shared, cancel := context.WithCancel(ctx)
		defer cancel()
		for _, other := range job.More {
			defer context.AfterFunc(other, cancel)()
		}
		ctx = shared
	}
	if r.cfg.HandlerTimeout > 0 {
		handle = limited(handle, r.cfg.HandlerTimeout)
	}
	if r.report.Observing() {
		return r.observer.observeBatch(ctx, job, messages, handle)
	}
	return handle(ctx, messages)
}

// Failed implements handlers.Worker.
func (r *runner) Failed(job *handlers.Job, f handlers.Failure) {
	t := tenureOf(job.Partition)
	r.report.Failed(r.subject(t.Topic), f.Verdict.String())
	switch {
	case f.Verdict == handlers.Retry && t.retryWarnings.Allow(): // in an outage every record fails, and one says as much as thousands
		r.client.Faults().Warn("consumer will retry a record", r.subject(t.Topic), "partition", t.TopicPartition.Partition, "offset", f.Offset, "error", f.Err)
	case f.Verdict == handlers.Skip:
		r.warn("consumer skips a record", job, f.Offset, "attempts", f.Attempts, "error", f.Err)
	}
}

func (r *runner) warn(message string, job *handlers.Job, offset int64, details ...any) {
	tp := tenureOf(job.Partition).TopicPartition
	r.logger().Warn(message, append([]any{"topic", tp.Topic, "partition", tp.Partition, "offset", offset}, details...)...)
}
