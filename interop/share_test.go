package interop_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/share"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func ottlaShareWorker(t *testing.T, cluster *testcluster.Cluster) shareWorker {
	c, err := share.New(connectOttla(t, cluster), share.Config{Group: jobsGroup, Topics: []string{jobsTopic}, Concurrency: 3})
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var lines []string
	ctx, cancel := context.WithCancel(t.Context())
	var working sync.WaitGroup
	working.Go(func() {
		err := c.Run(ctx, func(ctx context.Context, m consumer.Message) error {
			time.Sleep(20 * time.Millisecond) // It leaves jobs for the others.
			delivery, _ := share.Delivery(ctx)
			mu.Lock()
			defer mu.Unlock()
			lines = append(lines, fmt.Sprint("did ", string(m.Value), " ", delivery))
			return nil
		})
		if err != nil {
			t.Errorf("our share consumer: %v", err)
		}
	})
	stop := func() {
		cancel()
		working.Wait()
	}
	t.Cleanup(stop)
	return shareWorker{func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(lines)
	}, stop}
}

func TestOurShareConsumerSharesAPartitionWithJavasAndFranzGos(t *testing.T) {
	q, cluster := startJobQueue(t, 30*time.Second)
	workers := []shareWorker{
		ottlaShareWorker(t, cluster),
		javaShareWorker(t, cluster, "share.acquire.mode=record_limit", "max.poll.records=3"),
		franzShareWorker(t, cluster, kgo.ShareMaxRecords(3), kgo.ShareMaxRecordsStrict()),
	}
	q.WaitForGroup(jobsGroup, len(workers))
	awaitBroker(t, "each worker to do a job", func() bool {
		q.wave()
		return !slices.ContainsFunc(workers, func(w shareWorker) bool { return len(w.lines()) == 0 })
	})
	for _, line := range q.wantEachDoneOnce(workers...) {
		if !strings.HasSuffix(line, " 1") && !strings.HasPrefix(line, "did retry") {
			t.Errorf("a job that nobody released was delivered again: %s", line)
		}
	}
	for _, w := range workers {
		w.stop()
	}
	q.WaitForGroup(jobsGroup, 0)
}
