package brokertest_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
)

func TestSeedTakesThePartitionsInTurnAcrossCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"events": 3}})
		c.Seed(records("events", "a")...)
		c.Seed(records("events", "b")...)
		c.Seed(records("events", "c", "d")...)
		got := ""
		for _, m := range c.Read("events") {
			got += string(m.Value)
		}
		if got != "adbc" {
			t.Errorf("by partition, the records are %q", got)
		}
	})
}

func TestATopicCanBeCompacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"prices": 1},
			TopicSettings: map[string]map[string]string{"prices": {"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"}}})
		for _, key := range []string{"tea", "tea", "jam"} {
			c.Seed(ottla.Record{Topic: "prices", Key: []byte(key)})
			time.Sleep(time.Minute)
		}
		if got := c.Read("prices"); len(got) != 2 || got[0].Offset != 1 {
			t.Errorf("the topic holds %v", got)
		}
	})
}

func TestSettingsOfATopicThatIsNotListedAreRefused(t *testing.T) {
	got := &recorder{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		brokertest.Start(got, brokertest.Config{InMemory: true, TopicSettings: map[string]map[string]string{"prices": nil}})
	}()
	<-done
	for _, cleanup := range slices.Backward(got.cleanups) {
		cleanup()
	}
	if !strings.Contains(got.failures.String(), `"prices"; add it to Config.Topics`) {
		t.Errorf("the test failed with %q", &got.failures)
	}
}

// Each message with a header costs an allocation to decode, so those count what is decoded.
func TestWaitForCatchUpDoesNotDecodeTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog = 100_000
		c := brokertest.Start(t, brokertest.Config{InMemory: true, Topics: map[string]int{"events": 1}})
		c.Seed(slices.Repeat([]ottla.Record{{Topic: "events", Headers: []ottla.Header{{Key: "trace"}}}}, backlog)...)
		client := startService(t, c).client
		stop := c.RunService(func(ctx context.Context) error {
			time.Sleep(time.Second) // The wait looks about thirty times meanwhile.
			reader, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"events"}, CommitInterval: time.Second})
			if err != nil {
				return err
			}
			return reader.Run(ctx, func(context.Context, consumer.Message) error { return nil })
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		c.WaitForCatchUp("billing", "events")
		runtime.ReadMemStats(&after)
		stop()
		if allocations := after.Mallocs - before.Mallocs; allocations > 5*backlog {
			t.Errorf("%d allocations for a backlog of %d", allocations, backlog)
		}
	})
}
