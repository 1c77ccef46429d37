package consumer_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/producer"
)

var errBoom = errors.New("boom")

func holds(c *consumer.Consumer, partitions int) func() bool {
	return func() bool { return len(c.Status().Partitions) == partitions }
}

// Under an eager assignor every partition is given up in each rebalance. Records
// finish out of order throughout, and no periodic commit helps.
func TestBehaviourEagerMembersComeAndGoWithNothingRepeatedOrLost(t *testing.T) {
	for name, concurrency := range map[string]int{"serial": 1, "concurrent": 8} {
		t.Run(name, func(t *testing.T) {
			r, cluster := live(t)
			membersComeAndGo(r, consumer.Config{
				Group: cluster.Group(t), Topics: []string{cluster.Topic(t, 6)}, Concurrency: concurrency, CommitInterval: time.Hour,
				Membership: group.Config{Assignors: []group.Assignor{group.Range()}},
			})
		})
	}
}

func membersComeAndGo(r *rig, cfg consumer.Config) {
	const count = 1000
	r.fill(cfg.Topics[0], 6, count, 20)
	var handled tally
	var hurry atomic.Bool
	handle := func(ctx context.Context, m consumer.Message) error {
		if !hurry.Load() {
			time.Sleep(rand.N(4 * time.Millisecond * time.Duration(cfg.Concurrency)))
		}
		return handled.handle(ctx, m)
	}
	first, second := r.consumer(cfg), r.consumer(cfg)
	leaving := r.run(first, handle)
	r.awaitCount(&handled, 50)
	staying := r.run(second, handle)
	r.await("each has three partitions", func() bool { return holds(first, 3)() && holds(second, 3)() })
	r.awaitCount(&handled, min(handled.len()+50, 6*count))
	r.must(leaving.stop())
	hurry.Store(true)
	r.await("the one that stays has all six", holds(second, 6))
	r.awaitCount(&handled, 6*count)
	r.must(staying.stop())

	r.expectOnceInKeyOrder(&handled, 6, count)
	for p := range 6 {
		r.expectCommitted(cfg.Group, tp(cfg.Topics[0], p), count)
	}
}

func TestBehaviourCommitNeverPassesAnUnfinishedRecord(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	r.fill(topic, 1, 100, 100)
	cfg := consumer.Config{
		Group: cluster.Group(t), Topics: []string{topic}, Concurrency: 8,
		CommitInterval: 10 * time.Millisecond, DrainTimeout: 50 * time.Millisecond,
	}
	var handled tally
	running := r.run(r.consumer(cfg), func(ctx context.Context, m consumer.Message) error {
		if m.Offset == 5 {
			<-ctx.Done()
			return nil // which, being cancelled, it must not be believed in
		}
		return handled.handle(ctx, m)
	})
	r.awaitCount(&handled, 99)
	r.await("the unbroken run is committed", func() bool { return r.committed(cfg.Group, tp(topic, 0)) >= 5 })

	report, ok := errors.AsType[*consumer.DrainError](running.stop())
	if want := []consumer.Repeat{{TopicPartition: tp(topic, 0), From: 5, Through: 5}}; !ok || !slices.Equal(report.Repeats, want) {
		t.Errorf("Run: %v", running.err)
	}
	r.expectCommitted(cfg.Group, tp(topic, 0), 5)
	r.expect(r.consumer(cfg), 5)
}

func TestBehaviourResultsAreFlushedBeforeTheirOffsetsAreCommitted(t *testing.T) {
	r, cluster := live(t)
	in, out, name := cluster.Topic(t, 1), cluster.Topic(t, 1), cluster.Group(t)
	r.fill(in, 1, 20, 0)
	results := r.producer(producer.Config{Linger: time.Hour})
	var handled tally
	var stored atomic.Int64
	c := r.consumer(consumer.Config{Group: name, Topics: []string{in}, CommitInterval: time.Hour, BeforeCommit: results.Flush})
	running := r.run(c, func(ctx context.Context, m consumer.Message) error {
		err := results.Enqueue(ctx, ottla.Record{Topic: out, Value: m.Value}, func(_ producer.Receipt, err error) {
			if err == nil {
				stored.Add(1)
			}
		})
		return errors.Join(err, handled.handle(ctx, m))
	})
	r.awaitCount(&handled, 20)
	r.must(running.stop())
	if stored.Load() != 20 {
		t.Errorf("%d results were stored when Run returned, want 20", stored.Load())
	}
	r.expectCommitted(name, tp(in, 0), 20)
}
