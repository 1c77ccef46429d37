package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
)

func TestAnInterruptedMeasurementDeliversWhatItHasQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"scratch": 1}})
		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		p, err := producer.New(client, producer.Config{Linger: 2 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		time.AfterFunc(950*time.Millisecond, interrupt)
		r := perfRun{count: 1000, rate: 10, size: 1}
		if _, err := r.run(ctx, p, "scratch"); err != nil || r.sent.Records.Load() != 10 || len(r.latencies) != 10 {
			t.Fatalf("got %d records, %d latencies and %v, want 10 of each", r.sent.Records.Load(), len(r.latencies), err)
		}
	})
}
