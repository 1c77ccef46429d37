package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func (t *tally) places() (places []string) {
	for _, m := range t.all() {
		places = append(places, fmt.Sprintf("%d/%d", m.Partition, m.Offset))
	}
	return slices.Sorted(slices.Values(places))
}

// expectEnds reads a topic to its end in each way that there is, alone and in a group.
func (r *rig) expectEnds(cluster *testcluster.Cluster, topic string, want ...string) {
	r.Helper()
	ways := map[string]func(consumer.Config, *tally){
		"Run": func(cfg consumer.Config, handled *tally) {
			cfg.Stop = consumer.Latest()
			r.must(r.consumer(cfg).Run(r.ctx, handled.handle))
		},
		"Poll": func(cfg consumer.Config, handled *tally) {
			cfg.Stop = consumer.Latest()
			c := r.consumer(cfg)
			for {
				batch, err := c.Poll(r.ctx)
				if errors.Is(err, io.EOF) {
					return
				}
				r.must(err)
				handled.messages = slices.AppendSeq(handled.messages, batch.All())
			}
		},
		"WaitCaughtUp": func(cfg consumer.Config, handled *tally) {
			c := r.consumer(cfg)
			r.run(c, handled.handle)
			r.must(c.WaitCaughtUp(r.ctx))
		},
	}
	for name, read := range ways {
		for _, group := range []string{"", cluster.Group(r)} {
			var handled tally
			read(consumer.Config{Group: group, Topics: []string{topic}}, &handled)
			r.must(r.ctx.Err())
			expectEqual(r, fmt.Sprintf("%s in the group %q", name, group), handled.places(), want...)
		}
	}
}

func TestBehaviourReadingEndsOnAnEmptyTopic(t *testing.T) {
	r, cluster := live(t)
	r.expectEnds(cluster, cluster.Topic(t, 2))
}

// The partitions end in a commit marker, in an aborted transaction and in an open one, and the last is empty.
func TestBehaviourReadingEndsOnTransactionalPartitions(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 4)
	r.write(tp(topic, 2), numbered(1, 0)...)
	p := r.transactional(cluster.Name(t), producer.Config{TransactionTimeout: patience})
	for partition, end := range []func(*producer.Tx, context.Context) error{(*producer.Tx).Commit, (*producer.Tx).Abort, nil} {
		tx, err := p.Begin(r.ctx)
		r.must(err)
		_, err = tx.SendTo(r.ctx, int32(partition), ottla.Record{Topic: topic})
		r.must(err)
		if end != nil {
			r.must(end(tx, r.ctx))
		}
	}
	// A transaction takes no record before the markers of the last are written, so the ends now stand.
	r.expectEnds(cluster, topic, "0/0", "2/0")
}

func TestBehaviourReadingEndsOnACompactedPartition(t *testing.T) {
	t.Parallel()
	var cluster *testcluster.Cluster
	if os.Getenv(testcluster.BrokersEnv) != "" {
		cluster = testcluster.Start(t)
	} else {
		eager := map[string]string{"log.initial.task.delay.ms": "0", "log.cleaner.backoff.ms": "10"}
		cluster = testcluster.At(brokertest.Start(t, brokertest.Config{Settings: eager}).Addrs())
	}
	r := newRig(t, cluster.Config())
	topic := cluster.Topic(t, 1, "cleanup.policy=compact", "segment.ms=60000", "min.cleanable.dirty.ratio=0")
	old := keyed("abbbb")
	for i := range old {
		old[i].Time = time.Now().Add(-time.Hour)
	}
	r.write(tp(topic, 0), old...)
	r.write(tp(topic, 0), keyed("c")...) // Its time rolls the segment.

	readTo := func(stop consumer.Position) []string {
		var handled tally
		c := r.consumer(consumer.Config{Topics: []string{topic}, Stop: stop})
		r.must(errors.Join(c.Run(r.ctx, handled.handle), c.Close(r.ctx), r.ctx.Err()))
		return handled.places()
	}
	r.await("the log is compacted", func() bool { return len(readTo(consumer.Latest())) == 3 })
	expectEqual(r, "up to an offset that is gone", readTo(consumer.AtOffset(3)), "0/0")
	r.expectEnds(cluster, topic, "0/0", "0/4", "0/5")
}

