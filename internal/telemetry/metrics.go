package telemetry

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// instruments are listed, with their labels, in docs/observability.md.
type instruments struct {
	meter metric.Meter

	sent, consumed, retries, failures, missed, rebalances metric.Int64Counter
	throttled                                             metric.Float64Counter
	operationDuration, processDuration                    metric.Float64Histogram
	batchSize                                             metric.Int64Histogram

	// Sums, so that the figures of several producers or consumers add up.
	lag, producerUsage, producerLimit, consumerUsage, consumerLimit metric.Int64ObservableUpDownCounter
	metadataAge                                                     metric.Float64ObservableGauge
}

// usable reports an instrument's error the way OpenTelemetry asks. The instrument works regardless.
func usable[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

func newInstruments(m metric.Meter) instruments {
	counter := func(name, unit, about string) metric.Int64Counter {
		return usable(m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	duration := func(name, about string) metric.Float64Histogram {
		return usable(m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about),
			metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)))
	}
	level := func(name, unit, about string) metric.Int64ObservableUpDownCounter {
		return usable(m.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about)))
	}
	return instruments{
		meter:             m,
		sent:              counter("messaging.client.sent.messages", "{message}", "Records that were acknowledged or have failed."),
		consumed:          counter("messaging.client.consumed.messages", "{message}", "Messages given to the application."),
		retries:           counter("ottla.producer.retries", "{batch}", "Attempts to write a batch that failed and will be made again."),
		failures:          counter("ottla.consumer.failures", "{call}", "Handler calls that failed, by what came of it."),
		missed:            counter("ottla.consumer.missed", "{message}", "Offsets that left the log before they were read."),
		rebalances:        counter("ottla.consumer.rebalances", "{rebalance}", "Generations of its group that a member has entered."),
		operationDuration: duration("messaging.client.operation.duration", "Time to deliver a batch, to poll or to commit."),
		processDuration:   duration("messaging.process.duration", "Time in a handler call."),
		lag:               level("ottla.consumer.lag", "{message}", "Offsets between the oldest unfinished record and the end."),
		producerUsage:     level("ottla.producer.buffer.usage", "By", "Memory of records that have no answer yet."),
		producerLimit:     level("ottla.producer.buffer.limit", "By", "The bound on that memory."),
		consumerUsage:     level("ottla.consumer.buffer.usage", "By", "Memory of records that are fetched and not yet taken."),
		consumerLimit:     level("ottla.consumer.buffer.limit", "By", "The bound on that memory."),
		throttled: usable(m.Float64Counter("ottla.client.throttle.time", metric.WithUnit("s"),
			metric.WithDescription("Time that brokers' quotas have held requests back."))),
		batchSize: usable(m.Int64Histogram("ottla.producer.batch.size", metric.WithUnit("By"),
			metric.WithDescription("Size of a delivered batch, after compression."),
			metric.WithExplicitBucketBoundaries(256, 1<<10, 4<<10, 16<<10, 64<<10, 256<<10, 1<<20))),
		metadataAge: usable(m.Float64ObservableGauge("ottla.client.metadata.age", metric.WithUnit("s"),
			metric.WithDescription("Time since metadata was last refreshed with success."))),
	}
}

func (r *Reporter) count(counter metric.Int64Counter, n int, key labelKey, err error) {
	if ctx := context.Background(); n > 0 && counter.Enabled(ctx) {
		key.errorType = errorType(err)
		counter.Add(ctx, int64(n), r.labelsFor(key).add...)
	}
}

// Took measures one operation. A span in ctx can become the measurement's exemplar.
func (r *Reporter) Took(ctx context.Context, op Operation, of Subject, took time.Duration, err error) {
	histogram := r.operationDuration
	if op == Process {
		histogram = r.processDuration
	}
	if histogram.Enabled(ctx) {
		histogram.Record(ctx, took.Seconds(), r.labelsFor(labelKey{Subject: of, operation: op, errorType: errorType(err)}).record...)
	}
}

// Sent counts records that have had their answer.
func (r *Reporter) Sent(topic string, records int, err error) {
	r.count(r.sent, records, labelKey{Subject: Subject{Topic: topic}, operation: Send}, err)
}

// Delivered measures a batch that a broker has stored.
func (r *Reporter) Delivered(topic string, bytes int) {
	if ctx := context.Background(); r.batchSize.Enabled(ctx) {
		r.batchSize.Record(ctx, int64(bytes), r.labelsFor(labelKey{Subject: Subject{Topic: topic}}).record...)
	}
}

