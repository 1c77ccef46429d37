package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"

	"github.com/ottla/ottla/compress"
)

const franzName = "franz-go"

// franzBufferedRecords cost the least CPU on a few partitions, of the sizes from
// 1,000 to 289,000 (Ottla's 32 MiB): about half as much as franz-go's default of
// 50,000. On thousands of partitions it needs the largest, to make any batches.
const (
	franzBufferedRecords     = 5000
	franzBufferedRecordsWide = 289_000
)

func franzContenders() []contender {
	return []contender{
		{name: franzName, produce: produceWithFranz, consume: franzReader{}.consume, dial: dialFranz, listen: franzReader{onTimer: true}.consume},
		{name: franzName + ", pools", consume: franzReader{pooled: true}.consume},
	}
}

// tuned returns the options, unless franz-go is to have its defaults.
func (w *workload) tuned(options ...kgo.Opt) []kgo.Opt {
	if w.defaults {
		return nil
	}
	return options
}

func newFranz(w *workload, options ...kgo.Opt) (*kgo.Client, error) {
	codec := map[compress.Codec]kgo.CompressionCodec{
		compress.None: kgo.NoCompression(), compress.Gzip: kgo.GzipCompression(), compress.Snappy: kgo.SnappyCompression(),
		compress.LZ4: kgo.Lz4Compression(), compress.Zstd: kgo.ZstdCompression(),
	}[w.codec]
	options = append(options, kgo.SeedBrokers(w.addrs...), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerBatchCompression(codec))
	options = append(options, w.tuned(kgo.ProducerBatchMaxBytes(costBatchSize))...)
	if w.dial != nil {
		options = append(options, kgo.Dialer(w.dial))
	}
	if t := w.telemetry; t != nil {
		options = append(options, kgo.WithHooks(t.franzTracer(w.group), kotel.NewMeter(kotel.MeterProvider(t.metrics))))
	}
	if w.tls != nil {
		options = append(options, kgo.DialTLSConfig(w.tls))
	}
	return kgo.NewClient(options...)
}

// produceWithFranz uses what franz-go offers for speed: records are recycled,
// one callback serves them all, and its buffer has the size that suits it best.
func produceWithFranz(ctx context.Context, w *workload) error {
	buffered := franzBufferedRecords
	if w.partitions > costPartitions {
		buffered = franzBufferedRecordsWide
	}
	client, err := newFranz(w, w.tuned(kgo.ProducerLinger(costLinger), kgo.MaxBufferedRecords(buffered))...)
	if err != nil {
		return err
	}
	defer client.Close()
	var headers []kgo.RecordHeader
	for _, h := range w.headers {
		headers = append(headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
	}
	recycled := sync.Pool{New: func() any { return new(kgo.Record) }}
	var failure atomic.Pointer[error]
	done := func(r *kgo.Record, err error) {
		if err != nil {
			failed := err // a copy, so that only a failure allocates
			failure.Store(&failed)
		}
		recycled.Put(r)
	}
	// franz-go checks each record's context, which is cheapest if it cannot end.
	defer context.AfterFunc(ctx, client.Close)()
	for i := range w.count {
		r := recycled.Get().(*kgo.Record)
		*r = kgo.Record{Topic: w.topic, Key: w.key(i), Value: w.value(i), Headers: headers}
		client.Produce(context.Background(), r, done)
	}
	if err := client.Flush(ctx); err != nil {
		return err
	}
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

func dialFranz(ctx context.Context, w *workload) (sender, error) {
	client, err := newFranz(w, w.tuned(kgo.ProducerLinger(0))...)
	return sender{
		send: func(key, value []byte) error {
			return client.ProduceSync(ctx, &kgo.Record{Topic: w.topic, Key: key, Value: value}).FirstErr()
		},
		close: client.Close,
	}, err
}

// franzReader commits after each poll, as Ottla's loop does, or on franz-go's
// timer. Without pools its records stay valid, as Ottla's do.
type franzReader struct{ pooled, onTimer bool }

func (f franzReader) consume(ctx context.Context, w *workload, seen *tally) error {
	options := []kgo.Opt{kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(w.topic)}
	if !f.onTimer {
		options = append(options, kgo.DisableAutoCommit())
	}
	if f.pooled {
		options = append(options, kgo.WithPools(new(franzPools)))
	}
	client, err := newFranz(w, options...)
	if err != nil {
		return err
	}
	defer client.Close()
	var tracer *kotel.Tracer
	if w.telemetry != nil {
		tracer = w.telemetry.franzTracer(w.group)
	}
	for seen.records < w.count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				if tracer != nil {
					_, span := tracer.WithProcessSpan(r)
					span.End()
				}
				seen.add(r.Key, r.Value, len(r.Headers))
				if f.pooled {
					r.Recycle()
				}
			}
		})
		if f.onTimer {
			continue
		}
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			return err
		}
	}
	return nil
}

// franzPools implements each kind of pool that franz-go uses.
type franzPools struct{ records, bytes sync.Pool }

func pooledSlice[T any](pool *sync.Pool, capacity int) []T {
	if s, ok := pool.Get().(*[]T); ok && cap(*s) >= capacity {
		return (*s)[:0]
	}
	return make([]T, 0, capacity+capacity/4)
}

func (p *franzPools) GetRecords(n int) []kgo.Record { return pooledSlice[kgo.Record](&p.records, n) }
func (p *franzPools) PutRecords(s []kgo.Record)     { p.records.Put(&s) }
func (p *franzPools) PutDecompressBytes(s []byte)   { p.bytes.Put(&s) }

func (p *franzPools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return pooledSlice[byte](&p.bytes, costBatchSize)
}
