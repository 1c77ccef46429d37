package consumer_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only matters when something is broken.
const patience = 3 * time.Minute

// rig is a client, and what a test needs around it.
type rig struct {
	*testing.T
	ctx    context.Context
	client *ottla.Client
	log    *logBook

	maxWait time.Duration // for consumers that set none
}

func newRig(t *testing.T, cfg ottla.Config) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, log: &logBook{}}
	cfg.Logger = slog.New(slog.NewTextHandler(r.log, nil))
	var err error
	r.client, err = ottla.Connect(ctx, cfg)
	r.must(err)
	t.Cleanup(func() {
		if r.client.Close(); t.Failed() {
			t.Logf("log:\n%.4000s", r.log.String())
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) consumer(cfg consumer.Config) *consumer.Consumer {
	r.Helper()
	if cfg.Group == "" {
		cfg.Standalone = true
	} else if cfg.Membership.HeartbeatInterval == 0 && cfg.Membership.Protocol == group.Classic {
		cfg.Membership.HeartbeatInterval = 50 * time.Millisecond
	}
	cfg.Fetch.MaxWait = cmp.Or(cfg.Fetch.MaxWait, r.maxWait)
	c, err := consumer.New(r.client, cfg)
	r.must(err)
	r.Cleanup(func() { _ = c.Close(r.ctx) })
	return c
}

func (r *rig) producer(cfg producer.Config) *producer.Producer {
	r.Helper()
	p, err := producer.New(r.client, cfg)
	r.must(err)
	r.Cleanup(func() { _ = p.Close(r.ctx) })
	return p
}

// write sends records to one partition, as one batch if they fit.
func (r *rig) write(to metadata.TopicPartition, records ...ottla.Record) {
	r.Helper()
	r.writeWith(producer.Config{}, to, records...)
}

func (r *rig) writeWith(cfg producer.Config, to metadata.TopicPartition, records ...ottla.Record) {
	r.Helper()
	cfg.Linger = time.Minute
	p, err := producer.New(r.client, cfg)
	r.must(err)
	for _, record := range records {
		record.Topic = to.Topic
		r.must(p.EnqueueTo(r.ctx, to.Partition, record, nil))
	}
	r.must(p.Close(r.ctx))
}

// fill writes count records to each of the first partitions of a topic.
func (r *rig) fill(topic string, partitions, count, keys int) {
	r.Helper()
	for p := range partitions {
		r.write(tp(topic, p), numbered(count, keys)...)
	}
}

// numbered returns records whose values count from 0, and whose keys cycle. With no keys they are nil.
func numbered(count, keys int) []ottla.Record {
	records := make([]ottla.Record, count)
	for i := range records {
		records[i].Value = []byte(strconv.Itoa(i))
		if keys > 0 {
			records[i].Key = fmt.Appendf(nil, "k%d", i%keys)
		}
	}
	return records
}

// keyed returns a record for each letter, with that letter as its key.
func keyed(letters string) (records []ottla.Record) {
	for _, letter := range letters {
		records = append(records, ottla.Record{Key: []byte{byte(letter)}})
	}
	return records
}

func tp(topic string, partition int) metadata.TopicPartition {
	return metadata.TopicPartition{Topic: topic, Partition: int32(partition)}
}

func (r *rig) poll(c *consumer.Consumer) *consumer.Batch {
	r.Helper()
	batch, err := c.Poll(r.ctx)
	r.must(err)
	return batch
}

// read polls until it has exactly count messages, and returns the last batch too.
func (r *rig) read(c *consumer.Consumer, count int) (messages []consumer.Message, last *consumer.Batch) {
	r.Helper()
	for len(messages) < count {
		last = r.poll(c)
		for m := range last.All() {
			if messages = append(messages, m); len(messages) == count {
				break
			}
		}
	}
	return messages, last
}

// expect reads messages and compares their offsets.
func (r *rig) expect(c *consumer.Consumer, want ...int64) *consumer.Batch {
	r.Helper()
	messages, last := r.read(c, len(want))
	if got := offsetsOf(messages); !slices.Equal(got, want) {
		r.Fatalf("read offsets %v, want %v", got, want)
	}
	return last
}

func offsetsOf(messages []consumer.Message) (offsets []int64) {
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

// span returns the offsets from one up to another.
func span(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}

// committed asks the cluster for a group's offset, and gives -1 if there is none.
func (r *rig) committed(name string, partition metadata.TopicPartition) int64 {
	r.Helper()
	member, err := membership.NewMember(r.client, name, group.Config{})
	r.must(err)
	defer member.Close(r.ctx)
	offsets, err := member.Committed(r.ctx, []metadata.TopicPartition{partition})
	r.must(err)
	if offset, ok := offsets[partition]; ok {
		return offset.Offset
	}
	return -1
}

func (r *rig) expectCommitted(name string, partition metadata.TopicPartition, want int64) {
	r.Helper()
	if got := r.committed(name, partition); got != want {
		r.Fatalf("%v is committed at %d, want %d", partition, got, want)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *rig) expectLogged(parts ...string) {
	r.Helper()
	for line := range strings.Lines(r.log.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
	r.Errorf("no line of the log has all of %q", parts)
}

func (r *rig) expectMentions(err error, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			r.Errorf("error %q does not mention %q", err, part)
		}
	}
}

// background is a Run in progress.
type background struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (r *rig) start(run func(context.Context) error) *background {
	ctx, cancel := context.WithCancel(r.ctx)
	b := &background{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		b.err = run(ctx)
	}()
	r.Cleanup(func() { _ = b.stop() })
	return b
}

func (r *rig) run(c *consumer.Consumer, handle consumer.Handler) *background {
	return r.start(func(ctx context.Context) error { return c.Run(ctx, handle) })
}

func (b *background) wait() error {
	<-b.done
	return b.err
}

func (b *background) stop() error {
	b.cancel()
	return b.wait()
}

// tally records the messages that handlers have finished.
type tally struct {
	mu       sync.Mutex
	messages []consumer.Message
}

func (t *tally) handle(_ context.Context, m consumer.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.messages = append(t.messages, m)
	return nil
}

func (t *tally) all() []consumer.Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.messages)
}

func (t *tally) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.messages)
}

func (t *tally) sorted() []int64 { return slices.Sorted(slices.Values(offsetsOf(t.all()))) }

func (r *rig) awaitCount(t *tally, count int) {
	r.Helper()
	r.await(fmt.Sprintf("%d messages are handled", count), func() bool { return t.len() >= count })
}

// expectOnceInKeyOrder checks that each partition's records were handled once each, and those of a key in order.
func (r *rig) expectOnceInKeyOrder(t *tally, partitions, count int) {
	r.Helper()
	seen, last := map[[2]int64]bool{}, map[string]int64{}
	for _, m := range t.all() {
		id, key := [2]int64{int64(m.Partition), m.Offset}, fmt.Sprintf("%d %s", m.Partition, m.Key)
		if seen[id] {
			r.Fatalf("partition %d offset %d was handled twice", m.Partition, m.Offset)
		}
		if before, ok := last[key]; ok && m.Key != nil && before > m.Offset {
			r.Fatalf("partition %d key %s: offset %d came after %d", m.Partition, m.Key, m.Offset, before)
		}
		seen[id], last[key] = true, m.Offset
	}
	if len(seen) != partitions*count {
		r.Fatalf("%d records were handled, want %d", len(seen), partitions*count)
	}
}

type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// noise returns bytes that no codec shrinks.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
