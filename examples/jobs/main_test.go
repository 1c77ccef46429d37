package main

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
)

func TestEachJobRunsOnceAndEachNewWorkerIsBusyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"videos": 1, "videos-dead": 1}})
		var jobs []ottla.Record
		for i := range 200 {
			seconds := 1 + i%5
			if i%10 == 0 {
				seconds = 600
			}
			jobs = append(jobs, ottla.Record{Topic: "videos", Value: fmt.Appendf(nil, `{"name": "video-%d", "seconds": %d}`, i, seconds)})
		}
		cluster.Seed(jobs...)

		var mu sync.Mutex
		var running [3]int // by worker
		started, finished := map[string]int{}, 0
		for worker := range running {
			client, err := ottla.Connect(t.Context(), cluster.ClientConfig())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = client.Close() })
			cluster.RunService(func(ctx context.Context) error {
				return work(ctx, client, func(ctx context.Context, _ consumer.Message, v video) error {
					mu.Lock()
					started[v.Name]++
					running[worker]++
					mu.Unlock()
					err := render(ctx, v)
					mu.Lock()
					defer mu.Unlock()
					running[worker]--
					if err == nil {
						finished++
					}
					return err
				})
			})
			time.Sleep(1500 * time.Millisecond)
			mu.Lock()
			if running[worker] != 4 {
				t.Errorf("1.5 seconds after it joined, worker %d runs %d jobs, want 4", worker, running[worker])
			}
			mu.Unlock()
			time.Sleep(2*time.Minute - 1500*time.Millisecond)
		}

		time.Sleep(18 * time.Minute) // Twelve handlers need two rounds for the twenty long jobs.
		mu.Lock()
		defer mu.Unlock()
		if finished != len(jobs) {
			t.Errorf("%d jobs have finished after 24 minutes, want %d", finished, len(jobs))
		}
		for name, times := range started {
			if times != 1 {
				t.Errorf("%s ran %d times", name, times)
			}
		}
	})
}
