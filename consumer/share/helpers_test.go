package share_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/share"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// queue is a topic of jobs, a share group and a dead-letter topic. Each job's value is its number.
type queue struct {
	*testing.T
	ctx                context.Context
	config             ottla.Config
	client             *ottla.Client
	topic, group, dead string
	written            int

	mu         sync.Mutex
	deliveries map[int][]int // It has the delivery count of each call, by job.
	finished   map[int]int
}

func newQueue(t *testing.T, config ottla.Config, patience time.Duration) *queue {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	q := &queue{T: t, ctx: ctx, config: config, deliveries: map[int][]int{}, finished: map[int]int{}}
	q.client = q.connect()
	return q
}

// onCluster returns a queue on the cluster of the behaviour suite.
func onCluster(t *testing.T, partitions int) *queue {
	t.Parallel()
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.ShareGroups)
	q := newQueue(t, cluster.Config(), 2*time.Minute)
	q.topic, q.dead = cluster.Topic(t, partitions), cluster.Topic(t, 1)
	q.group = cluster.Group(t)
	return q
}

// simulate runs a test on a cluster in memory, with a clock that moves only when all is quiet.
func simulate(t *testing.T, nodes, partitions int, test func(*queue, *brokertest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, Nodes: nodes, Topics: map[string]int{"jobs": partitions, "dead": 1}})
		q := newQueue(t, cluster.ClientConfig(), time.Hour)
		q.topic, q.dead = "jobs", "dead"
		q.group = "workers"
		test(q, cluster)
	})
}

func (q *queue) must(err error) {
	q.Helper()
	if err != nil {
		q.Fatal(err)
	}
}

func (q *queue) connect() *ottla.Client {
	q.Helper()
	client, err := ottla.Connect(q.ctx, q.config)
	q.must(err)
	q.Cleanup(func() { _ = client.Close() })
	return client
}

func (q *queue) nextJob() ottla.Record {
	q.written++
	value := []byte(strconv.Itoa(q.written - 1))
	return ottla.Record{Topic: q.topic, Key: value, Value: value}
}

func (q *queue) write(count int) {
	q.Helper()
	p, err := producer.New(q.client, producer.Config{})
	q.must(err)
	jobs := make([]ottla.Record, count)
	for i := range jobs {
		jobs[i] = q.nextJob()
	}
	_, err = p.SendAll(q.ctx, jobs...)
	q.must(err)
	q.must(p.Close(q.ctx))
}

// trySet changes a setting of the group, and waits until it is in force.
func (q *queue) trySet(name, value string) error {
	client := (*core.Client)(q.client)
	response, err := client.DoAny(q.ctx, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}})
	q.must(err)
	if err := protocol.ErrorFor(response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode); err != nil {
		return err
	}
	q.await("the setting", func() bool {
		response, err := client.DoAny(q.ctx, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.group, ConfigNames: []string{name},
		}}})
		q.must(err)
		return *response.(*kmsg.DescribeConfigsResponse).Resources[0].Configs[0].Value == value
	})
	return nil
}

func (q *queue) await(what string, done func() bool) {
	q.Helper()
	for !done() {
		if core.Sleep(q.ctx, 20*time.Millisecond) != nil {
			q.Fatalf("gave up waiting for %s; the deliveries are %.500s", what, fmt.Sprint(q.calls()))
		}
	}
}

// worker is a Run in progress, with a client of its own.
type worker struct {
	*share.Consumer
	client *ottla.Client
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

// start begins at the earliest job, and notes each call and success.
func (q *queue) start(cfg share.Config, handle func(ctx context.Context, job int) error) *worker {
	q.Helper()
	cfg.Start = consumer.Earliest()
	return q.startAsIs(cfg, handle)
}

func (q *queue) startAsIs(cfg share.Config, handle func(ctx context.Context, job int) error) *worker {
	q.Helper()
	cfg.Group, cfg.Topics = q.group, append(cfg.Topics, q.topic)
	w := &worker{client: q.connect(), ended: make(chan struct{})}
	w.Consumer, w.err = share.New(w.client, cfg)
	q.must(w.err)
	ctx, cancel := context.WithCancel(q.ctx)
	w.cancel = cancel
	go func() {
		defer close(w.ended)
		w.err = w.Run(ctx, consumer.JSON(func(ctx context.Context, _ consumer.Message, job int) error {
			count, _ := share.Delivery(ctx)
			q.mu.Lock()
			q.deliveries[job] = append(q.deliveries[job], count)
			q.mu.Unlock()
			if err := handle(ctx, job); err != nil {
				return err
			}
			q.mu.Lock()
			defer q.mu.Unlock()
			q.finished[job]++
			return nil
		}))
	}()
	q.Cleanup(func() {
		_ = w.Close(ctx)
		<-w.ended
	})
	return w
}

func (w *worker) wait() error {
	<-w.ended
	return w.err
}

func (w *worker) stop() error {
	w.cancel()
	return w.wait()
}

func succeed(context.Context, int) error { return nil }

func take(d time.Duration) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error { return core.Sleep(ctx, d) }
}

func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func (q *queue) calls() map[int][]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls := map[int][]int{}
	for job, counts := range q.deliveries {
		calls[job] = slices.Clone(counts)
	}
	return calls
}

func (q *queue) awaitStarted(jobs int) {
	q.Helper()
	q.await(fmt.Sprint(jobs, " jobs to start"), func() bool { return len(q.calls()) >= jobs })
}

func (q *queue) awaitFinished(jobs int) {
	q.Helper()
	q.await(fmt.Sprint(jobs, " jobs to finish"), func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.finished) >= jobs
	})
}

func (q *queue) wantDeliveries(job int, want ...int) {
	q.Helper()
	if got := q.calls()[job]; !slices.Equal(got, want) {
		q.Errorf("job %d was called in the deliveries %v, want %v", job, got, want)
	}
}

// wantEachOnce wants one call of every job, in its first delivery.
func (q *queue) wantEachOnce() {
	q.Helper()
	calls := q.calls()
	for job := range q.written {
		if !slices.Equal(calls[job], []int{1}) {
			q.Fatalf("job %d was called in the deliveries %v, want only the first", job, calls[job])
		}
	}
}

// wantNothingLeft shows that the group has finished with every job so far: a new worker's first is one that is written now.
func (q *queue) wantNothingLeft() {
	q.Helper()
	q.write(1)
	q.must(q.start(share.Config{Count: 1}, func(_ context.Context, job int) error {
		if job != q.written-1 {
			return fmt.Errorf("job %d has come again", job)
		}
		return nil
	}).wait())
}

func (q *queue) deadLetters() (letters []consumer.DeadLetter) {
	q.Helper()
	c, err := consumer.New(q.client, consumer.Config{Standalone: true, Topics: []string{q.dead}, Stop: consumer.Latest()})
	q.must(err)
	defer c.Close(q.ctx)
	q.must(c.Run(q.ctx, func(_ context.Context, m consumer.Message) error {
		letter, err := consumer.ParseDeadLetter(m)
		letters = append(letters, letter)
		return err
	}))
	return letters
}
