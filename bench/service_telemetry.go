package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/plugin/kotel"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// providers are OpenTelemetry's SDK as a service sets it up, with an exporter that only counts.
type providers struct {
	traces   *sdktrace.TracerProvider
	metrics  *sdkmetric.MeterProvider
	exported atomic.Int64
}

func newProviders() *providers {
	p := &providers{metrics: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))}
	p.traces = sdktrace.NewTracerProvider(sdktrace.WithBatcher(p), sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01))))
	return p
}

func (p *providers) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	p.exported.Add(int64(len(spans)))
	return nil
}

func (p *providers) Shutdown(context.Context) error { return nil }

func (p *providers) franzTracer(group string) *kotel.Tracer {
	return kotel.NewTracer(kotel.TracerProvider(p.traces), kotel.TracerPropagator(propagation.TraceContext{}), kotel.ConsumerGroup(group))
}

// raceTelemetry has metrics on and samples one trace in a hundred. Each record gets a span when it is sent, and one around its handler.
func raceTelemetry(ctx context.Context, e *env, h *heat) error {
	h.count, h.telemetry = e.size(200_000, 3000), newProviders()
	for i := range h.field {
		h.field[i].consume = h.field[i].listen
	}
	err := h.repeat(ctx, e, (*heat).stream)
	err = errors.Join(err, h.telemetry.traces.Shutdown(ctx), h.telemetry.metrics.Shutdown(ctx))
	if err == nil && len(h.field) > 0 && h.telemetry.exported.Load() == 0 {
		return errors.New("no span was exported")
	}
	return err
}
