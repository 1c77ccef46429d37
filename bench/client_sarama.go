package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"

	"github.com/ottla/ottla/compress"
)

func saramaContender() contender {
	return contender{name: "sarama", slow: true, produce: produceWithSarama, consume: consumeWithSarama, dial: dialSarama, listen: consumeWithSarama}
}

func saramaConfig(w *workload) *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Version, cfg.ChannelBufferSize = sarama.V3_6_0_0, 4096
	if w.partitions > costPartitions {
		cfg.ChannelBufferSize = 256 // it has channels for each partition
	}
	cfg.Net.TLS.Enable, cfg.Net.TLS.Config = w.tls != nil, w.tls
	cfg.Producer.RequiredAcks, cfg.Producer.Idempotent = sarama.WaitForAll, true
	cfg.Net.MaxOpenRequests = 1 // its idempotence allows no more
	cfg.Producer.MaxMessageBytes = costBatchSize
	cfg.Producer.Compression = map[compress.Codec]sarama.CompressionCodec{
		compress.Gzip: sarama.CompressionGZIP, compress.Snappy: sarama.CompressionSnappy,
		compress.LZ4: sarama.CompressionLZ4, compress.Zstd: sarama.CompressionZSTD,
	}[w.codec]
	cfg.Consumer.Offsets.Initial, cfg.Consumer.Fetch.Default = sarama.OffsetOldest, 1<<20
	return cfg
}

func produceWithSarama(_ context.Context, w *workload) error {
	cfg := saramaConfig(w)
	cfg.Producer.Flush.Frequency, cfg.Producer.Flush.Bytes = costLinger, costBatchSize*costPartitions
	p, err := sarama.NewAsyncProducer(w.addrs, cfg)
	if err != nil {
		return err
	}
	var headers []sarama.RecordHeader
	for _, h := range w.headers {
		headers = append(headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
	}
	for i := range w.count {
		select {
		case p.Input() <- &sarama.ProducerMessage{Topic: w.topic, Key: sarama.ByteEncoder(w.key(i)), Value: sarama.ByteEncoder(w.value(i)), Headers: headers}:
		case failure := <-p.Errors():
			return errors.Join(failure, p.Close())
		}
	}
	return p.Close()
}

func dialSarama(_ context.Context, w *workload) (sender, error) {
	cfg := saramaConfig(w)
	cfg.Producer.Return.Successes = true
	p, err := sarama.NewSyncProducer(w.addrs, cfg)
	return sender{
		send: func(key, value []byte) error {
			_, _, err := p.SendMessage(&sarama.ProducerMessage{Topic: w.topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)})
			return err
		},
		close: func() { _ = p.Close() }, // every send has had its answer
	}, err
}

func consumeWithSarama(ctx context.Context, w *workload, seen *tally) error {
	group, err := sarama.NewConsumerGroup(w.addrs, w.group, saramaConfig(w))
	if err != nil {
		return err
	}
	reading, done := context.WithCancel(ctx)
	defer done()
	handler := &saramaHandler{seen: seen, count: w.count, done: done}
	for err == nil && reading.Err() == nil {
		err = group.Consume(reading, []string{w.topic}, handler)
	}
	return errors.Join(err, group.Close(), ctx.Err())
}

// saramaHandler has a goroutine for each partition. They take turns at the
// tally for whatever is waiting, and mark only the last of it, to keep both cheap.
type saramaHandler struct {
	mu    sync.Mutex
	seen  *tally
	count int
	done  func()
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	messages := claim.Messages()
	for m := range messages {
		h.mu.Lock()
		h.seen.add(m.Key, m.Value, len(m.Headers))
		for ; len(messages) > 0; h.seen.add(m.Key, m.Value, len(m.Headers)) {
			m = <-messages
		}
		session.MarkMessage(m, "")
		if h.seen.records >= h.count {
			h.done()
		}
		h.mu.Unlock()
	}
	return nil
}
