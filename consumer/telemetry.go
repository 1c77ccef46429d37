package consumer

import (
	"context"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/telemetry"
)

// observer makes the spans and timings of handlers, polls and commits.
type observer struct{ *setup }

func (c *observer) traceOne(ctx context.Context, m Message, attempt int, handle Handler) (span telemetry.Span, err error) {
	ctx, span = c.report.StartProcess(ctx, c.subject(m.Topic), m.Headers)
	span.At(m.Partition, m.Offset)
	span.Attempt(attempt)
	return span, c.process(ctx, span, m.Topic, func() error { return handle(ctx, m) })
}

// process times a handler's call and ends its span, also if it panics.
func (c *observer) process(ctx context.Context, span telemetry.Span, topic string, call func() error) error {
	started, err := time.Now(), telemetry.ErrPanic
	defer func() {
		c.report.Took(ctx, telemetry.Process, c.subject(topic), time.Since(started), err)
		span.End(err)
	}()
	err = call()
	return err
}

// observed counts a job's first message, and returns a handler that traces and times each call.
func (c *observer) observed(job *handlers.Job, handle Handler) Handler {
	c.consumed(job, job.Fresh)
	return func(ctx context.Context, m Message) (err error) {
		job.Span, err = c.traceOne(ctx, m, attemptOf(job), handle)
		return err
	}
}

func (c *observer) consumed(job *handlers.Job, messages int) {
	c.report.Consumed(telemetry.Process, c.subject(job.Partition.Source.Name().Topic), messages)
}

// observeBatch calls a batch's handler, and reports that.
func (c *observer) observeBatch(ctx context.Context, job *handlers.Job, messages []Message, handle BatchHandler) error {
	first := messages[0]
	c.consumed(job, job.Fresh)
	for _, other := range job.More {
		c.consumed(other, other.Fresh)
	}
	if c.report.Tracing() {
		headers := make([][]ottla.Header, min(len(messages), telemetry.MaxLinks))
		for i := range headers {
			headers[i] = messages[i].Headers
		}
		ctx, job.Span = c.report.StartBatch(ctx, telemetry.Process, c.subject(first.Topic), time.Now(), len(messages), headers)
		job.Span.At(first.Partition, -1)
		job.Span.Attempt(attemptOf(job))
	}
	return c.process(ctx, job.Span, first.Topic, func() error { return handle(ctx, messages) })
}

func attemptOf(job *handlers.Job) int { return job.Earlier + job.Failure.Tries + 1 }

// reportPoll tells of a Poll that has messages. One that ends empty is no operation on any.
func (c *observer) reportPoll(ctx context.Context, batch *Batch, started time.Time) {
	topic := batch.parts[0].tenure.Topic
	for _, p := range batch.parts {
		if p.tenure.Topic != topic {
			topic = ""
		}
	}
	if c.report.Tracing() {
		var headers [][]ottla.Header
		for _, p := range batch.parts {
			decoder := newDecoder(p.tenure.TopicPartition)
			cursor := p.first
			for range min(p.count, telemetry.MaxLinks-len(headers)) {
				headers = append(headers, decoder.at(&cursor).Headers)
				cursor.Advance()
			}
		}
		var span telemetry.Span
		ctx, span = c.report.StartBatch(ctx, telemetry.Poll, c.subject(topic), started, batch.Len(), headers)
		span.End(nil)
	}
	c.report.Took(ctx, telemetry.Poll, c.subject(topic), time.Since(started), nil)
}

// startCommitReport begins the span and the timing of a commit.
func (c *observer) startCommitReport(ctx context.Context, commits map[*tenure]commit) (_ context.Context, end func(error)) {
	of, first := c.subject(""), true
	for t := range commits {
		if first {
			of.Topic, first = t.Topic, false
		} else if t.Topic != of.Topic {
			of.Topic = ""
		}
	}
	started := time.Now()
	ctx, span := c.report.StartCommit(ctx, of)
	return ctx, func(err error) {
		c.report.Took(ctx, telemetry.Commit, of, time.Since(started), err)
		span.End(err)
	}
}
