package broker_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ottla/ottla/broker"
)

func benchBroker(b *testing.B, meters metric.MeterProvider) *rawClient {
	running, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler), MeterProvider: meters})
	check(b, err)
	check(b, running.Start(b.Context()))
	b.Cleanup(func() { check(b, running.Shutdown(context.Background())) })
	return connect(b, new(net.Dialer).DialContext, running.Addrs()[0])
}

// One small batch a request shows the most that metrics can cost. The figures include the client.
func BenchmarkProduceRoundTrip(b *testing.B) {
	for _, metrics := range []bool{false, true} {
		b.Run(fmt.Sprint("metrics=", metrics), func(b *testing.B) {
			var meters metric.MeterProvider
			if metrics {
				meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
			}
			w, batch := benchBroker(b, meters), batchOf(strings.Repeat("x", 100))
			w.create("t", 1)
			b.ReportAllocs()
			for b.Loop() {
				w.produce("t", batch)
			}
		})
	}
}

// The time for each topic should not depend on -benchtime.
func BenchmarkCreateTopic(b *testing.B) {
	w := benchBroker(b, nil)
	for i := 0; b.Loop(); i++ {
		w.create(fmt.Sprint("t", i), 1)
	}
}
