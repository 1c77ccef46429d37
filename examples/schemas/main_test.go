package main

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/schema/schematest"
)

func TestTheSchemaChangesUnderARunningConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1}})
		registry := schematest.Start(t, schematest.Config{InMemory: true})
		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		lines := make(chan string, 4)
		play := func(ctx context.Context, role string) error {
			return service{client, registry.Client(), func(line string) { lines <- line }}.play(ctx, role)
		}
		expect := func(want string) {
			t.Helper()
			if got := <-lines; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}

		defer cluster.RunService(func(ctx context.Context) error { return play(ctx, "billing") })()
		if err := play(t.Context(), "shop-1"); err != nil {
			t.Fatal(err)
		}
		expect("billing: {Item:tea Cents:450}")
		if err := play(t.Context(), "shop-2"); err != nil {
			t.Fatal(err)
		}
		expect("billing: {Item:scone Cents:300}")

		defer cluster.RunService(func(ctx context.Context) error { return play(ctx, "reports") })()
		expect("reports: {Item:tea Cents:450 Currency:EUR}")
		expect("reports: {Item:scone Cents:300 Currency:GBP}")
	})
}
