package consumer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

// live returns a rig on Ottla's broker or on Kafka, whichever the tests are run against.
func live(t *testing.T) (*rig, *testcluster.Cluster) {
	t.Helper()
	t.Parallel()
	cluster := testcluster.Start(t)
	cfg := cluster.Config()
	cfg.Metadata = metadata.Config{RefreshBackoff: 20 * time.Millisecond, Expiry: 200 * time.Millisecond}
	r := newRig(t, cfg)
	r.maxWait = 50 * time.Millisecond // a new partition waits, in real time, for the fetch that is parked
	return r, cluster
}

type byHand = map[metadata.TopicPartition]consumer.Position

func TestBehaviourRecordsArriveAsTheyWereSent(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	now := time.UnixMilli(time.Now().UnixMilli())
	records := []ottla.Record{
		{Topic: topic, Time: now, Key: []byte("k"), Value: bytes.Repeat([]byte("compressible "), 100)},
		{Topic: topic, Time: now.Add(-time.Second), Key: []byte{}, Value: nil},
		{Topic: topic, Time: now, Key: nil, Value: []byte{}, Headers: []ottla.Header{
			{Key: "a", Value: []byte("1")}, {Key: "a", Value: nil}, {Key: "", Value: []byte{}},
		}},
	}
	var want []ottla.Record
	for _, codec := range []compress.Codec{compress.None, compress.Gzip, compress.Snappy, compress.LZ4, compress.Zstd} {
		r.writeWith(producer.Config{Compression: codec}, tp(topic, 0), records...)
		want = append(want, records...)
	}

	polled, _ := r.read(r.consumer(consumer.Config{Topics: []string{topic}}), len(want))
	var handled tally
	r.run(r.consumer(consumer.Config{Topics: []string{topic}}), handled.handle)
	r.awaitCount(&handled, len(want))
	for i := range want {
		for _, m := range []consumer.Message{polled[i], polled[i].Clone(), handled.all()[i]} {
			if diff := cmp.Diff(want[i], m.Record); diff != "" || m.Offset != int64(i) {
				t.Errorf("record %d came at offset %d, and differs by:\n%s", i, m.Offset, diff)
			}
		}
	}
}

func TestBehaviourCommitCoversOnlyWhatAllHasYielded(t *testing.T) {
	r, cluster := live(t)
	topic, name := cluster.Topic(t, 1), cluster.Group(t)
	r.fill(topic, 1, 10, 0)
	cfg := consumer.Config{Group: name, Topics: []string{topic}}
	c := r.consumer(cfg)

	unread := r.poll(c)
	r.must(c.Commit(r.ctx, unread))
	r.expectCommitted(name, tp(topic, 0), 0)

	first := r.expect(c, 0, 1, 2)
	if got := slices.Collect(unread.All()); len(got) > 0 {
		t.Errorf("an old batch yielded %v, which the next Poll had taken over", offsetsOf(got))
	}
	r.must(c.Commit(r.ctx, first))
	r.expectCommitted(name, tp(topic, 0), 3)

	r.must(c.Commit(r.ctx, r.expect(c, 3, 4)))
	r.must(c.Commit(r.ctx, first))
	r.expectCommitted(name, tp(topic, 0), 5)

	r.expect(c, 5, 6)
	r.must(c.Close(r.ctx))
	r.expect(r.consumer(cfg), span(5, 10)...)
}

func TestBehaviourStartingPositions(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	base := time.Now().Add(-time.Hour)
	records := numbered(5, 0)
	for i := range records {
		records[i].Time = base.Add(time.Duration(i) * time.Minute)
	}
	r.write(tp(topic, 0), records...)

	starts := []struct {
		at   consumer.Position
		want int64
	}{
		{consumer.Position{}, 0}, {consumer.Earliest(), 0}, {consumer.AtOffset(3), 3},
		{consumer.AtTime(base.Add(90 * time.Second)), 2}, {consumer.AtTime(time.Time{}), 0},
		{consumer.Latest(), 5}, {consumer.AtTime(base.Add(30 * time.Minute)), 5},
	}
	tallies := make([]tally, len(starts))
	for i, start := range starts {
		c := r.consumer(consumer.Config{Topics: []string{topic}, Start: start.at})
		r.run(c, tallies[i].handle)
		r.await("it has a position", func() bool { return position(c) >= 0 })
	}
	r.write(tp(topic, 0), ottla.Record{})
	for i, start := range starts {
		r.awaitCount(&tallies[i], 1)
		if got := tallies[i].all()[0].Offset; got != start.want {
			t.Errorf("start %d began at offset %d, want %d", i, got, start.want)
		}
	}
}

// position returns that of the consumer's first partition, or -1.
func position(c *consumer.Consumer) int64 {
	if partitions := c.Status().Partitions; len(partitions) > 0 {
		return partitions[0].Position
	}
	return -1
}

