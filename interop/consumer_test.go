package interop_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// runningConsumer is a Run in progress that keeps what it is given.
type runningConsumer struct {
	*consumer.Consumer
	t    *testing.T
	stop func() // fails the test if Run did

	mu       sync.Mutex
	messages []consumer.Message
	resets   []consumer.Reset
}

func runConsumer(t *testing.T, client *ottla.Client, cfg consumer.Config) *runningConsumer {
	t.Helper()
	r := &runningConsumer{t: t}
	cfg.Standalone = cfg.Group == ""
	cfg.Hooks.Reset = func(_ context.Context, reset consumer.Reset) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.resets = append(r.resets, reset)
		return nil
	}
	var err error
	if r.Consumer, err = consumer.New(client, cfg); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		done <- r.Run(ctx, func(_ context.Context, m consumer.Message) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.messages = append(r.messages, m)
			return nil
		})
	}()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
		_ = r.Close(ctx)
	})
	t.Cleanup(r.stop)
	return r
}

func (r *runningConsumer) seen() ([]consumer.Message, []consumer.Reset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.messages), slices.Clone(r.resets)
}

func (r *runningConsumer) offsets() (offsets []int64) {
	messages, _ := r.seen()
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func (r *runningConsumer) await(what string, done func(consumer.Status) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !done(r.Status()); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s; the status is %+v", what, r.Status())
		}
	}
}

// awaitEnd waits until the consumer has no lag, with its partitions at offsets that add up to end.
func (r *runningConsumer) awaitEnd(end int64) {
	r.t.Helper()
	r.await(fmt.Sprint("there is no lag at ", end), func(status consumer.Status) bool {
		var sum int64
		for _, p := range status.Partitions {
			if sum += p.Position; p.Lag != 0 {
				return false
			}
		}
		return status.Ready && sum == end
	})
}

// transactor writes transactions with franz-go, and keeps the offsets of their records.
type transactor struct {
	t      *testing.T
	client *kgo.Client
	open   []int64
}

func newTransactor(t *testing.T, cluster *testcluster.Cluster, topic string) *transactor {
	return &transactor{t: t, client: connectFranz(t, cluster, kgo.DefaultProduceTopic(topic),
		kgo.TransactionalID(cluster.Name(t)), kgo.TransactionTimeout(patience))}
}

func (x *transactor) write() {
	x.t.Helper()
	if len(x.open) == 0 {
		if err := x.client.BeginTransaction(); err != nil {
			x.t.Fatal(err)
		}
	}
	record, err := x.client.ProduceSync(testContext(x.t), kgo.StringRecord("v")).First()
	if err != nil {
		x.t.Fatal(err)
	}
	x.open = append(x.open, record.Offset)
}

func (x *transactor) end(how kgo.TransactionEndTry) (offsets []int64) {
	x.t.Helper()
	if err := x.client.EndTransaction(testContext(x.t), how); err != nil {
		x.t.Fatal(err)
	}
	offsets, x.open = x.open, nil
	return offsets
}

func TestOnlyCommittedRecordsAreReadFromEveryOffsetOnKafka(t *testing.T) {
	cluster := realKafka(t)
	topic := cluster.Topic(t, 1)
	a, b := newTransactor(t, cluster, topic), newTransactor(t, cluster, topic)
	var committed []int64
	for _, ends := range [][2]kgo.TransactionEndTry{{true, false}, {false, true}, {false, false}, {true, true}} {
		a.write()
		b.write()
		a.write()
		if offsets := a.end(ends[0]); ends[0] {
			committed = append(committed, offsets...)
		}
		b.write()
		if offsets := b.end(ends[1]); ends[1] {
			committed = append(committed, offsets...)
		}
	}
	slices.Sort(committed)
	a.write() // and stays open
	b.write()
	b.end(kgo.TryCommit)

	client, firstOpen := connectOttla(t, cluster), a.open[0]
	for from := range firstOpen + 1 {
		r := runConsumer(t, client, consumer.Config{Topics: []string{topic}, Start: consumer.AtOffset(from)})
		r.awaitEnd(firstOpen)
		r.stop()
		first, _ := slices.BinarySearch(committed, from)
		if got := r.offsets(); !slices.Equal(got, committed[first:]) {
			t.Errorf("from offset %d: read %v, want %v", from, got, committed[first:])
		}
	}
}

