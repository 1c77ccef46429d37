package main

import (
	"context"
	"errors"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

const ottlaName = "Ottla"

// Ottla runs with its defaults. franz-go is given the same guarantees and linger.
func ottlaContender() contender {
	return contender{name: ottlaName, produce: produceWithOttla, poll: pollWithOttla, handle: runWithOttla}
}

func sampleHeaders() []ottla.Header {
	return []ottla.Header{
		{Key: "content-type", Value: []byte("application/json")},
		{Key: "request-id", Value: []byte("0123456789abcdef")},
	}
}

func produceWithOttla(ctx context.Context, w *workload) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: w.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	record := ottla.Record{Topic: w.topic, Value: w.value}
	if w.headers {
		record.Headers = sampleHeaders()
	}
	for i := range w.count {
		record.Key = w.key(i)
		if err := p.Enqueue(ctx, record, nil); err != nil {
			return err
		}
	}
	return p.Close(ctx)
}

func withOttlaConsumer(ctx context.Context, w *workload, use func(*consumer.Consumer) error) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: w.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Group: w.group, Topics: []string{w.topic}})
	if err != nil {
		return err
	}
	return errors.Join(use(c), c.Close(ctx))
}

func pollWithOttla(ctx context.Context, w *workload, seen *tally) error {
	return withOttlaConsumer(ctx, w, func(c *consumer.Consumer) error {
		for seen.records < w.count {
			batch, err := c.Poll(ctx)
			if err != nil {
				return err
			}
			for m := range batch.All() {
				seen.add(m.Key, m.Value, len(m.Headers))
			}
			if err := c.Commit(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	})
}

func runWithOttla(ctx context.Context, w *workload, seen *tally) error {
	return withOttlaConsumer(ctx, w, func(c *consumer.Consumer) error {
		running, stop := context.WithCancel(ctx)
		defer stop()
		return c.Run(running, func(_ context.Context, m consumer.Message) error {
			if seen.add(m.Key, m.Value, len(m.Headers)); seen.records == w.count {
				stop()
			}
			return nil
		})
	})
}