func TestBehaviourSeekPauseAndResume(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 2)
	a, b := tp(topic, 0), tp(topic, 1)
	r.write(a, numbered(10, 0)...)
	c := r.consumer(consumer.Config{Topics: []string{topic}, Fetch: consumer.FetchConfig{MaxWait: 20 * time.Millisecond}})

	var got []int64
	for m := range r.poll(c).All() {
		if got = append(got, m.Offset); m.Offset == 2 {
			r.must(c.Pause(a))
		}
	}
	if !slices.Equal(got, span(0, 3)) {
		t.Fatalf("All yielded %v around a pause at 2", got)
	}
	r.write(b, numbered(1, 0)...)
	if messages, _ := r.read(c, 1); messages[0].Partition != 1 {
		t.Fatal("a paused partition was delivered")
	}
	r.must(c.Resume(a))
	r.expect(c, 3, 4)
	r.must(c.Seek(a, consumer.AtOffset(8)))
	r.expect(c, 8, 9)
	r.must(c.Seek(a, consumer.Earliest()))
	r.expect(c, span(0, 10)...)
	if err := c.Seek(tp(topic, 7), consumer.Earliest()); !errors.Is(err, consumer.ErrNotOwned) {
		t.Errorf("Seek on a partition that is not held: %v", err)
	}
}

func TestBehaviourSubscriptionChangesWhileRunning(t *testing.T) {
	for _, kind := range []string{"standalone", "group"} {
		t.Run(kind, func(t *testing.T) {
			r, cluster := live(t)
			one, two, prefix := cluster.Topic(t, 1), cluster.Topic(t, 2), cluster.Name(t)
			r.fill(one, 1, 1, 0)
			r.fill(two, 2, 3, 0)
			cfg := consumer.Config{Topics: []string{one}}
			if kind == "group" {
				cfg.Group = cluster.Group(t)
			}
			c := r.consumer(cfg)
			var handled tally
			running := r.run(c, handled.handle)
			r.awaitCount(&handled, 1)

			r.must(c.Assign(byHand{tp(two, 1): consumer.AtOffset(2)}))
			r.awaitCount(&handled, 2)

			r.must(c.SubscribePattern(regexp.MustCompile(prefix + "-[ab]")))
			for _, suffix := range []string{"-ab", "-a"} {
				cluster.CreateTopic(t, prefix+suffix, 1)
				r.fill(prefix+suffix, 1, 1, 0)
			}
			r.awaitCount(&handled, 3)
			r.must(running.stop())

			var got []string
			for _, m := range handled.all() {
				got = append(got, fmt.Sprint(m.TopicPartition(), "@", m.Offset))
			}
			if want := []string{one + "-0@0", two + "-1@2", prefix + "-a-0@0"}; !slices.Equal(got, want) {
				t.Errorf("handled %v, want %v", got, want)
			}
		})
	}
}

func TestBehaviourFollowsTopicsAndPartitionsAsTheyComeAndGo(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Name(t)
	c := r.consumer(consumer.Config{Topics: []string{topic}, Start: consumer.Latest()})
	var handled tally
	r.run(c, handled.handle)
	r.await("the missing topic shows", func() bool { return errors.Is(c.Status().Reason, protocol.ErrUnknownTopicOrPartition) })
	r.expectMentions(c.Status().Reason, topic)

	cluster.CreateTopic(t, topic, 1)
	r.fill(topic, 1, 3, 0)
	r.awaitCount(&handled, 3)
	r.await("it is ready", func() bool { return c.Status().Ready })

	grow := kmsg.NewPtrCreatePartitionsRequest()
	grow.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 2}}
	cluster.Do(t, grow)
	cluster.AwaitTopic(t, topic, 2)
	r.await("the client knows of both", func() bool { return r.client.Cluster().PartitionCount(topic) == 2 })
	r.write(tp(topic, 1), numbered(2, 0)...)
	r.awaitCount(&handled, 5)

	remove := kmsg.NewPtrDeleteTopicsRequest()
	remove.TopicNames, remove.Topics = []string{topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}
	cluster.Do(t, remove)
	r.await("the deletion shows", func() bool { return r.client.Cluster().PartitionCount(topic) == 0 && !c.Status().Ready })
	cluster.Need(t, testcluster.TopicIDs)
	cluster.CreateTopic(t, topic, 1)
	r.fill(topic, 1, 4, 0)
	r.awaitCount(&handled, 9)
	if got := offsetsOf(handled.all()[5:]); !slices.Equal(got, span(0, 4)) {
		t.Errorf("read %v from the topic made anew", got)
	}
	r.expectLogged("created again", topic)
}

