package telemetry

import (
	"context"
	"slices"
	"strconv"
	"strings"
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

// maxSpanTemplates bounds the templates that a client keeps. Spans about further subjects only cost more.
const maxSpanTemplates = 1000

// spanTemplate is what all spans of one operation on one subject begin with.
type spanTemplate struct {
	name    string
	options []trace.SpanStartOption
}

type templateKey struct {
	Subject
	operation Operation
}

// templateFor keeps no pointer to the caller's strings, so that a record need not move to the heap.
func (r *Reporter) templateFor(op Operation, of Subject) *spanTemplate {
	r.mu.RLock()
	template := r.templates[templateKey{of, op}]
	r.mu.RUnlock()
	if template != nil {
		return template
	}
	own := Subject{strings.Clone(of.Group), strings.Clone(of.Topic)}
	template = r.newTemplate(op, own)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.templates) < maxSpanTemplates {
		r.templates[templateKey{own, op}] = template
	}
	return template
}

func (r *Reporter) newTemplate(op Operation, of Subject) *spanTemplate {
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
	return &spanTemplate{name, []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}}
}

func (r *Reporter) start(ctx context.Context, op Operation, of Subject, more ...trace.SpanStartOption) (context.Context, Span) {
	template := r.templateFor(op, of)
	options := template.options
	if len(more) > 0 {
		options = slices.Concat(options, more)
	}
	ctx, span := r.tracer.Start(ctx, template.name, options...)
	return ctx, Span{span}
}

// StartSend begins the span of one record, and writes its context into the carrier.
// A record that is passed on with no span in ctx stays in the trace that it came with.
func (r *Reporter) StartSend(ctx context.Context, topic string, carrier *Carrier, tombstone bool) Span {
	propagator := r.propagator()
	var options []trace.SpanStartOption
	if tombstone {
		options = append(options, trace.WithAttributes(tombstoneKey.Bool(true)))
	}
	if own := trace.SpanContextFromContext(ctx); !own.IsValid() {
		ctx = propagator.Extract(ctx, carrier)
	} else if origin := r.origin(carrier.Headers); origin.IsValid() && origin.TraceID() != own.TraceID() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: origin}))
	}
	ctx, span := r.start(ctx, Send, Subject{Topic: topic}, options...)
	if span.span.SpanContext().IsValid() {
		carrier.remove("tracestate") // It belongs to the traceparent that is being replaced.
		propagator.Inject(ctx, carrier)
	}
	return span
}

// StartProcess begins the span of a handler's call for one message, in the
// trace of whoever sent it. If it came with none, the span is a child of ctx's.
func (r *Reporter) StartProcess(ctx context.Context, of Subject, headers []protocol.Header) (context.Context, Span) {
	if !r.Tracing() {
		return ctx, Span{}
	}
	extracted := r.extract(ctx, headers)
	within, span := r.start(extracted, Process, of)
	if !span.Recording() {
		return within, span
	}
	if origin, ambient := trace.SpanContextFromContext(extracted), trace.SpanContextFromContext(ctx); !origin.Equal(ambient) {
		span.span.AddLink(trace.Link{SpanContext: origin})
		if ambient.IsValid() {
			span.span.AddLink(trace.Link{SpanContext: ambient})
		}
	}
	return within, span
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
	return trace.SpanContextFromContext(r.extract(context.Background(), headers))
}

func (r *Reporter) extract(ctx context.Context, headers []protocol.Header) context.Context {
	if len(headers) == 0 {
		return ctx
	}
	return r.propagator().Extract(ctx, &Carrier{Headers: headers})
}

// propagator falls back on W3C's format, since the global one carries nothing until it is set.
func (r *Reporter) propagator() propagation.TextMapPropagator {
	if r.cfg.Propagator != nil {
		return r.cfg.Propagator
	}
	global := otel.GetTextMapPropagator()
	if r.globalPropagatorSet.Load() { // Asking a propagator for its fields can cost more than a span.
		return global
	}
	if global == r.unsetPropagator || len(global.Fields()) == 0 {
		return propagation.TraceContext{}
	}
	r.globalPropagatorSet.Store(true)
	return global
}
