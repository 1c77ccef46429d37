package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("transactions", "transactions that one producer commits a second, beside franz-go", benchTransactions)
}

// txShape is what each transaction writes: so many records of 100 bytes, over so many partitions.
type txShape struct{ records, partitions int }

// txClient returns a function that commits one transaction, and one that closes the client.
type txClient func(ctx context.Context, addrs []string, topic string, shape txShape) (commit func() error, stop func(), err error)

func benchTransactions(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	runs, each := e.size(5, 1), time.Duration(e.size(800, 30))*time.Millisecond
	rows := []string{"records\tpartitions\tOttla\tfranz-go\tratio"}
	for _, shape := range []txShape{{1, 1}, {60, 6}, {1000, 6}} {
		var rates [2][]float64
		for run := range 2 * runs {
			who := (run + run/2) % 2 // each goes first in turn
			rate, err := commitRate(ctx, c, []txClient{ottlaTransactions, franzTransactions}[who], shape, each)
			if err != nil {
				return err
			}
			rates[who] = append(rates[who], rate)
		}
		ours, theirs := median(rates[0]), median(rates[1])
		rows = append(rows, fmt.Sprintf("%d\t%d\t%.0f/s\t%.0f/s\t%.2fx", shape.records, shape.partitions, ours, theirs, ours/theirs))
	}
	e.table(rows...)
	e.printf("\nMedians of %d runs of %v each, uncompressed. A reader of committed records has counted each run's.\n", runs, each)
	return nil
}

func commitRate(ctx context.Context, c *cluster, client txClient, shape txShape, duration time.Duration) (float64, error) {
	topic, err := c.topic(ctx, shape.partitions)
	if err != nil {
		return 0, err
	}
	commit, stop, err := client(ctx, c.addrs, topic, shape)
	if err != nil {
		return 0, err
	}
	defer stop()
	if err := commit(); err != nil { // connections and metadata are not what is measured
		return 0, err
	}
	count, start := 0, time.Now()
	for ; count == 0 || time.Since(start) < duration; count++ {
		if err := commit(); err != nil {
			return 0, err
		}
	}
	rate := float64(count) / time.Since(start).Seconds()
	return rate, expectCommitted(ctx, c, topic, (count+1)*shape.records)
}

func expectCommitted(ctx context.Context, c *cluster, topic string, want int) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: c.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	reader, err := consumer.New(client, consumer.Config{Standalone: true, Topics: []string{topic}})
	got := 0
	for err == nil && got < want {
		var batch *consumer.Batch
		batch, err = reader.Poll(ctx)
		for range batch.All() {
			got++
		}
	}
	if got != want {
		return errors.Join(fmt.Errorf("%d records were committed, and a reader got %d", want, got), err)
	}
	return nil
}

func ottlaTransactions(ctx context.Context, addrs []string, topic string, shape txShape) (func() error, func(), error) {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: addrs})
	if err != nil {
		return nil, nil, err
	}
	p, err := producer.NewTransactional(ctx, client, topic, producer.Config{})
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	record := ottla.Record{Topic: topic, Value: make([]byte, 100)}
	write := func(ctx context.Context, tx *producer.Tx) (err error) {
		for i := 0; i < shape.records && err == nil; i++ {
			err = tx.EnqueueTo(ctx, int32(i%shape.partitions), record, nil)
		}
		return err
	}
	return func() error { return p.Transact(ctx, write) }, func() { client.Close() }, nil
}

func franzTransactions(ctx context.Context, addrs []string, topic string, shape txShape) (func() error, func(), error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.TransactionalID(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		// Its best case: by default it sleeps for 20 ms while the last transaction's markers are written.
		kgo.ConcurrentTransactionsBackoff(time.Millisecond))
	if err != nil {
		return nil, nil, err
	}
	value := make([]byte, 100)
	return func() error {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		var first kgo.FirstErrPromise
		for i := range shape.records {
			client.Produce(ctx, &kgo.Record{Topic: topic, Partition: int32(i % shape.partitions), Value: value}, first.Promise())
		}
		if err := errors.Join(client.Flush(ctx), first.Err()); err != nil {
			return err
		}
		return client.EndTransaction(ctx, kgo.TryCommit)
	}, client.Close, nil
}