func TestMarkersAreNeverDeliveredAndLeaveNoLagOnKafka(t *testing.T) {
	const transactions = 9
	cluster := realKafka(t)
	topic := cluster.Topic(t, 1)
	writer := newTransactor(t, cluster, topic)
	want := map[bool][]int64{} // by ReadUncommitted
	for i := range transactions {
		writer.write()
		commits := i%3 != 2
		offsets := writer.end(kgo.TransactionEndTry(commits))
		if want[true] = append(want[true], offsets...); commits {
			want[false] = append(want[false], offsets...)
		}
	}
	for uncommitted, offsets := range want {
		r := runConsumer(t, connectOttla(t, cluster), consumer.Config{
			Group: cluster.Group(t), Topics: []string{topic}, ReadUncommitted: uncommitted, CommitInterval: 20 * time.Millisecond,
			Fetch: consumer.FetchConfig{PartitionBytes: 1}, // one batch a reply, so every other holds only a marker
		})
		r.awaitEnd(2 * transactions)
		r.await("the last marker is committed", func(s consumer.Status) bool { return s.Partitions[0].Committed == 2*transactions })
		if got := r.offsets(); !slices.Equal(got, offsets) {
			t.Errorf("with ReadUncommitted %t: read %v, want %v", uncommitted, got, offsets)
		}
	}
}

// fetchTap keeps the Fetch requests that a client writes.
type fetchTap struct {
	mu      sync.Mutex
	fetches []tappedFetch
}

type tappedFetch struct {
	*kmsg.FetchRequest
	addr string
}

type tappedConn struct {
	net.Conn
	tap     *fetchTap
	addr    string
	written []byte
}

func connectTapped(t *testing.T, cluster *testcluster.Cluster) (*ottla.Client, *fetchTap) {
	t.Helper()
	tap, cfg := &fetchTap{}, cluster.Config()
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &tappedConn{Conn: conn, tap: tap, addr: addr}, nil
	}
	client, err := ottla.Connect(testContext(t), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client, tap
}

func (c *tappedConn) Write(data []byte) (int, error) {
	c.tap.mu.Lock()
	for c.written = append(c.written, data...); len(c.written) >= 4; {
		end := 4 + int(binary.BigEndian.Uint32(c.written))
		if end > len(c.written) {
			break
		}
		_, empty, body, err := wire.ParseRequestHeader(c.written[4:end])
		if req, ok := empty.(*kmsg.FetchRequest); ok && err == nil && req.ReadFrom(body) == nil {
			c.tap.fetches = append(c.tap.fetches, tappedFetch{req, c.addr})
		}
		c.written = c.written[end:]
	}
	c.tap.mu.Unlock()
	return c.Conn.Write(data)
}

func (tap *fetchTap) all() []tappedFetch {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return slices.Clone(tap.fetches)
}

// countingRecords have the values prefix0, prefix1 and so on, and those as their keys.
func countingRecords(topic, prefix string, count int) []ottla.Record {
	records := make([]ottla.Record, count)
	for i := range records {
		text := []byte(prefix + strconv.Itoa(i))
		records[i] = ottla.Record{Topic: topic, Key: text, Value: text}
	}
	return records
}

func TestFetchesInASessionListOnlyWhatChanged(t *testing.T) {
	t.Run("Kafka", func(t *testing.T) { checkFetchSession(t, realKafka(t)) })
	t.Run("Ottla", func(t *testing.T) { checkFetchSession(t, ottlaBroker(t)) })
}

func checkFetchSession(t *testing.T, cluster *testcluster.Cluster) {
	const partitions = 20
	topic := cluster.Topic(t, partitions)
	client, tap := connectTapped(t, cluster)
	r := runConsumer(t, client, consumer.Config{Topics: []string{topic}, Fetch: consumer.FetchConfig{MaxWait: 20 * time.Millisecond}})
	r.awaitEnd(0)
	before := len(tap.all())

	receipt := sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "", 1))[0]
	r.awaitEnd(1)
	busy := metadata.TopicPartition{Topic: topic, Partition: receipt.Partition}
	if err := r.Pause(busy); err != nil {
		t.Fatal(err)
	}
	r.await("the paused partition leaves the session", func(consumer.Status) bool {
		return slices.ContainsFunc(tap.all()[before:], func(f tappedFetch) bool { return len(f.ForgottenTopics) > 0 })
	})
	sendWithOttla(t, cluster, producer.Config{}, countingRecords(topic, "", 1))
	if err := r.Resume(busy); err != nil {
		t.Fatal(err)
	}
	r.awaitEnd(2)

	for _, f := range tap.all()[before:] {
		if f.SessionID == 0 || f.SessionEpoch <= 0 || len(f.Topics) > 0 && len(f.Topics[0].Partitions) > 1 {
			t.Errorf("a fetch in session %d, epoch %d, lists %+v", f.SessionID, f.SessionEpoch, f.Topics)
		}
	}
}
