package main

import (
	"context"
	"errors"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

const ottlaName = "Ottla"

// Ottla runs with its defaults.
func ottlaContenders() []contender {
	return []contender{
		{name: ottlaName, produce: produceWithOttla, consume: pollWithOttla, dial: dialOttla, listen: runWithOttla},
		{name: ottlaName + ", Run", consume: runWithOttla},
	}
}

func (w *workload) connect(ctx context.Context) (*ottla.Client, error) {
	cfg := ottla.Config{Brokers: w.addrs, TLS: w.tls, Dial: w.dial}
	if w.telemetry != nil {
		cfg.TracerProvider, cfg.MeterProvider = w.telemetry.traces, w.telemetry.metrics
	}
	return ottla.Connect(ctx, cfg)
}

func ottlaProducer(ctx context.Context, w *workload) (*ottla.Client, *producer.Producer, error) {
	client, err := w.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	p, err := producer.New(client, producer.Config{Compression: w.codec})
	if err != nil {
		return nil, nil, errors.Join(err, client.Close())
	}
	return client, p, nil
}

func produceWithOttla(ctx context.Context, w *workload) error {
	client, p, err := ottlaProducer(ctx, w)
	if err != nil {
		return err
	}
	defer client.Close()
	for i := range w.count {
		if err := p.Enqueue(ctx, ottla.Record{Topic: w.topic, Key: w.key(i), Value: w.value(i), Headers: w.headers}, nil); err != nil {
			return err
		}
	}
	return p.Close(ctx)
}

func dialOttla(ctx context.Context, w *workload) (sender, error) {
	client, p, err := ottlaProducer(ctx, w)
	return sender{
		send: func(key, value []byte) error {
			_, err := p.Send(ctx, ottla.Record{Topic: w.topic, Key: key, Value: value})
			return err
		},
		close: func() { _ = client.Close() }, // every Send has had its answer
	}, err
}

func withOttlaConsumer(ctx context.Context, w *workload, use func(*consumer.Consumer) error) error {
	client, err := w.connect(ctx)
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
	return withOttlaConsumer(ctx, w, func(c *consumer.Consumer) error { return runUntilSeen(ctx, c, w, seen) })
}

func runUntilSeen(ctx context.Context, c *consumer.Consumer, w *workload, seen *tally) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	return c.Run(running, func(_ context.Context, m consumer.Message) error {
		seen.add(m.Key, m.Value, len(m.Headers))
		if seen.records == w.count {
			stop()
		}
		return nil
	})
}
