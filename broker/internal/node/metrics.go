package node

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/server"
)

// metricsFlushTimeout bounds how long a slow exporter can hold up a shutdown.
const metricsFlushTimeout = 5 * time.Second

// newRegistry returns nil if nothing is measured.
func newRegistry(l loaded, meters metric.MeterProvider) *metrics.Registry {
	if meters == nil {
		return nil
	}
	window := metrics.Window{Span: l.settings.Static.MetricSpan, Samples: l.settings.Static.MetricSamples}
	r := metrics.NewRegistry(meters.Meter("github.com/ottla/ottla/broker"), window, attribute.Int("node", int(l.NodeID)))
	l.cleanups.add(func() error {
		flushMetrics(meters, l.logger)
		return r.Close()
	})
	return r
}

func addGauges(r *metrics.Registry, l loaded, srv *server.Server) error {
	r.Gauge("ottla.broker.connections", "{connection}", "Open client connections", srv.Connections)
	r.Gauge("ottla.broker.log_dirs.offline", "{directory}", "Log directories that have failed", l.storage.offlineDirs)
	r.Gauge("ottla.broker.partitions", "{partition}", "Replicas on the node", func() int {
		all, _ := l.replicas.Count()
		return all
	})
	r.Gauge("ottla.broker.partitions.offline", "{partition}", "Replicas that cannot be served", func() int {
		_, offline := l.replicas.Count()
		return offline
	})
	return r.Err()
}

// flushMetrics exports a node's series a last time, as they go with it.
func flushMetrics(meters metric.MeterProvider, logger *slog.Logger) {
	flusher, ok := meters.(interface{ ForceFlush(context.Context) error })
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), metricsFlushTimeout)
	defer cancel()
	if err := flusher.ForceFlush(ctx); err != nil {
		logger.Warn("could not flush the metrics", "error", err)
	}
}
