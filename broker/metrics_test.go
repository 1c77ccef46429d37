package broker_test

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// collect returns the series whose names start with prefix, by the rest of the name and any topic or API.
func collect(t *testing.T, reader sdkmetric.Reader, prefix string) map[string]float64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	check(t, reader.Collect(t.Context(), &collected))
	series := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			gauge, _ := m.Data.(metricdata.Gauge[float64])
			sum, _ := m.Data.(metricdata.Sum[float64])
			name, wanted := strings.CutPrefix(m.Name, "ottla.broker."+prefix)
			for _, point := range append(gauge.DataPoints, sum.DataPoints...) {
				topic, _ := point.Attributes.Value("topic")
				api, _ := point.Attributes.Value("api")
				if wanted {
					series[strings.TrimSpace(name+" "+cmp.Or(topic.AsString(), api.AsString()))] = point.Value
				}
			}
		}
	}
	return series
}

func startWithMetrics(t *testing.T) (*rig, *rawClient, sdkmetric.Reader) {
	r, reader := newRig(t, neverIdle), sdkmetric.NewManualReader()
	r.config.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	return r, r.start(), reader
}

func TestMetricsCoverARecentWindowAndExpireWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w, reader := startWithMetrics(t)
		w.create("t", 1)
		w.produce("t", batchOf("a", "b", "c", "d", "e", "f"))
		pass(40 * time.Second)
		w.produce("t", batchOf("g", "h"))
		equal(t, "two batches", collect(t, reader, "produce.records."),
			map[string]float64{"rate t": 8.0 / 40, "avg t": 4, "min t": 2, "max t": 6, "total t": 8, "count t": 2})
		pass(40 * time.Second)
		equal(t, "the first has left the window", collect(t, reader, "produce.records."),
			map[string]float64{"rate t": 2.0 / 50, "avg t": 2, "min t": 2, "max t": 2, "total t": 8, "count t": 2})
		pass(time.Minute)
		equal(t, "both have", collect(t, reader, "produce.records."), map[string]float64{"rate t": 0, "total t": 8, "count t": 2})
		pass(time.Hour)
		equal(t, "idle", collect(t, reader, "produce."), map[string]float64{})
		w.produce("t", batchOf("i"))
		equal(t, "in use again", collect(t, reader, "produce.records.total"), map[string]float64{"t": 1})
	})
}

func TestMetricsShowTrafficAndGoWithTheirTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w, reader := startWithMetrics(t)
		w.create("t", 3)
		batch := batchOf("v")
		w.produce("t", batch)
		w.tryProduce(produceRequest("t", 0, batch[:20]))
		w.tryProduce(produceRequest("typo", 0, batch))
		w.fetch(fetchRequest("t", 0, 9))
		parked := fetchRequest("t", 1)
		parked.MaxWaitMillis = 2000
		w.fetch(parked)
		synctest.Wait()

		all, size := collect(t, reader, ""), float64(len(batch))
		for name, want := range map[string]float64{
			"produce.bytes.total t": size, "fetch.bytes.total t": size, "produce.errors.total t": 1, "fetch.errors.total t": 1,
			"request.time.max Fetch": 2, "request.time.count Produce": 3, "connections": 1, "partitions": 3,
		} {
			equal(t, name, all[name], want)
		}
		w.delete("t")
		equal(t, "produce series after the deletion", collect(t, reader, "produce."), map[string]float64{})
		equal(t, "fetch series after the deletion", collect(t, reader, "fetch."), map[string]float64{})
		r.stop()
		equal(t, "series after the shutdown", collect(t, reader, ""), map[string]float64{})
	})
}

func TestMetricsTellFollowersFromConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, reader := newRig(t), sdkmetric.NewManualReader()
		r.config.Nodes, r.config.MeterProvider = 3, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
		r.start().create("t", 1)
		batch := batchOf("v")
		r.leaderOf("t").produce("t", batch)
		equal(t, "sent to followers", collect(t, reader, "replication.bytes.total"), map[string]float64{"t": float64(2 * len(batch))})
		equal(t, "sent to consumers", collect(t, reader, "fetch.bytes.total"), map[string]float64{})
	})
}

type flushedProvider struct {
	metric.MeterProvider
	flush func()
}

func (p flushedProvider) ForceFlush(context.Context) error { p.flush(); return nil }

func TestShutdownFlushesTheMetricsBeforeItWithdrawsThem(t *testing.T) {
	r, reader := newRig(t), sdkmetric.NewManualReader()
	var last map[string]float64
	r.config.MeterProvider = flushedProvider{sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), func() { last = collect(t, reader, "produce.records.total") }}
	w := r.start()
	w.create("t", 1)
	w.produce("t", batchOf("v"))
	r.stop()
	equal(t, "flushed", last, map[string]float64{"t": 1})
}
