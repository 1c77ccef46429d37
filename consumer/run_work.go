package consumer

// This is what the engine's workers do.

import (
	"context"
	"errors"
	"runtime/debug"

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
	verdict := handlers.Retry
	if job.Failure != nil {
		verdict = job.Failure.Verdict
	}
	switch {
	case verdict == handlers.Skip:
		return nil
	case verdict == handlers.DeadLetter:
		return r.sendDeadLetter(job)
	case r.many != nil:
		return r.callBatch(job)
	case r.inTx != nil:
		tx := job.Transaction.Value.(*producer.Tx)
		return r.callEach(job, func(ctx context.Context, m Message) error { return r.inTx(ctx, tx, m) })
	}
	return r.callEach(job, r.one)
}

// causedByStop reports whether a handler failed for having used a context that
// the stop ended, such as Run's own. That says nothing of the record.
func (r *runner) causedByStop(err error) bool {
	return r.stopAsked() && (errors.Is(err, context.Canceled) || errors.Is(err, r.asked.Err()) || errors.Is(err, context.Cause(r.asked)))
}

// callEach is the path of every record. Beside decoding, it costs a few atomic loads and one compare-and-swap.
func (r *runner) callEach(job *handlers.Job, handle Handler) error {
	if r.report.Observing() {
		handle = r.observed(job, handle)
	}
	t := tenureOf(job.Partition)
	decoder := newDecoder(t.TopicPartition)
	for {
		decoder.read(&job.Cursors[0])
		if err := handle(job.Call(decoder.message.Offset), decoder.message); err != nil {
			return err
		}
		if !job.Advance(t.Version() == job.Version && !t.Lost() && r.asked.Err() == nil) {
			return nil
		}
	}
}

func (r *runner) callBatch(job *handlers.Job) error {
	messages := make([]Message, job.Count)
	decoder := newDecoder(tenureOf(job.Partition).TopicPartition)
	cursors := job.Cursors
	for i := range messages {
		for cursors[0].Len() == 0 {
			cursors = cursors[1:]
		}
		decoder.read(&cursors[0])
		messages[i] = decoder.message
		cursors[0].Advance()
	}
	ctx := job.Call(messages[0].Offset)
	if r.report.Observing() {
		return r.observeBatch(ctx, job, messages, r.many)
	}
	return r.many(ctx, messages)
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
	case f.Verdict == handlers.DeadLetter:
		r.warn("consumer sends a record to its dead-letter topic", job, f.Offset, "to", r.cfg.Failure.DeadLetterTopic, "attempts", f.Attempts, "error", f.Err)
	}
}

func (r *runner) warn(message string, job *handlers.Job, offset int64, details ...any) {
	tp := tenureOf(job.Partition).TopicPartition
	r.logger().Warn(message, append([]any{"topic", tp.Topic, "partition", tp.Partition, "offset", offset}, details...)...)
}
