package consumer_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/producer"
)

var errBoom = errors.New("boom")

func holds(c *consumer.Consumer, partitions int) func() bool {
	return func() bool { return len(c.Status().Partitions) == partitions }
}

// Records finish out of order throughout, and no periodic commit helps.
func TestBehaviourMembersComeAndGoWithNothingRepeatedOrLost(t *testing.T) {
	memberships := map[string]group.Config{
		"cooperative": {},
		"eager":       {Assignors: []group.Assignor{group.Range()}},
	}
	for kind, membership := range memberships {
		for name, concurrency := range map[string]int{"serial": 1, "concurrent": 8} {
			t.Run(kind+"-"+name, func(t *testing.T) {
				r, cluster := live(t)
				membersComeAndGo(r, consumer.Config{
					Group: cluster.Group(t), Topics: []string{cluster.Topic(t, 6)}, Membership: membership,
					Concurrency: concurrency, CommitInterval: time.Hour,
				})
			})
		}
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

func TestBehaviourHandlerFailureStopsRunExactlyAtItsRecord(t *testing.T) {
	failures := map[string]func() error{
		"error": func() error { return errBoom },
		"panic": func() error { panic(errBoom) },
	}
	for kind, fail := range failures {
		for name, concurrency := range map[string]int{"serial": 1, "concurrent": 8} {
			t.Run(kind+"-"+name, func(t *testing.T) {
				r, cluster := live(t)
				topic := cluster.Topic(t, 1)
				r.fill(topic, 1, 200, 3)
				cfg := consumer.Config{Group: cluster.Group(t), Topics: []string{topic}, Concurrency: concurrency}
				err := r.consumer(cfg).Run(r.ctx, func(_ context.Context, m consumer.Message) error {
					if m.Offset == 50 {
						return fail()
					}
					if m.Offset%3 == 0 {
						time.Sleep(time.Millisecond) // so that this key is far behind when the other fails
					}
					return nil
				})
				at, ok := errors.AsType[*consumer.Error](err)
				if !ok || !errors.Is(err, errBoom) || at.TopicPartition != tp(topic, 0) || at.Offset != 50 {
					t.Fatalf("Run: %v", err)
				}
				r.expectCommitted(cfg.Group, tp(topic, 0), 50)
				r.expect(r.consumer(cfg), 50)
			})
		}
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

func TestBehaviourDeadLettersCarryTheirOriginAndError(t *testing.T) {
	r, cluster := live(t)
	topic, dead, name := cluster.Topic(t, 1), cluster.Topic(t, 1), cluster.Group(t)
	bad := ottla.Record{
		Key: []byte("k"), Value: []byte("{"), Headers: []ottla.Header{{Key: "trace", Value: []byte("1")}},
		Time: time.Now().Truncate(time.Second),
	}
	r.write(tp(topic, 0), ottla.Record{Value: []byte("1")}, bad, ottla.Record{Value: []byte("-1")}, ottla.Record{Value: []byte("2")})
	c := r.consumer(consumer.Config{
		Group: name, Topics: []string{topic},
		Failure: consumer.FailurePolicy{Attempts: 3, MinBackoff: time.Millisecond, DeadLetterTopic: dead},
	})
	var handled tally
	running := r.run(c, consumer.JSON(func(ctx context.Context, m consumer.Message, amount int) error {
		if amount < 0 {
			return errBoom
		}
		return handled.handle(ctx, m)
	}))
	r.awaitCount(&handled, 2)
	r.must(running.stop())
	r.expectCommitted(name, tp(topic, 0), 4)

	letters, _ := r.read(r.consumer(consumer.Config{Topics: []string{dead}}), 2)
	headers := func(m consumer.Message) map[string]string {
		all := map[string]string{}
		for _, h := range m.Headers {
			all[h.Key] = string(h.Value)
		}
		return all
	}
	want := map[string]string{
		"trace": "1", "dead-letter-topic": topic, "dead-letter-partition": "0", "dead-letter-offset": "1",
		"dead-letter-group": name, "dead-letter-attempts": "1", "dead-letter-time": bad.Time.UTC().Format(time.RFC3339),
		"dead-letter-error": "decode the value: unexpected end of JSON input",
	}
	if diff := cmp.Diff(want, headers(letters[0])); diff != "" || string(letters[0].Key) != "k" || string(letters[0].Value) != "{" {
		t.Errorf("the first dead letter is %q = %q, and its headers differ by:\n%s", letters[0].Key, letters[0].Value, diff)
	}
	if got := headers(letters[1]); got["dead-letter-attempts"] != "3" || got["dead-letter-error"] != "boom" {
		t.Errorf("the second dead letter has the headers %v", got)
	}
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
