//go:build cgo

package main

import (
	"context"
	"errors"
	"maps"
	"strings"

	confluent "github.com/confluentinc/confluent-kafka-go/v2/kafka"
)

// Its CPU includes librdkafka's threads. Its allocations are only those in Go.
func confluentContenders() []contender {
	return []contender{{
		name: "confluent-kafka-go", slow: true,
		produce: produceWithConfluent, consume: consumeWithConfluent, dial: dialConfluent, listen: consumeWithConfluent,
	}}
}

func confluentConfig(w *workload, own confluent.ConfigMap) *confluent.ConfigMap {
	cfg := confluent.ConfigMap{"bootstrap.servers": strings.Join(w.addrs, ","), "socket.nagle.disable": true, "log_level": 3}
	if w.tls != nil {
		cfg["security.protocol"], cfg["ssl.ca.location"] = "ssl", w.caFile
	}
	maps.Copy(cfg, own)
	return &cfg
}

// produceWithConfluent turns delivery reports off, which is its fastest: only the count afterwards would show a loss.
func produceWithConfluent(ctx context.Context, w *workload) error {
	p, err := confluent.NewProducer(confluentConfig(w, confluent.ConfigMap{
		"enable.idempotence": true, "compression.type": w.codec.String(), "go.delivery.reports": false,
		"linger.ms": int(costLinger.Milliseconds()), "batch.size": costBatchSize,
	}))
	if err != nil {
		return err
	}
	defer p.Close()
	// Asking at once spares it the second that it otherwise waits to learn of a topic.
	if _, err := p.GetMetadata(&w.topic, false, 60_000); err != nil {
		return err
	}
	m := &confluent.Message{TopicPartition: confluent.TopicPartition{Topic: &w.topic, Partition: confluent.PartitionAny}}
	for _, h := range w.headers {
		m.Headers = append(m.Headers, confluent.Header{Key: h.Key, Value: h.Value})
	}
	for i := 0; i < w.count && ctx.Err() == nil; {
		m.Key, m.Value = w.key(i), w.value(i)
		err := p.Produce(m, nil)
		if full, ok := errors.AsType[confluent.Error](err); ok && full.Code() == confluent.ErrQueueFull {
			p.Flush(5)
			continue
		} else if err != nil {
			return err
		}
		i++
	}
	for p.Flush(10) > 0 && ctx.Err() == nil {
	}
	return ctx.Err()
}

func dialConfluent(ctx context.Context, w *workload) (sender, error) {
	p, err := confluent.NewProducer(confluentConfig(w, confluent.ConfigMap{"enable.idempotence": true, "linger.ms": 0, "go.delivery.report.fields": "none"}))
	if err != nil {
		return sender{}, err
	}
	if _, err := p.GetMetadata(&w.topic, false, 60_000); err != nil {
		p.Close()
		return sender{}, err
	}
	to := confluent.TopicPartition{Topic: &w.topic, Partition: confluent.PartitionAny}
	return sender{close: p.Close, send: func(key, value []byte) error {
		report := make(chan confluent.Event, 1)
		if err := p.Produce(&confluent.Message{TopicPartition: to, Key: key, Value: value}, report); err != nil {
			return err
		}
		select {
		case event := <-report:
			return event.(*confluent.Message).TopicPartition.Error
		case <-ctx.Done():
			return ctx.Err()
		}
	}}, nil
}

func consumeWithConfluent(ctx context.Context, w *workload, seen *tally) error {
	c, err := confluent.NewConsumer(confluentConfig(w, confluent.ConfigMap{
		"group.id": w.group, "auto.offset.reset": "earliest", "check.crcs": true, // as the others do
		"fetch.queue.backoff.ms": 5, // or it idles for a second whenever its queue has filled
	}))
	if err != nil {
		return err
	}
	err = c.Subscribe(w.topic, nil)
	for err == nil && seen.records < w.count {
		switch event := c.Poll(100).(type) {
		case *confluent.Message:
			seen.add(event.Key, event.Value, len(event.Headers))
		case confluent.Error:
			err = event
		default:
			err = ctx.Err()
		}
	}
	return errors.Join(err, c.Close())
}
