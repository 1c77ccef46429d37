package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// replayRig has the dead letters of real consumers.
type replayRig struct {
	*testing.T
	*testcluster.Cluster
	ctx                 context.Context
	client              *ottla.Client
	orders, retry, dead string
}

func newReplayRig(t *testing.T) *replayRig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	c := testcluster.Start(t)
	r := &replayRig{T: t, Cluster: c, ctx: ctx, orders: c.Topic(t, 2), retry: c.Topic(t, 1), dead: c.Topic(t, 1, "max.message.bytes=10000")}
	var err error
	r.client, err = ottla.Connect(ctx, c.Config())
	r.must(err)
	t.Cleanup(func() { _ = r.client.Close() })
	return r
}

func (r *replayRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *replayRig) write(topic string, partition int32, values ...string) {
	r.Helper()
	p, err := producer.New(r.client, producer.Config{})
	r.must(err)
	for _, value := range values {
		record := ottla.Record{Topic: topic, Key: []byte("k"), Value: []byte(value), Headers: []ottla.Header{{Key: "trace", Value: []byte("t")}}}
		r.must(p.EnqueueTo(r.ctx, partition, record, nil))
	}
	r.must(p.Close(r.ctx))
}

func (r *replayRig) run(ctx context.Context, cfg consumer.Config, handle consumer.Handler) {
	r.Helper()
	c, err := consumer.New(r.client, cfg)
	r.must(err)
	r.must(errors.Join(c.Run(ctx, handle), c.Close(r.ctx), r.ctx.Err()))
}

func (r *replayRig) service(group string, retryTopics ...string) consumer.Config {
	cfg := consumer.Config{Group: group, Topics: []string{r.orders}, Failure: consumer.FailurePolicy{DeadLetterTopic: r.dead}}
	for _, topic := range retryTopics {
		cfg.Failure.RetryTopics = append(cfg.Failure.RetryTopics, consumer.RetryTopic{Topic: topic, Delay: time.Hour})
	}
	return cfg
}

// failAll makes a dead letter of every order that the group has not read.
func (r *replayRig) failAll(cfg consumer.Config) {
	r.Helper()
	cfg.Stop = consumer.Latest()
	r.run(r.ctx, cfg, func(context.Context, consumer.Message) error { return consumer.Permanent(errors.New("declined")) })
}

func describeOrder(m consumer.Message) string {
	return fmt.Sprintf("%d/%d %s=%s %d", m.Partition, m.Offset, m.Key, m.Value, len(m.Headers))
}

// wantOrders compares the values of partition 1, and checks that the other is empty.
func (r *replayRig) wantOrders(values ...string) {
	r.Helper()
	var got, want []string
	for offset, value := range values {
		want = append(want, fmt.Sprintf("1/%d k=%s 1", offset, value))
	}
	r.run(r.ctx, consumer.Config{Standalone: true, Topics: []string{r.orders}, Stop: consumer.Latest()}, func(_ context.Context, m consumer.Message) error {
		got = append(got, describeOrder(m))
		return nil
	})
	if !slices.Equal(got, want) {
		r.Fatalf("the orders are %.30q, want %.30q", got, want)
	}
}

// replay runs the command, whose output or error must contain want.
func (r *replayRig) replay(want string, args ...string) {
	r.Helper()
	var out strings.Builder
	cmd := rootCommand()
	cmd.SetArgs(append([]string{"replay", r.dead, "--brokers", strings.Join(r.Addrs(), ",")}, args...))
	cmd.SetIn(strings.NewReader(""))
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	if err := cmd.ExecuteContext(r.ctx); err != nil {
		out.WriteString("error: " + err.Error())
	}
	if !strings.Contains(out.String(), want) {
		r.Fatalf("replay %v printed\n%s\nwant %q", args, &out, want)
	}
}

func TestBehaviourReplayGoesOnWhereItStopped(t *testing.T) {
	r := newReplayRig(t)
	r.write(r.orders, 1, "a", "b", "c")
	billing := r.Group(t)
	r.failAll(r.service(billing))

	r.replay(fmt.Sprintf(`[{"topic":%q,"group":%q,"letters":3,"to":%[1]q,"last_error":"declined"}]`, r.orders, billing), "--dry-run", "--json")
	r.replay("error: this would send 3 dead letters back")
	r.replay("there are no dead letters", "--to", "1h", "--yes")
	r.replay("error: --from 2 is after --to 1", "--from", "2", "--to", "1")
	r.wantOrders("a", "b", "c")
	r.replay("sent 2 dead letters", "--from", "1h", "--to", "2", "--yes")
	r.replay("sent 1 dead letter", "--from", "1h", "--yes")
	r.replay("sent 1 dead letter", "--again", "--to", "1", "--yes")
	r.replay("there are no dead letters", "--yes")
	r.wantOrders("a", "b", "c", "a", "b", "c", "a")

	r.write(r.dead, 0, "stray")
	r.replay("it is not a dead letter", "--yes")
}

func TestBehaviourReplayReachesOnlyTheGroupThatFailed(t *testing.T) {
	r := newReplayRig(t)
	billing, audit := r.service(r.Group(t), r.retry), r.service(r.Group(t))
	r.write(r.orders, 1, "a")
	r.failAll(audit)
	r.failAll(billing)

	r.replay("does not read", "--retry-topic", r.retry, "--yes")
	r.replay("sent 1 dead letter", "--retry-topic", r.retry, "--group", billing.Group, "--yes")
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	r.run(ctx, billing, func(_ context.Context, m consumer.Message) error {
		if got := describeOrder(m); got != "1/0 k=a 1" || m.Topic != r.orders {
			t.Errorf("the handler got %q of %s", got, m.Topic)
		}
		stop()
		return nil
	})
	r.wantOrders("a")
	r.replay(fmt.Sprintf(`[{"topic":%q,"group":%q,"letters":1,"to":%[1]q,"last_error":"declined"}]`, r.orders, audit.Group), "--dry-run", "--json")
}

func TestBehaviourReplayReadsAnOmittedValueOrRefuses(t *testing.T) {
	r := newReplayRig(t)
	large := make([]byte, 50_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	r.write(r.orders, 1, "a", string(large))
	r.failAll(r.service(r.Group(t)))
	r.replay("sent 2 dead letters", "--yes")
	r.wantOrders("a", string(large), "a", string(large))

	r.must(admin.New(r.client).DeleteRecords(r.ctx, map[metadata.TopicPartition]int64{{Topic: r.orders, Partition: 1}: 4}))
	r.replay("it is no longer there", "--again", "--yes")
	r.wantOrders()
}

func TestBehaviourReplayResumesAtTheLetterThatWasRefused(t *testing.T) {
	r := newReplayRig(t)
	long := strings.Repeat("x", 5000)
	r.write(r.orders, 1, "a", long, "c")
	r.failAll(r.service(r.Group(t)))
	r.replay("stopped after 1 of 3 dead letters", "--yes", "-X", "max.request.size=4000")
	r.replay("sent 2 dead letters", "--yes")
	r.wantOrders("a", long, "c", "a", long, "c")
}