func TestBehaviourAGroupReadsEverythingBeforeItStops(t *testing.T) {
	r, cluster := live(t)
	cfg := consumer.Config{Group: cluster.Group(t), Topics: []string{cluster.Topic(t, 4)}, Stop: consumer.AtOffset(30)}
	r.fill(cfg.Topics[0], 4, 40, 5)
	var handled tally
	shared := make(chan struct{})
	handle := func(ctx context.Context, m consumer.Message) error {
		select {
		case <-shared:
		case <-time.After(20 * time.Millisecond): // The first is still at work when the second joins.
		}
		return handled.handle(ctx, m)
	}
	first, second := r.consumer(cfg), r.consumer(cfg)
	runs := []*background{r.run(first, handle), r.run(second, handle)}
	r.await("they share the work", func() bool { return holds(first, 2)() && holds(second, 2)() || handled.len() == 4*30 })
	close(shared)
	r.must(errors.Join(runs[0].wait(), runs[1].wait(), r.ctx.Err()))
	r.expectOnceInKeyOrder(&handled, 4, 30)
	for partition := range 4 {
		r.expectCommitted(cfg.Group, tp(cfg.Topics[0], partition), 30)
	}
}

func retryingConfig(r *rig, cluster *testcluster.Cluster, delay time.Duration) consumer.Config {
	return consumer.Config{Group: cluster.Group(r), Topics: []string{cluster.Topic(r, 1)}, Failure: consumer.FailurePolicy{
		Attempts:        2,
		RetryTopics:     []consumer.RetryTopic{{Topic: cluster.Topic(r, 2), Delay: delay}, {Topic: cluster.Topic(r, 1), Delay: delay}},
		DeadLetterTopic: cluster.Topic(r, 1),
	}}
}

// Record 0 always fails, 1 succeeds in the first retry topic, 2 fails for good, and 3 is healthy.
func failInStages(ctx context.Context, m consumer.Message) error {
	switch {
	case m.Offset == 0, m.Offset == 1 && consumer.Attempt(ctx) <= 2:
		return errBoom
	case m.Offset == 2:
		return consumer.Permanent(errBoom)
	}
	return nil
}

// expectLetters waits for the two dead letters of failInStages.
func (r *rig) expectLetters(cfg consumer.Config) {
	r.Helper()
	messages, _ := r.read(r.consumer(consumer.Config{Topics: []string{cfg.Failure.DeadLetterTopic}}), 2)
	var got []string
	for _, m := range messages {
		d, err := consumer.ParseDeadLetter(m)
		r.must(err)
		got = append(got, fmt.Sprint(d.Topic == cfg.Topics[0], d.Offset, d.Attempts, len(d.Headers)))
	}
	expectEqual(r, "dead letters", slices.Sorted(slices.Values(got)), "true 0 6 0", "true 2 1 0")
}

func TestBehaviourRetryTopicsOutliveARestartAndAreNeverEarly(t *testing.T) {
	r, cluster := live(t)
	const delay = 500 * time.Millisecond
	cfg := retryingConfig(r, cluster, delay)
	r.fill(cfg.Topics[0], 1, 4, 0)
	var mu sync.Mutex
	calls := map[int64][]time.Time{}
	handle := func(ctx context.Context, m consumer.Message) error {
		mu.Lock()
		defer mu.Unlock()
		calls[m.Offset] = append(calls[m.Offset], time.Now())
		return failInStages(ctx, m)
	}
	count := func(offset int64) int {
		mu.Lock()
		defer mu.Unlock()
		return len(calls[offset])
	}
	bounded := cfg
	bounded.Stop = consumer.Latest()
	r.must(r.consumer(bounded).Run(r.ctx, handle))
	r.expectCommitted(cfg.Group, tp(cfg.Topics[0], 0), 4)

	cfg.Start = consumer.Latest() // It does not apply to retry topics.
	running := r.run(r.consumer(cfg), handle)
	r.expectLetters(cfg)
	r.await("record 1 has succeeded", func() bool { return count(1) >= 3 })
	r.must(running.stop())
	expectEqual(r, "calls of the others", []int{count(1), count(2), count(3)}, 3, 1, 1)
	times := calls[0]
	if last := len(times) - 1; last < 5 || times[2].Sub(times[1]) < delay || times[last-1].Sub(times[last-2]) < delay {
		r.Errorf("record 0 was tried at %v", times)
	}
}

func TestBehaviourRetryTopicsAreExactlyOnceInTransactions(t *testing.T) {
	r, cluster := live(t)
	cluster.Need(t, testcluster.TransactionalOffsets)
	cfg, results := retryingConfig(r, cluster, 100*time.Millisecond), cluster.Topic(t, 1)
	r.fill(cfg.Topics[0], 1, 4, 0)
	running := r.runTransactions(r.consumer(cfg), r.transactional(cluster.Name(t), producer.Config{}),
		func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
			if err := copyTo(results)(ctx, tx, m); err != nil {
				return err
			}
			return failInStages(ctx, m)
		})
	r.expectLetters(cfg)
	r.awaitCopies(results, 2)
	r.must(running.stop())
	r.expectCopies(results, []string{"0/001", "0/003"})
}