func TestBehaviourPositionOutOfRangeFollowsThePolicy(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	r.fill(topic, 1, 3, 0)
	resets := make(chan consumer.Reset, 1)
	cfg := consumer.Config{Partitions: byHand{tp(topic, 0): consumer.AtOffset(99)}}
	cfg.Hooks.Reset = func(_ context.Context, reset consumer.Reset) error { resets <- reset; return nil }

	r.expect(r.consumer(cfg), 0, 1, 2)
	if reset := <-resets; reset.From != 99 || reset.To != 0 || !errors.Is(reset.Cause, protocol.ErrOffsetOutOfRange) {
		t.Errorf("reported %+v", reset)
	}
	r.expectLogged(topic, "from=99", "to=0")

	cfg.OutOfRange = consumer.ResetToLatest
	r.run(r.consumer(cfg), new(tally).handle)
	if reset := <-resets; reset.To != 3 {
		t.Errorf("reported %+v, want a move to 3", reset)
	}

	cfg.OutOfRange = consumer.NoReset
	strict := r.consumer(cfg)
	_, err := strict.Poll(r.ctx)
	if !errors.Is(err, protocol.ErrOffsetOutOfRange) {
		t.Fatalf("Poll: %v", err)
	}
	r.expectMentions(err, topic, "partition 0", "offset 99")
	r.must(strict.Seek(tp(topic, 0), consumer.AtOffset(1)))
	r.expect(strict, 1, 2)
}

func TestBehaviourBatchLargerThanEveryLimitIsDelivered(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 2)
	large := ottla.Record{Value: make([]byte, 300<<10)}
	_, _ = rand.Read(large.Value)
	for p := range 2 {
		for _, record := range []ottla.Record{{}, large, {}} {
			r.write(tp(topic, p), record)
		}
	}
	cfg := consumer.Config{Topics: []string{topic}, Fetch: consumer.FetchConfig{BufferBytes: 16 << 10, PartitionBytes: 1 << 10}}
	polled, _ := r.read(r.consumer(cfg), 6)
	var handled tally
	cfg.Concurrency = 4
	r.run(r.consumer(cfg), handled.handle)
	r.awaitCount(&handled, 6)
	for _, m := range append(polled, handled.all()...) {
		if (m.Offset == 1) != bytes.Equal(m.Value, large.Value) {
			t.Errorf("offset %d has %d bytes", m.Offset, len(m.Value))
		}
	}
}

func TestBehaviourLogAppendTimeIsTheMessagesTime(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1, "message.timestamp.type=LogAppendTime")
	before := time.Now().Add(-time.Minute)
	old := ottla.Record{Time: before.AddDate(-1, 0, 0), Value: make([]byte, 1000)}
	older := ottla.Record{Time: before.AddDate(-2, 0, 0), Value: make([]byte, 1000)}
	r.write(tp(topic, 0), old, older)
	r.writeWith(producer.Config{Compression: compress.Zstd}, tp(topic, 0), older, old)

	messages, _ := r.read(r.consumer(consumer.Config{Topics: []string{topic}, Start: consumer.AtTime(before)}), 4)
	for i, m := range messages {
		if m.Offset != int64(i) || m.Time.Before(before) || m.Time.After(time.Now()) {
			t.Errorf("message %d has offset %d and time %v", i, m.Offset, m.Time)
		}
	}
}

func TestBehaviourEveryPartitionGetsItsTurn(t *testing.T) {
	const partitions, batches = 20, 12
	r, cluster := live(t)
	topic := cluster.Topic(t, partitions)
	p := r.producer(producer.Config{})
	for range batches {
		for partition := range int32(partitions) {
			r.must(p.EnqueueTo(r.ctx, partition, ottla.Record{Topic: topic, Value: make([]byte, 2000)}, nil))
		}
		r.must(p.Flush(r.ctx))
	}
	c := r.consumer(consumer.Config{Topics: []string{topic}, Fetch: consumer.FetchConfig{BufferBytes: 20 << 10}})
	served := map[int32]bool{}
	for polls := 0; len(served) < partitions; polls++ {
		if polls > 4*partitions {
			t.Fatalf("after %d fetches of one batch each, only %d partitions have been served", polls, len(served))
		}
		messages, _ := r.read(c, 1)
		served[messages[0].Partition] = true
		if polls%3 == 0 {
			r.must(c.Pause(messages[0].TopicPartition()))
			r.must(c.Resume(messages[0].TopicPartition()))
		}
	}
}

func TestBehaviourChosenOffsetsAreCommittedWithMetadata(t *testing.T) {
	r, cluster := live(t)
	topic, name := cluster.Topic(t, 2), cluster.Group(t)
	r.fill(topic, 1, 5, 0)
	cfg := consumer.Config{Group: name, Partitions: byHand{tp(topic, 0): {}}}
	c := r.consumer(cfg)
	messages, _ := r.read(c, 5)

	chosen := messages[1].Next()
	chosen.Metadata = "half way"
	err := c.CommitOffsets(r.ctx, map[metadata.TopicPartition]ottla.Offset{tp(topic, 0): chosen, tp(topic, 1): {Offset: 1}})
	if !errors.Is(err, consumer.ErrNotOwned) {
		t.Errorf("committing a partition that is not held: %v", err)
	}
	got, err := c.Committed(r.ctx, tp(topic, 0), tp(topic, 1))
	r.must(err)
	if diff := cmp.Diff(map[metadata.TopicPartition]ottla.Offset{tp(topic, 0): chosen}, got); diff != "" {
		t.Error(diff)
	}
	r.expect(r.consumer(cfg), 2, 3, 4)
}
