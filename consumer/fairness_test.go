package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// backlog writes record batches of one record each, of that size, to the first partitions of orders.
func (s sim) backlog(partitions, batches, size int) (all []metadata.TopicPartition) {
	s.Helper()
	p := s.producer(producer.Config{})
	for partition := range partitions {
		all = append(all, tp(orders, partition))
	}
	for range batches {
		for _, to := range all {
			s.must(p.EnqueueTo(s.ctx, to.Partition, ottla.Record{Topic: orders, Value: make([]byte, size)}, nil))
		}
		s.must(p.Flush(s.ctx))
	}
	return all
}

// Each pause throws away what was prefetched. If that cost a partition its turn,
// the same ones would lose theirs in every round.
func TestPausingEverythingAfterEachMessageStarvesNoPartition(t *testing.T) {
	const partitions = 20
	for _, budget := range []int{10 << 10, 14 << 10, 20 << 10} {
		simulate(t, partitions, func(s sim) {
			all := s.backlog(partitions, 10, 2000)
			c := s.reader(consumer.Config{Fetch: consumer.FetchConfig{BufferBytes: budget}})
			served := map[int32]bool{}
			// A fetch that leaves before Poll has taken back the last batch can cost a round.
			for round := 0; round < 3*partitions && len(served) < partitions; round++ {
				s.poll(c) // and let the prefetch fill
				s.pass(time.Millisecond)
				messages, _ := s.read(c, 1)
				served[messages[0].Partition] = true
				s.must(c.Pause(all...))
				s.pass(time.Millisecond)
				s.must(c.Resume(all...))
			}
			if len(served) < partitions {
				s.Errorf("with a budget of %d only these partitions were served: %v", budget, served)
			}
		})
	}
}

func TestShortRunsDoNotAllBeginWithTheSamePartition(t *testing.T) {
	const partitions, runs = 4, 40
	simulate(t, partitions, func(s sim) {
		s.backlog(partitions, runs, 2000)
		c := s.member(consumer.Config{Fetch: consumer.FetchConfig{BufferBytes: 4 << 10}})
		served := map[int32]bool{}
		for run := 0; run < runs && len(served) < partitions-1; run++ {
			ctx, cancel := context.WithCancel(s.ctx)
			s.must(c.Run(ctx, func(_ context.Context, m consumer.Message) error {
				served[m.Partition] = true
				cancel()
				return nil
			}))
			cancel()
		}
		// A fair draw misses two of the four about once in 10^11 times.
		if len(served) < partitions-1 {
			s.Errorf("%d runs served only the partitions %v", runs, served)
		}
	})
}

func TestBatchesAreFullWhileThereIsABacklog(t *testing.T) {
	for _, wait := range []time.Duration{0, -1} {
		simulate(t, 1, func(s sim) {
			s.backlog(1, 300, 8<<10)
			var sizes diary
			c := s.reader(consumer.Config{})
			running := s.start(func(ctx context.Context) error {
				return c.RunBatch(ctx, consumer.BatchLimits{Size: 50, Wait: wait}, func(_ context.Context, messages []consumer.Message) error {
					sizes.add("%d", len(messages))
					time.Sleep(time.Second) // longer than the wait, as a bulk write often is
					return nil
				})
			})
			s.pass(30 * time.Second)
			s.must(running.stop())
			expectEqual(s.rig, "batch sizes", sizes.all(), "50", "50", "50", "50", "50", "50")
		})
	}
}
