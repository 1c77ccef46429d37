package broker

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/ottla/ottla/broker/internal/metrics"
)

// metricsFlushTimeout bounds how long a slow exporter can hold up a shutdown.
const metricsFlushTimeout = 5 * time.Second

// nodeMetrics holds only nil sensors, which cost nothing, unless there is a MeterProvider.
type nodeMetrics struct {
	requestTime                  *metrics.Sensor // by API
	bytesIn, bytesOut, recordsIn *metrics.Sensor // by topic
	produceErrors, fetchErrors   *metrics.Sensor // by topic
	bytesCopied                  *metrics.Sensor // by topic
}

func (m *nodeMetrics) forget(topic string) {
	for _, sensor := range []*metrics.Sensor{m.bytesIn, m.bytesOut, m.bytesCopied, m.recordsIn, m.produceErrors, m.fetchErrors} {
		sensor.Remove(topic)
	}
}

func (n *node) startMetrics() error {
	meters := n.host.meters
	if meters == nil {
		return nil
	}
	window := metrics.Window{Span: n.settings.metricSpan, Samples: n.settings.metricSamples}
	r := metrics.NewRegistry(meters.Meter("github.com/ottla/ottla/broker"), window, attribute.Int("node", int(n.id)))
	n.onStop(func() error {
		n.flushMetrics()
		return r.Close()
	})
	n.metrics = nodeMetrics{
		requestTime:   r.Sensor("ottla.broker.request.time", "s", "Time from a request's arrival to its reply", "api"),
		bytesIn:       r.Sensor("ottla.broker.produce.bytes", "By", "Size of an appended batch", "topic"),
		recordsIn:     r.Sensor("ottla.broker.produce.records", "{record}", "Records in an appended batch", "topic"),
		bytesOut:      r.Sensor("ottla.broker.fetch.bytes", "By", "Bytes fetched from a partition at once", "topic"),
		bytesCopied:   r.Sensor("ottla.broker.replication.bytes", "By", "Bytes sent to a follower from a partition at once", "topic"),
		produceErrors: r.Sensor("ottla.broker.produce.errors", "{error}", "Batches refused", "topic"),
		fetchErrors:   r.Sensor("ottla.broker.fetch.errors", "{error}", "Partitions whose fetch failed", "topic"),
	}
	r.Gauge("ottla.broker.connections", "{connection}", "Open client connections", func() int { return int(n.connections.Load()) })
	r.Gauge("ottla.broker.log_dirs.offline", "{directory}", "Log directories that have failed", func() int { return len(n.offlineDirs()) })
	r.Gauge("ottla.broker.partitions", "{partition}", "Replicas on the node", func() int {
		all, _ := n.replicas.Count()
		return all
	})
	r.Gauge("ottla.broker.partitions.offline", "{partition}", "Replicas that cannot be served", func() int {
		_, offline := n.replicas.Count()
		return offline
	})
	return r.Err()
}

// flushMetrics exports the node's series a last time, as they go with it.
func (n *node) flushMetrics() {
	meters, ok := n.host.meters.(interface{ ForceFlush(context.Context) error })
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), metricsFlushTimeout)
	defer cancel()
	if err := meters.ForceFlush(ctx); err != nil {
		n.logger.Warn("could not flush the metrics", "error", err)
	}
}