// Retried counts an attempt to write a batch that will be made again.
func (r *Reporter) Retried(topic string, cause error) {
	r.count(r.retries, 1, labelKey{Subject: Subject{Topic: topic}}, cause)
}

// Consumed counts messages that Poll or a handler's first attempt has given to the application.
func (r *Reporter) Consumed(op Operation, of Subject, messages int) {
	r.count(r.consumed, messages, labelKey{Subject: of, operation: op}, nil)
}

// Failed counts a handler's failure. The outcome is one of a few fixed words.
func (r *Reporter) Failed(of Subject, outcome string) {
	r.count(r.failures, 1, labelKey{Subject: of, outcome: outcome}, nil)
}

// Missed counts offsets that a consumer had to pass over, as the log no longer held its position.
func (r *Reporter) Missed(of Subject, offsets int64) {
	r.count(r.missed, int(min(offsets, math.MaxInt)), labelKey{Subject: of}, nil)
}

// Rebalanced counts a generation that a member has entered.
func (r *Reporter) Rebalanced(group string) {
	r.count(r.rebalances, 1, labelKey{Subject: Subject{Group: group}}, nil)
}

// Throttled adds the time for which a broker has held this client back.
func (r *Reporter) Throttled(d time.Duration) {
	if ctx := context.Background(); r.throttled.Enabled(ctx) {
		r.throttled.Add(ctx, d.Seconds(), r.labelsFor(labelKey{}).add...)
	}
}

// watch has observe called at each collection. Its stop may wait for one, so
// the caller of stop must hold no lock that observe takes.
func (r *Reporter) watch(observe func(metric.Observer), observed ...metric.Observable) (stop func()) {
	registration, err := r.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		observe(o)
		return nil
	}, observed...)
	registration = usable(registration, err)
	if registration == nil {
		return func() {}
	}
	return func() { usable(registration, registration.Unregister()) }
}

// WatchMetadata reports the age of a client's metadata, once there is some.
func (r *Reporter) WatchMetadata(refreshed func() time.Time) (stop func()) {
	return r.watch(func(o metric.Observer) {
		if at := refreshed(); !at.IsZero() {
			labels := slices.Clone(r.labelsFor(labelKey{}).attributes)
			if r.cfg.ClientID != "" { // ages do not add up, so each client needs a series of its own
				labels = append(labels, clientIDKey.String(r.cfg.ClientID))
			}
			o.ObserveFloat64(r.metadataAge, time.Since(at).Seconds(), metric.WithAttributes(labels...))
		}
	}, r.metadataAge)
}

// WatchProducer reports how full a producer's buffer is.
func (r *Reporter) WatchProducer(limit int, used func() int) (stop func()) {
	return r.watch(func(o metric.Observer) {
		labels := metric.WithAttributes(slices.Clone(r.labelsFor(labelKey{}).attributes)...)
		o.ObserveInt64(r.producerUsage, int64(used()), labels)
		o.ObserveInt64(r.producerLimit, int64(limit), labels)
	}, r.producerUsage, r.producerLimit)
}

// maxLagSeries is the most partitions of one consumer whose lags are told apart. Above it they are summed by topic.
const maxLagSeries = 500

// Lag is how far a consumer is behind on one partition.
type Lag struct {
	Topic     string
	Partition int32
	Offsets   int64
}

// WatchConsumer reports a consumer's lags, and how full its buffer is.
func (r *Reporter) WatchConsumer(group string, limit int, used func() int, lags func() []Lag) (stop func()) {
	return r.watch(func(o metric.Observer) {
		labels := metric.WithAttributes(slices.Clone(r.labelsFor(labelKey{Subject: Subject{Group: group}}).attributes)...)
		o.ObserveInt64(r.consumerUsage, int64(used()), labels)
		o.ObserveInt64(r.consumerLimit, int64(limit), labels)
		all := lags()
		for _, lag := range all {
			labels := slices.Clone(r.labelsFor(labelKey{Subject: Subject{group, lag.Topic}}).attributes)
			if len(all) <= maxLagSeries {
				labels = append(labels, partitionKey.String(strconv.Itoa(int(lag.Partition))))
			}
			o.ObserveInt64(r.lag, lag.Offsets, metric.WithAttributes(labels...))
		}
	}, r.consumerUsage, r.consumerLimit, r.lag)
}
