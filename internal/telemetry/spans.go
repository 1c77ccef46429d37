package telemetry

import (
	"context"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ottla/ottla/protocol"
)

// MaxLinks is how many messages of a batch its span links to. OpenTelemetry's SDK keeps no more by default.
const MaxLinks = 128

// Subject is what an operation is about. Group and Topic may be empty.
type Subject struct {
	Group, Topic string
}

// Span is an operation under way. The zero value is one that nobody records.
type Span struct{ span trace.Span }

// Recording reports whether anything comes of ending the span.
func (s Span) Recording() bool { return s.span != nil && s.span.IsRecording() }

// At says where the span's record is, or the first of its records. What is negative is left out.
func (s Span) At(partition int32, offset int64) {
	if !s.Recording() {
		return
	}
	if partition >= 0 {
		s.span.SetAttributes(partitionKey.String(strconv.Itoa(int(partition))))
	}
	if offset >= 0 {
		s.span.SetAttributes(offsetKey.Int64(offset))
	}
}

// Attempt marks the span as a retry, from the second attempt on.
func (s Span) Attempt(number int) {
	if number > 1 && s.Recording() {
		s.span.SetAttributes(attemptKey.Int(number))
	}
}

// End ends the span with the operation's outcome.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil && s.span.IsRecording() {
		s.span.SetAttributes(errorTypeKey.String(errorType(err)))
		s.span.SetStatus(codes.Error, exportable(err.Error()))
	}
	s.span.End()
}

// Parent returns a context whose spans are children of this one, or have no parent if it is the zero Span.
func (s Span) Parent(ctx context.Context) context.Context {
	var parent trace.SpanContext
	if s.span != nil {
		parent = s.span.SpanContext()
	}
	return trace.ContextWithSpanContext(ctx, parent)
}

func (r *Reporter) start(ctx context.Context, op Operation, of Subject, options ...trace.SpanStartOption) (context.Context, Span) {
	name, attributes := op.name(), append(op.attributes(), systemKey.String("kafka"))
	if topic := exportable(of.Topic); topic != "" {
		name, attributes = name+" "+topic, append(attributes, topicKey.String(topic))
	}
	if of.Group != "" {
		attributes = append(attributes, groupKey.String(exportable(of.Group)))
	}
	if r.cfg.ClientID != "" {
		attributes = append(attributes, clientIDKey.String(r.cfg.ClientID))
	}
	kind := [...]trace.SpanKind{
		Send: trace.SpanKindProducer, Poll: trace.SpanKindClient, Process: trace.SpanKindConsumer, Commit: trace.SpanKindClient,
	}[op]
	ctx, span := r.tracer.Start(ctx, name, append(options, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))...)
	return ctx, Span{span}
}

// StartSend begins the span of one record, and writes its context into headers,
// which the caller gives up. A record that is passed on with no span in ctx stays in the trace that it came with.
func (r *Reporter) StartSend(ctx context.Context, topic string, headers []protocol.Header, tombstone bool) ([]protocol.Header, Span) {
	propagator, carrier := r.propagator(), &headerCarrier{headers}
	var options []trace.SpanStartOption
	if tombstone {
		options = append(options, trace.WithAttributes(tombstoneKey.Bool(true)))
	}
	if own := trace.SpanContextFromContext(ctx); !own.IsValid() {
		ctx = propagator.Extract(ctx, carrier)
	} else if origin := r.origin(headers); origin.IsValid() && origin.TraceID() != own.TraceID() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: origin}))
	}
	ctx, span := r.start(ctx, Send, Subject{Topic: topic}, options...)
	if span.span.SpanContext().IsValid() {
		carrier.remove("tracestate") // it belongs to the traceparent that is being replaced
		propagator.Inject(ctx, carrier)
	}
	return carrier.headers, span
}

// StartProcess begins the span of a handler's call for one message, in the
// trace of whoever sent it. If it came with none, the span is a child of ctx's.
func (r *Reporter) StartProcess(ctx context.Context, of Subject, headers []protocol.Header) (context.Context, Span) {
	if !r.Tracing() {
		return ctx, Span{}
	}
	ambient := trace.SpanContextFromContext(ctx)
	ctx = r.propagator().Extract(ctx, &headerCarrier{headers})
	var links []trace.Link
	if origin := trace.SpanContextFromContext(ctx); !origin.Equal(ambient) {
		links = append(links, trace.Link{SpanContext: origin})
		if ambient.IsValid() {
			links = append(links, trace.Link{SpanContext: ambient})
		}
	}
	return r.start(ctx, Process, of, trace.WithLinks(links...))
}

// StartBatch begins, at a time that may have passed, a span for count messages.
// It links to the senders of those whose headers are given.
func (r *Reporter) StartBatch(ctx context.Context, op Operation, of Subject, at time.Time, count int, headers [][]protocol.Header) (context.Context, Span) {
	var links []trace.Link
	for _, each := range headers {
		if origin := r.origin(each); origin.IsValid() {
			links = append(links, trace.Link{SpanContext: origin})
		}
	}
	return r.start(ctx, op, of, trace.WithTimestamp(at), trace.WithLinks(links...), trace.WithAttributes(batchCountKey.Int(count)))
}

// StartCommit begins the span of a commit.
func (r *Reporter) StartCommit(ctx context.Context, of Subject) (context.Context, Span) {
	if !r.Tracing() {
		return ctx, Span{}
	}
	return r.start(ctx, Commit, of)
}

// origin returns the span that a record's headers name.
func (r *Reporter) origin(headers []protocol.Header) trace.SpanContext {
	if len(headers) == 0 {
		return trace.SpanContext{}
	}
	return trace.SpanContextFromContext(r.propagator().Extract(context.Background(), &headerCarrier{headers}))
}

// propagator falls back on W3C's format, since the global one carries nothing until it is set.
func (r *Reporter) propagator() propagation.TextMapPropagator {
	if r.cfg.Propagator != nil {
		return r.cfg.Propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return propagation.TraceContext{}
}

// headerCarrier lets a propagator read and write a record's headers.
type headerCarrier struct{ headers []protocol.Header }

// Get returns the last value, as Java's client does.
func (c *headerCarrier) Get(key string) string {
	for _, h := range slices.Backward(c.headers) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

func (c *headerCarrier) Set(key, value string) {
	c.remove(key)
	c.headers = append(c.headers, protocol.Header{Key: key, Value: []byte(value)})
}

func (c *headerCarrier) Keys() []string {
	keys := make([]string, len(c.headers))
	for i, h := range c.headers {
		keys[i] = h.Key
	}
	return keys
}

func (c *headerCarrier) remove(key string) {
	c.headers = slices.DeleteFunc(c.headers, func(h protocol.Header) bool { return h.Key == key })
}
