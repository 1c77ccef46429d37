package producer

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/telemetry"
)

// spanOverhead is about what a span holds until it ends. It counts against the buffer.
const spanOverhead = 1 << 10

// accept takes a record, with its span if there is tracing.
func (p *Producer) accept(ctx context.Context, record *ottla.Record, to target, l listener, wait bool) (err error) {
	if p.report.Tracing() {
		err = p.bufferTraced(ctx, record, to, l, wait)
	} else {
		err = p.buffer(ctx, record, to, l, wait)
	}
	if err != nil {
		if l.hold != nil {
			l.hold.Release(nil)
		}
		if refused, ok := errors.AsType[*Error](err); ok {
			p.report.Sent(refused.Topic, 1, err)
		}
	}
	return err
}

func (p *Producer) bufferTraced(ctx context.Context, record *ottla.Record, to target, l listener, wait bool) error {
	// The tracer gets copies, or every caller's record would move to the heap: see accept.go.
	headers := make([]ottla.Header, len(record.Headers), len(record.Headers)+2)
	for i, h := range record.Headers {
		headers[i] = ottla.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
	traced := *record
	var span telemetry.Span
	traced.Headers, span = p.report.StartSend(ctx, strings.Clone(record.Topic), headers, record.Value == nil)
	switch {
	case l.waiter != nil:
		l.waiter.span = span
	case span.Recording():
		// Ending a span may export it, so that waits for the callbacks' goroutine, outside the lock.
		callback := l.callback
		l.traced, l.unheard = true, callback == nil
		l.callback = func(receipt Receipt, err error) {
			if endSend(span, receipt, err); callback != nil {
				callback(receipt, err)
			}
		}
	default:
		defer span.End(nil)
	}
	err := p.buffer(ctx, &traced, to, l, wait)
	if err != nil && l.traced {
		span.End(err)
	}
	return err
}

func endSend(span telemetry.Span, receipt Receipt, err error) {
	span.At(receipt.Partition, receipt.Offset)
	span.End(err)
}

// reportAnswer measures a batch that has its outcome.
func (p *Producer) reportAnswer(b *batch) {
	topic := b.part.topic.name
	p.report.Sent(topic, int(b.count), b.err)
	p.report.Took(context.Background(), telemetry.Send, telemetry.Subject{Topic: topic}, p.clock.now()-b.created, b.err)
}

func (p *Producer) bufferedBytes() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.memory.used
}
