package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

func TestTheTableIsWholeWhenItIsLoadedAndThenFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"prices": 6},
			TopicSettings: map[string]map[string]string{"prices": {"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"}}})
		set := func(item string, price []byte) {
			cluster.Seed(ottla.Record{Topic: "prices", Key: []byte(item), Value: price})
			time.Sleep(time.Minute)
		}
		for _, price := range []string{"1", "2", "3"} {
			set("tea", []byte(price))
		}
		set("jam", []byte("5"))
		set("jam", nil)
		if held := len(cluster.Read("prices")); held >= 5 {
			t.Fatalf("the topic was not compacted: it holds %d records", held)
		}
		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })

		var prices table
		want := func(item, body string) {
			request, response := httptest.NewRequest(http.MethodGet, "/prices/"+item, nil), httptest.NewRecorder()
			request.SetPathValue("item", item)
			prices.ServeHTTP(response, request)
			if response.Body.String() != body {
				t.Errorf("the price of %s is %q, want %q", item, response.Body, body)
			}
		}
		loaded := make(chan struct{})
		cluster.RunService(func(ctx context.Context) error {
			return prices.follow(ctx, client, func() {
				want("tea", "3")
				want("jam", "404 page not found\n")
				close(loaded)
			})
		})
		select {
		case <-loaded:
		case <-time.After(time.Minute):
			t.Fatal("the table was not loaded")
		}
		set("jam", []byte("6"))
		want("jam", "6")
	})
}
