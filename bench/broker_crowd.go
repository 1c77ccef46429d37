package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	crowdBatchRecords  = 100
	crowdBatchInterval = 500 * time.Microsecond
	crowdSenders       = 4
)

// crowd is the clients of one broker: some writers, and a group of one member for each topic.
type crowd struct {
	topics      []string
	partitions  int // of each topic
	writers     []*kgo.Client
	connections atomic.Int64

	sent    int
	arrived atomic.Int64
	failure atomic.Pointer[error]
}

// raceCrowd gives two of Ottla's brokers the same batches at the same rate. On one they pass through
// a few clients and partitions. On the other each goes to another partition, writer and group than the last.
func raceCrowd(ctx context.Context, e *env) error {
	groups, partitions := e.size(200, 4), e.size(50, 5)
	crowds := map[string]*crowd{"plain": {partitions: costPartitions}, "crowded": {partitions: partitions}}
	var rivals []rival
	for _, size := range []struct {
		name            string
		groups, writers int
	}{{"plain", 1, crowdSenders}, {"crowded", groups, groups}} {
		r, err := e.startOttlaRival(ctx, size.name, 1)
		if err != nil {
			return err
		}
		if err := crowds[r.name].gather(ctx, e, r, size.groups, size.writers); err != nil {
			return err
		}
		rivals = append(rivals, r)
	}
	batches := groups * partitions
	e.printf("\nOne node of Ottla's takes %d batches a second, of %d small records, each read by one group.\n"+
		"A round is %d batches, spread evenly over the writers and the partitions. CPU is for writing and reading.\n",
		time.Second/crowdBatchInterval, crowdBatchRecords, batches)
	return e.runRace(ctx, brokerRace{"crowd", func(ctx context.Context, r rival, _ bool) (figures, error) {
		c, records := crowds[r.name], float64(batches*crowdBatchRecords)
		spent, err := r.spend(func() error { return c.exchange(ctx, batches) })
		return figures{
			{"CPU ns a record", float64(spent.cpu) / records}, {"records/s", records / spent.wall.Seconds()}, {"resident memory, MiB", r.residentMiB()},
			{"connections", float64(c.connections.Load())}, {"partitions", float64(len(c.topics) * c.partitions)}, {"groups", float64(len(c.topics))},
		}, err
	}}, rivals, 1, e.size(slowRounds, 1))
}

// gather makes the topics and the clients, which last as long as the benchmark.
func (c *crowd) gather(ctx context.Context, e *env, r rival, groups, writers int) error {
	w := workload{addrs: r.addrs}
	keepOpen := kgo.ConnIdleTimeout(15 * time.Minute) // or the crowd would thin out between rounds
	for range groups {
		topic, err := r.topic(ctx, c.partitions)
		if err != nil {
			return err
		}
		reader, err := newFranz(&w, kgo.WithHooks(c), keepOpen, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic))
		if err != nil {
			return err
		}
		e.cleanup(reader.Close)
		c.topics = append(c.topics, topic)
		go c.read(ctx, reader)
	}
	for range writers {
		writer, err := newFranz(&w, kgo.WithHooks(c), keepOpen, kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		if err != nil {
			return err
		}
		e.cleanup(writer.Close)
		c.writers = append(c.writers, writer)
	}
	return nil
}

func (c *crowd) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		c.connections.Add(1)
	}
}

func (c *crowd) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { c.connections.Add(-1) }

func (c *crowd) fail(err error) { c.failure.CompareAndSwap(nil, &err) }

func (c *crowd) read(ctx context.Context, reader *kgo.Client) {
	next := make([]int64, c.partitions)
	for c.failure.Load() == nil {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.fail(err) // as at the end, when nobody looks
		}
		fetches.EachRecord(func(r *kgo.Record) {
			next[r.Partition]++
			if r.Offset != next[r.Partition]-1 {
				c.fail(fmt.Errorf("%s-%d gave offset %d in place of %d", r.Topic, r.Partition, r.Offset, next[r.Partition]-1))
			}
		})
		c.arrived.Add(int64(fetches.NumRecords()))
	}
}

// exchange writes batches at the steady rate, and returns once all their records have been read.
func (c *crowd) exchange(ctx context.Context, batches int) error {
	var senders sync.WaitGroup
	began := time.Now()
	for sender := range crowdSenders {
		senders.Go(func() {
			for i := sender; i < batches && c.failure.Load() == nil; i += crowdSenders {
				time.Sleep(time.Until(began.Add(time.Duration(i) * crowdBatchInterval)))
				if err := c.write(ctx, i); err != nil {
					c.fail(err)
				}
			}
		})
	}
	senders.Wait()
	c.sent += batches * crowdBatchRecords
	for c.failure.Load() == nil && c.arrived.Load() < int64(c.sent) && sleep(ctx, time.Millisecond) {
	}
	if err := c.failure.Load(); err != nil {
		return *err
	}
	if arrived := c.arrived.Load(); arrived != int64(c.sent) {
		return errors.Join(fmt.Errorf("%d of %d records arrived", arrived, c.sent), ctx.Err())
	}
	return nil
}

func (c *crowd) write(ctx context.Context, batch int) error {
	writer := c.writers[batch%len(c.writers)]
	key := letters(costKeySize)
	value := letters(costValueSize)
	done := func(_ *kgo.Record, err error) {
		if err != nil {
			c.fail(err)
		}
	}
	records := make([]kgo.Record, crowdBatchRecords)
	for i := range records {
		records[i] = kgo.Record{Topic: c.topics[batch%len(c.topics)], Partition: int32(batch / len(c.topics) % c.partitions), Key: key, Value: value}
		writer.Produce(ctx, &records[i], done)
	}
	return writer.Flush(ctx)
}
