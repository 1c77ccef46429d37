package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
)

func TestAReceiptIsRetriedForAnHourAndThenReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true,
			Topics: map[string]int{"orders": 1, "mailer-retry-1m": 1, "mailer-retry-1h": 1, "mailer-dead": 1}})
		client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		cluster.Seed(ottla.Record{Topic: "orders", Value: []byte("tea")})

		var mu sync.Mutex
		var minutes []int
		began := time.Now()
		stop := cluster.RunService(func(ctx context.Context) error {
			return mail(ctx, client, func(context.Context, consumer.Message) error {
				mu.Lock()
				defer mu.Unlock()
				minutes = append(minutes, int(time.Since(began).Minutes()))
				if time.Since(began) < 62*time.Minute {
					return errors.New("the mailbox is full")
				}
				return nil
			})
		})
		time.Sleep(62 * time.Minute)
		cluster.WaitForRecords("mailer-dead", 1)
		for range 2 { // The second finds nothing.
			if err := replay(t.Context(), client); err != nil {
				t.Fatal(err)
			}
		}
		cluster.WaitForCatchUp("mailer", "mailer-retry-1m")
		stop()
		if want := []int{0, 0, 1, 1, 61, 61, 62}; !slices.Equal(minutes, want) {
			t.Errorf("it was tried in the minutes %v, want %v", minutes, want)
		}
	})
}
