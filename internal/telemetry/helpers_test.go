package telemetry_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a client that reports to OpenTelemetry's real SDK.
type rig struct {
	*testing.T
	client  *ottla.Client
	tracer  trace.Tracer
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
}

func newRig(t *testing.T, cfg ottla.Config) *rig {
	r := &rig{T: t, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics))
	r.tracer, r.client = cfg.TracerProvider.Tracer("test"), must(ottla.Connect(t.Context(), cfg))
	t.Cleanup(func() { _ = r.client.Close() })
	return r
}

func simulate(t *testing.T, topics map[string]int, test func(*rig, *brokertest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: topics})
		test(newRig(t, cluster.ClientConfig()), cluster)
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) producer(cfg producer.Config) *producer.Producer {
	p := must(producer.New(r.client, cfg))
	r.Cleanup(func() { _ = p.Close(r.Context()) })
	return p
}

func (r *rig) consumer(cfg consumer.Config) *consumer.Consumer {
	c := must(consumer.New(r.client, cfg))
	r.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// ended returns the spans of a name, and fails unless there are so many.
func (r *rig) ended(name string, count int) []sdktrace.ReadOnlySpan {
	r.Helper()
	spans := slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
	if len(spans) != count {
		r.Fatalf("%d spans are called %q, want %d", len(spans), name, count)
	}
	return spans
}

func (r *rig) wantSpan(span sdktrace.ReadOnlySpan, kind trace.SpanKind, parent trace.SpanContext, attributes ...string) {
	r.Helper()
	if span.SpanKind() != kind {
		r.Errorf("%s is of kind %v, want %v", span.Name(), span.SpanKind(), kind)
	}
	if got := span.Parent(); got.TraceID() != parent.TraceID() || got.SpanID() != parent.SpanID() {
		r.Errorf("%s has the parent %v, want %v", span.Name(), got.SpanID(), parent.SpanID())
	}
	if set := attribute.NewSet(span.Attributes()...); !has(set, append(attributes, "messaging.system=kafka")) {
		r.Errorf("%s has %s, want %v", span.Name(), set.Encoded(attribute.DefaultEncoder()), attributes)
	}
}

// has reports whether a set has each key=value. An empty value stands for a key that is absent.
func has(set attribute.Set, pairs []string) bool {
	return !slices.ContainsFunc(pairs, func(pair string) bool {
		key, want, _ := strings.Cut(pair, "=")
		value, ok := set.Value(attribute.Key(key))
		return ok != (want != "") || ok && fmt.Sprint(value.AsInterface()) != want
	})
}

// reading sums the series of a metric that have some labels.
type reading struct {
	value  float64 // of a histogram, its sum
	count  uint64  // of a histogram's measurements
	series int
}

func (r *rig) read(name string, labels ...string) (sum reading) {
	r.Helper()
	var all metricdata.ResourceMetrics
	r.check(r.metrics.Collect(context.Background(), &all))
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == name {
				addUp[int64](&sum, m.Data, labels)
				addUp[float64](&sum, m.Data, labels)
			}
		}
	}
	return sum
}

func addUp[N int64 | float64](sum *reading, data metricdata.Aggregation, labels []string) {
	add := func(set attribute.Set, value N, count uint64) {
		if has(set, labels) {
			*sum = reading{sum.value + float64(value), sum.count + count, sum.series + 1}
		}
	}
	var points []metricdata.DataPoint[N]
	switch data := data.(type) {
	case metricdata.Sum[N]:
		points = data.DataPoints
	case metricdata.Gauge[N]:
		points = data.DataPoints
	case metricdata.Histogram[N]:
		for _, p := range data.DataPoints {
			add(p.Attributes, p.Sum, p.Count)
		}
	}
	for _, p := range points {
		add(p.Attributes, p.Value, 0)
	}
}

func (r *rig) wantValue(want float64, name string, labels ...string) {
	r.Helper()
	if got := r.read(name, labels...); got.value != want || got.series == 0 {
		r.Errorf("%s%v is %v in %d series, want %v", name, labels, got.value, got.series, want)
	}
}

func (r *rig) wantCount(want uint64, name string, labels ...string) {
	r.Helper()
	if got := r.read(name, labels...).count; got != want {
		r.Errorf("%s%v has %d measurements, want %d", name, labels, got, want)
	}
}
