package consumer

import (
	"context"
	"log/slog"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/metadata"
)

// Trace calls handle for a message from Poll as Run would: inside a span that
// continues the trace of the message's sender, and timed for the metrics.
func (c *Consumer) Trace(ctx context.Context, m Message, handle Handler) error {
	if !c.report.Observing() {
		return handle(ctx, m)
	}
	_, err := c.traceOne(ctx, m, 1, handle)
	return err
}

func (c *Consumer) subject(topic string) telemetry.Subject {
	return telemetry.Subject{Group: c.cfg.Group, Topic: topic}
}

// logger names the group, so that the lines of two consumers of one topic can be told apart.
func (c *Consumer) logger() *slog.Logger {
	if c.cfg.Group == "" {
		return c.client.Logger()
	}
	return c.client.Logger().With("group", c.cfg.Group)
}

func (c *Consumer) traceOne(ctx context.Context, m Message, attempt int, handle Handler) (span telemetry.Span, err error) {
	ctx, span = c.report.StartProcess(ctx, c.subject(m.Topic), m.Headers)
	span.At(m.Partition, m.Offset)
	span.Attempt(attempt)
	return span, c.process(ctx, span, m.Topic, func() error { return handle(ctx, m) })
}

// process times a handler's call and ends its span, also if it panics.
func (c *Consumer) process(ctx context.Context, span telemetry.Span, topic string, call func() error) error {
	started, err := time.Now(), telemetry.ErrPanic
	defer func() {
		c.report.Took(ctx, telemetry.Process, c.subject(topic), time.Since(started), err)
		span.End(err)
	}()
	err = call()
	return err
}

// handlerFor returns Run's handler, wrapped for a job only if anything is listening.
func (r *runner) handlerFor(j *job) Handler {
	if !r.report.Observing() {
		return r.one
	}
	fresh, attempt := j.attempt()
	return func(ctx context.Context, m Message) (err error) {
		r.report.Consumed(telemetry.Process, r.subject(m.Topic), fresh)
		j.span, err = r.traceOne(ctx, m, attempt, r.one)
		return err
	}
}

// batchHandlerFor is handlerFor for RunBatch.
func (r *runner) batchHandlerFor(j *job) BatchHandler {
	if !r.report.Observing() {
		return r.many
	}
	fresh, attempt := j.attempt()
	return func(ctx context.Context, messages []Message) error {
		first, span := messages[0], telemetry.Span{}
		r.report.Consumed(telemetry.Process, r.subject(first.Topic), fresh)
		if r.report.Tracing() {
			headers := make([][]ottla.Header, min(len(messages), telemetry.MaxLinks))
			for i := range headers {
				headers[i] = messages[i].Headers
			}
			ctx, span = r.report.StartBatch(ctx, telemetry.Process, r.subject(first.Topic), time.Now(), len(messages), headers)
			span.At(first.Partition, -1)
			span.Attempt(attempt)
		}
		return r.process(ctx, span, first.Topic, func() error { return r.many(ctx, messages) })
	}
}

// attempt returns how many messages of a handler's call have not been given to one before, and which try this is.
func (j *job) attempt() (fresh, number int) {
	if len(j.Tasks) == 0 {
		return 1, 1
	}
	for _, task := range j.Tasks {
		if !task.Item.failed {
			fresh++
		}
	}
	if history := j.Tasks[0].Item.retries; history != nil {
		number = history.failures
	}
	return fresh, number + 1
}

// reportPoll tells of a Poll that has messages. One that ends empty is no operation on any.
func (c *Consumer) reportPoll(ctx context.Context, batch *Batch, started time.Time) {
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
			for cursor := p.first; cursor.Len() > 0 && len(headers) < telemetry.MaxLinks; cursor.Advance() {
				headers = append(headers, decoder.at(&cursor).Headers)
			}
		}
		var span telemetry.Span
		ctx, span = c.report.StartBatch(ctx, telemetry.Poll, c.subject(topic), started, batch.Len(), headers)
		span.End(nil)
	}
	c.report.Took(ctx, telemetry.Poll, c.subject(topic), time.Since(started), nil)
}

// commit stores offsets, and returns the error of each partition that failed.
func (c *Consumer) commit(ctx context.Context, offsets map[*tenure]ottla.Offset) map[metadata.TopicPartition]error {
	if len(offsets) == 0 || !c.keepsOffsets() {
		return c.storeOffsets(ctx, offsets)
	}
	ctx, end := c.startCommitReport(ctx, offsets)
	failed := c.storeOffsets(ctx, offsets)
	end(c.commitError(failed))
	return failed
}

// startCommitReport begins the span and the timing of a commit.
func (c *Consumer) startCommitReport(ctx context.Context, offsets map[*tenure]ottla.Offset) (_ context.Context, end func(error)) {
	of, first := c.subject(""), true
	for t := range offsets {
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

func (c *Consumer) lags() (lags []telemetry.Lag) {
	for _, t := range c.held() {
		if status, _ := c.partitionStatus(t); status.Lag >= 0 {
			lags = append(lags, telemetry.Lag{Topic: t.Topic, Partition: status.Partition, Offsets: status.Lag})
		}
	}
	return lags
}
