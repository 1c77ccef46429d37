package telemetry_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func TestOneTraceRunsThroughTransactionsToADeadLetter(t *testing.T) {
	simulate(t, map[string]int{"orders": 1, "dead": 1}, func(r *rig, _ *brokertest.Cluster) {
		must(r.producer(producer.Config{}).Send(r.Context(), ottla.Record{Topic: "orders"}))
		ctx, service := r.tracer.Start(r.Context(), "service")
		defer service.End()
		ctx, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		c := r.consumer(consumer.Config{Group: "billing", Topics: []string{"orders"}, Failure: consumer.FailurePolicy{Attempts: 2, DeadLetterTopic: "dead"}})
		p := must(producer.NewTransactional(ctx, r.client, "biller", producer.Config{}))
		r.check(c.RunTransactions(ctx, p, func(context.Context, *producer.Tx, consumer.Message) error { return errors.New("no such customer") }))

		send, attempts := r.ended("send orders", 1)[0], r.ended("process orders", 2)
		r.wantSpan(attempts[0], trace.SpanKindConsumer, send.SpanContext(), "ottla.attempt=")
		r.wantSpan(attempts[1], trace.SpanKindConsumer, send.SpanContext(), "ottla.attempt=2")
		r.wantSpan(r.ended("send dead", 1)[0], trace.SpanKindProducer, attempts[1].SpanContext())
		r.wantSpan(r.ended("commit orders", 1)[0], trace.SpanKindClient, trace.SpanContext{}, "error.type=")
		r.ended("poll orders", 0)
		r.wantValue(1, "ottla.consumer.failures", "ottla.outcome=retry")
		r.wantValue(1, "ottla.consumer.failures", "ottla.outcome=dead_letter")
		r.wantValue(1, "messaging.client.consumed.messages")
		r.wantCount(1, "messaging.client.operation.duration", "messaging.operation.name=commit")
	})
}
