package producer

import (
	"context"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/telemetry"
)

// bufferTraced is buffer with a span, which lasts until the record's answer.
func (p *Producer) bufferTraced(ctx context.Context, record *ottla.Record, c *call) error {
	// The tracer gets copies, or every caller's record would move to the heap: see send.go.
	carrier := telemetry.CopyHeaders(record.Headers)
	defer carrier.Release()
	span := p.report.StartSend(ctx, record.Topic, carrier, record.Value == nil)
	traced := *record
	traced.Headers = carrier.Headers
	l := &c.listener
	switch {
	case l.waiter != nil:
		l.waiter.span = span
	case span.Recording():
		l.endSpanInCallback(span)
	default:
		defer span.End(nil)
	}
	err := p.buffer(ctx, &traced, c)
	if err != nil && l.origin != fromCaller {
		span.End(err)
	}
	return err
}

// endSpanInCallback keeps the end of a span, which may export it, outside the producer's lock.
func (l *listener) endSpanInCallback(span telemetry.Span) {
	callers := l.callback
	l.origin = fromBoth
	if callers == nil {
		l.origin = fromTracer
	}
	l.callback = func(receipt Receipt, err error) {
		endSend(span, receipt, err)
		if callers != nil {
			callers(receipt, err)
		}
	}
}

func endSend(span telemetry.Span, receipt Receipt, err error) {
	span.At(receipt.Partition, receipt.Offset)
	span.End(err)
}
