package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("backlog", "the live heap of a slow consumer in front of a compressed backlog, beside franz-go", benchBacklog)
}

const (
	backlogPartitions = 48
	backlogValueSize  = 1 << 10
	backlogNoise      = backlogValueSize / 12 // random bytes, which make it compress about tenfold
	backlogBudget     = 64 << 20              // the consumer's default
	mebibyte          = 1 << 20
)

// A slowReader calls work for each record, with its default settings, until ctx ends.
type slowReader func(ctx context.Context, addrs []string, group, topic string, work func(value []byte)) error

func benchBacklog(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	topic, err := c.topic(ctx, backlogPartitions)
	if err != nil {
		return err
	}
	size, period := e.size(2048, 32), time.Duration(e.size(15, 1))*time.Second
	if err := writeBacklog(ctx, c.addrs, topic, size*(mebibyte/backlogValueSize)); err != nil {
		return err
	}
	e.printf("%d MiB of 1 KiB records, compressed about tenfold by zstd, on %d partitions of %s\n", size, backlogPartitions, c.name)
	e.printf("each reader takes a millisecond for every 16 records, for %v; the budget is %d MiB\n\n", period, backlogBudget/mebibyte)

	rows := []string{"reader\trecords\tpeak live heap, MiB\tof Ottla's budget"}
	for _, reader := range []struct {
		name string
		read slowReader
	}{{"Ottla, Poll", pollSlowly}, {"Ottla, Run with 8 handlers", runSlowly}, {franzName, pollSlowlyWithFranz}} {
		records, peak, err := watchHeap(ctx, period, func(ctx context.Context, work func([]byte)) error {
			return reader.read(ctx, c.addrs, c.newName(), topic, work)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", reader.name, err)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%.2fx", reader.name, records, peak/mebibyte, float64(peak)/backlogBudget))
	}
	e.table(rows...)
	return nil
}

func writeBacklog(ctx context.Context, addrs []string, topic string, count int) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{Compression: compress.Zstd})
	if err != nil {
		return err
	}
	random, record := rand.NewChaCha8([32]byte{}), ottla.Record{Topic: topic, Value: make([]byte, backlogValueSize)}
	for i := range count {
		_, _ = random.Read(record.Value[:backlogNoise]) // it cannot fail
		if err := p.EnqueueTo(ctx, int32(i/256%backlogPartitions), record, nil); err != nil {
			return err
		}
	}
	return p.Close(ctx)
}

// watchHeap runs a reader for a period from its first record, and returns the
// most by which the heap had grown after any of the collections that it forces.
func watchHeap(ctx context.Context, period time.Duration, read func(context.Context, func([]byte)) error) (records, peak int64, err error) {
	before := heapAfterCollection()
	reading, stop := context.WithTimeout(ctx, period+time.Minute)
	defer stop()
	var seen, wrong atomic.Int64
	done := make(chan error, 1)
	go func() {
		done <- read(reading, func(value []byte) {
			if len(value) != backlogValueSize {
				wrong.Add(1)
			}
			if n := seen.Add(1); n == 1 {
				time.AfterFunc(period, stop)
			} else if n%16 == 0 {
				time.Sleep(time.Millisecond)
			}
		})
	}()
	for {
		select {
		case err = <-done:
			if err == nil && (seen.Load() == 0 || wrong.Load() > 0) {
				err = fmt.Errorf("read %d records, %d of them of the wrong size", seen.Load(), wrong.Load())
			}
			return seen.Load(), peak, err
		case <-time.After(100 * time.Millisecond):
			peak = max(peak, heapAfterCollection()-before)
		}
	}
}

func heapAfterCollection() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func withBacklogConsumer(ctx context.Context, addrs []string, cfg consumer.Config, use func(*consumer.Consumer) error) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, cfg)
	if err != nil {
		return err
	}
	return use(c)
}

func pollSlowly(ctx context.Context, addrs []string, group, topic string, work func([]byte)) error {
	return withBacklogConsumer(ctx, addrs, consumer.Config{Group: group, Topics: []string{topic}}, func(c *consumer.Consumer) error {
		for {
			batch, err := c.Poll(ctx)
			if ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			for m := range batch.All() {
				work(m.Value)
			}
		}
	})
}

func runSlowly(ctx context.Context, addrs []string, group, topic string, work func([]byte)) error {
	cfg := consumer.Config{Group: group, Topics: []string{topic}, Concurrency: 8}
	turn := make(chan struct{}, 1) // keeps the handlers together as slow as the other readers
	return withBacklogConsumer(ctx, addrs, cfg, func(c *consumer.Consumer) error {
		return c.Run(ctx, func(_ context.Context, m consumer.Message) error {
			turn <- struct{}{}
			work(m.Value)
			<-turn
			return nil
		})
	})
}

func pollSlowlyWithFranz(ctx context.Context, addrs []string, group, topic string, work func([]byte)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollRecords(ctx, 500)
		if ctx.Err() != nil {
			return nil
		} else if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { work(r.Value) })
	}
}
