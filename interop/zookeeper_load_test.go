//go:build unix

package interop_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

const loadPartitions = 3

// lane is a partition that one producer fills with 0, 1, 2 and so on, so each
// number belongs at its own offset and any loss, repeat or swap shows at once.
type lane struct {
	metadata.TopicPartition
	send func(value []byte, done func(offset int64, err error))

	acknowledged, read atomic.Int64
	committed          atomic.Int64 // the highest commit that was acknowledged
}

// load is franz-go and our SDK writing a topic each, and a group that reads and commits both.
type load struct {
	cluster           *testcluster.Cluster
	group             string
	topics            []string
	lanes             map[metadata.TopicPartition]*lane
	stopWriting, stop context.CancelFunc
	writing, reading  sync.WaitGroup
}

func startLoad(t *testing.T, cluster *testcluster.Cluster) *load {
	l := &load{cluster: cluster, group: cluster.Group(t), lanes: map[metadata.TopicPartition]*lane{}}
	l.topics = []string{cluster.Topic(t, loadPartitions), cluster.Topic(t, loadPartitions)}
	// Short timeouts, so that the clients give up on a paused node while it is still paused.
	// A kill can meet a connection's first request, which franz-go by default takes for missing SASL.
	franz := connectFranz(t, cluster, kgo.AlwaysRetryEOF(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second), kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))
	config := cluster.Config()
	config.RequestTimeout, config.Logger = 2*time.Second, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	client, err := ottla.Connect(testContext(t), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	p, err := producer.New(client, producer.Config{Linger: -1})
	if err != nil {
		t.Fatal(err)
	}
	c, err := consumer.New(client, consumer.Config{Group: l.group, Topics: l.topics})
	if err != nil {
		t.Fatal(err)
	}

	var reading, writing context.Context
	reading, l.stop = context.WithCancel(t.Context())
	writing, l.stopWriting = context.WithCancel(reading)
	for i := range int32(loadPartitions) {
		l.add(l.topics[0], i, func(value []byte, done func(int64, error)) {
			franz.Produce(reading, &kgo.Record{Topic: l.topics[0], Partition: i, Value: value}, func(r *kgo.Record, err error) { done(r.Offset, err) })
		})
		l.add(l.topics[1], i, func(value []byte, done func(int64, error)) {
			err := p.EnqueueTo(reading, i, ottla.Record{Topic: l.topics[1], Value: value}, func(r producer.Receipt, err error) { done(r.Offset, err) })
			if err != nil {
				done(-1, err)
			}
		})
	}
	for _, lane := range l.lanes {
		l.writing.Go(func() { lane.write(writing, reading, t) })
	}
	observer := kadm.NewClient(franz)
	l.reading.Go(func() { l.consume(reading, t, c) })
	l.reading.Go(func() { l.watchCommits(reading, t, observer) })
	t.Cleanup(func() { l.writing.Wait(); l.reading.Wait() })
	return l
}

func (l *load) add(topic string, partition int32, send func([]byte, func(int64, error))) {
	tp := metadata.TopicPartition{Topic: topic, Partition: partition}
	l.lanes[tp] = &lane{TopicPartition: tp, send: send}
}

// write keeps records in flight until writing ends, and then waits for their answers.
func (l *lane) write(writing, waiting context.Context, t *testing.T) {
	window, pace := make(chan struct{}, 200), time.NewTicker(2*time.Millisecond)
	defer pace.Stop()
	for number, stopped := int64(0), 0; stopped < cap(window); number++ {
		select {
		case window <- struct{}{}:
		case <-waiting.Done():
			return
		}
		if writing.Err() != nil {
			stopped++
			continue
		}
		<-pace.C
		l.send(binary.BigEndian.AppendUint64(nil, uint64(number)), func(offset int64, err error) {
			if (err != nil || offset != number) && waiting.Err() == nil && !t.Failed() {
				t.Errorf("%v: record %d was answered with offset %d and error %v", l.TopicPartition, number, offset, err)
			}
			l.acknowledged.Add(1)
			<-window
		})
	}
}

