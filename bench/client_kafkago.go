package main

import (
	"context"
	"errors"
	"time"

	kafkago "github.com/segmentio/kafka-go"
)

// kafka-go has no idempotence. Its reader takes a connection and a buffer for each partition, so it does not read 5,000.
func kafkaGoContender() contender {
	return contender{
		name: "kafka-go", slow: true, narrow: true,
		produce: produceWithKafkaGo, consume: consumeWithKafkaGo, dial: dialKafkaGo, listen: consumeWithKafkaGo,
	}
}

func kafkaGoWriter(w *workload, records int, linger time.Duration) (writer *kafkago.Writer, end func() error) {
	transport := &kafkago.Transport{TLS: w.tls, MetadataTopics: []string{w.topic}}
	writer = &kafkago.Writer{
		Addr: kafkago.TCP(w.addrs...), Topic: w.topic, Transport: transport, Balancer: kafkago.Murmur2Balancer{},
		RequiredAcks: kafkago.RequireAll, Compression: kafkago.Compression(w.codec),
		BatchSize: records, BatchBytes: costBatchSize, BatchTimeout: linger,
	}
	return writer, func() error {
		defer transport.CloseIdleConnections()
		return writer.Close()
	}
}

// produceWithKafkaGo writes many records in each call, which is its fastest way that still reports errors.
func produceWithKafkaGo(ctx context.Context, w *workload) error {
	perCall := max(20_000, 20*w.partitions)
	writer, end := kafkaGoWriter(w, 2*perCall/w.partitions, costLinger) // it sets aside room for a whole batch on each partition
	var headers []kafkago.Header
	for _, h := range w.headers {
		headers = append(headers, kafkago.Header{Key: h.Key, Value: h.Value})
	}
	messages := make([]kafkago.Message, 0, min(perCall, w.count))
	for i := range w.count {
		messages = append(messages, kafkago.Message{Key: w.key(i), Value: w.value(i), Headers: headers})
		if len(messages) == perCall || i == w.count-1 {
			if err := writer.WriteMessages(ctx, messages...); err != nil {
				return errors.Join(err, end())
			}
			messages = messages[:0]
		}
	}
	return end()
}

// dialKafkaGo gives a lone sender batches of one, and a crowd the shortest wait for company that works.
func dialKafkaGo(ctx context.Context, w *workload) (sender, error) {
	records := 1
	if w.partitions > 1 {
		records = crowdSize / w.partitions
	}
	writer, end := kafkaGoWriter(w, records, 100*time.Microsecond)
	return sender{
		send: func(key, value []byte) error {
			return writer.WriteMessages(ctx, kafkago.Message{Key: key, Value: value})
		},
		close: func() { _ = end() }, // every send has had its answer
	}, nil
}

func consumeWithKafkaGo(ctx context.Context, w *workload, seen *tally) error {
	reader := kafkago.NewReader(kafkago.ReaderConfig{
		Brokers: w.addrs, GroupID: w.group, Topic: w.topic, Dialer: &kafkago.Dialer{TLS: w.tls, Timeout: time.Minute},
		QueueCapacity: 4096, MinBytes: 1, MaxBytes: 1 << 20, CommitInterval: time.Second,
		MaxWait: 100 * time.Millisecond, // Close waits for it
	})
	// ReadMessage would queue a commit for each record.
	last := map[int]kafkago.Message{}
	for seen.records < w.count {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return errors.Join(err, reader.Close())
		}
		seen.add(m.Key, m.Value, len(m.Headers))
		if m.Offset == m.HighWaterMark-1 {
			last[m.Partition] = m
		}
	}
	for _, m := range last {
		if err := reader.CommitMessages(ctx, m); err != nil {
			return errors.Join(err, reader.Close())
		}
	}
	return reader.Close()
}
