package main

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

func TestEachTopicHasItsHandlerAndItsPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"orders": 1, "clicks": 1, "shop-dead": 1}})
		cluster.Seed(
			ottla.Record{Topic: "orders", Value: []byte(`{}`)}, ottla.Record{Topic: "orders", Value: []byte(`{"item":"tea"}`)},
			ottla.Record{Topic: "clicks", Value: []byte(`not JSON`)}, ottla.Record{Topic: "clicks", Value: []byte(`{"page":"home"}`)},
		)
		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		var out, logged strings.Builder
		stop := cluster.RunService(func(ctx context.Context) error {
			return serve(ctx, client, shop{&out}, slog.New(slog.NewTextHandler(&logged, nil)))
		})
		cluster.WaitForCatchUp("shop", "orders", "clicks")
		stop()

		got := out.String() + logged.String()
		for _, want := range []string{
			`an order of "tea"`, `a click on "home"`,
			"topic=orders offset=0 attempt=3 permanent=false", "topic=clicks offset=0 attempt=1 permanent=true",
		} {
			if strings.Count(got, want) != 1 {
				t.Errorf("want %q once in:\n%s", want, got)
			}
		}
		if dead := cluster.Read("shop-dead"); len(dead) != 1 || string(dead[0].Value) != "{}" {
			t.Errorf("the dead letters are %v", dead)
		}
	})
}