func (l *load) consume(ctx context.Context, t *testing.T, c *consumer.Consumer) {
	defer c.Close(ctx)
	for {
		batch, err := c.Poll(ctx)
		if err == nil {
			err = l.checkAndCommit(ctx, c, batch)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil && !errors.Is(err, consumer.ErrNotOwned) {
			t.Errorf("the group: %v", err)
			return
		}
	}
}

func (l *load) checkAndCommit(ctx context.Context, c *consumer.Consumer, batch *consumer.Batch) error {
	ends := map[*lane]int64{}
	for m := range batch.All() {
		lane := l.lanes[metadata.TopicPartition{Topic: m.Topic, Partition: m.Partition}]
		number, read, committed := int64(binary.BigEndian.Uint64(m.Value)), lane.read.Load(), lane.committed.Load()
		if number != m.Offset || m.Offset > read || m.Offset < committed {
			return fmt.Errorf("%v: got record %d at offset %d, having read %d and committed %d", lane.TopicPartition, number, m.Offset, read, committed)
		}
		lane.read.Store(max(read, m.Offset+1))
		ends[lane] = m.Offset + 1
	}
	if err := c.Commit(ctx, batch); err != nil {
		return err
	}
	for lane, end := range ends {
		lane.committed.Store(end)
	}
	return nil
}

// watchCommits has franz-go check that no answer is below a commit acknowledged before the question.
func (l *load) watchCommits(ctx context.Context, t *testing.T, admin *kadm.Client) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		floors := map[*lane]int64{}
		for _, lane := range l.lanes {
			floors[lane] = lane.committed.Load()
		}
		offsets, err := admin.FetchOffsets(ctx, l.group)
		if err != nil || offsets.Error() != nil {
			continue // the coordinator is moving
		}
		for lane, floor := range floors {
			if found, _ := offsets.Lookup(lane.Topic, lane.Partition); found.At < floor {
				t.Errorf("%v: the commit went back from %d to %d", lane.TopicPartition, floor, found.At)
				return
			}
		}
	}
}

// awaitProgress waits until a record written from now on has been read and committed in every lane.
func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	marks := map[*lane]int64{}
	for _, lane := range l.lanes {
		marks[lane] = lane.acknowledged.Load() + 1
	}
	l.awaitCommits(t, marks)
}

func (l *load) awaitCommits(t *testing.T, marks map[*lane]int64) {
	t.Helper()
	eventually(t, func(context.Context) error {
		for lane, mark := range marks {
			if committed := lane.committed.Load(); committed < mark && !t.Failed() {
				return fmt.Errorf("%v: %d acknowledged, %d read, %d committed; waiting for %d", lane.TopicPartition, lane.acknowledged.Load(), lane.read.Load(), committed, mark)
			}
		}
		return nil
	})
}

func (l *load) stopAndVerify(t *testing.T) {
	l.stopWriting()
	l.writing.Wait()
	ends := map[*lane]int64{}
	for _, lane := range l.lanes {
		ends[lane] = lane.acknowledged.Load()
	}
	l.awaitCommits(t, ends)
	l.stop()
	l.reading.Wait()

	ctx, franz := testContext(t), connectFranz(t, l.cluster, kgo.ConsumeTopics(l.topics...))
	total := 0
	for lane, end := range ends {
		eventually(t, func(ctx context.Context) error {
			listed, err := kadm.NewClient(franz).ListEndOffsets(ctx, lane.Topic)
			if found, _ := listed.Lookup(lane.Topic, lane.Partition); err == nil && found.Offset != end {
				err = fmt.Errorf("%v: %d records were acknowledged and the log has %+v", lane.TopicPartition, end, found)
			}
			return err
		})
		total += int(end)
	}
	for _, r := range pollFranzFor(ctx, t, franz, total) {
		if number := int64(binary.BigEndian.Uint64(r.Value)); number != r.Offset {
			t.Fatalf("%s-%d: record %d is at offset %d", r.Topic, r.Partition, number, r.Offset)
		}
	}
	t.Logf("%d records", total)
}
