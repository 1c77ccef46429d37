package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const franzName = "franz-go"

// franzBufferedRecords cost the least CPU of the sizes from 1,000 to 289,000
// (Ottla's 32 MiB): about half as much as franz-go's default of 50,000.
const franzBufferedRecords = 5000

func franzContender() contender {
	return contender{name: franzName, produce: produceWithFranz, poll: pollWithFranz}
}

// produceWithFranz uses what franz-go offers for speed: records are recycled,
// one callback serves them all, and its buffer has the size that suits it best.
func produceWithFranz(ctx context.Context, w *workload) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(w.addrs...),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(costLinger), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(franzBufferedRecords))
	if err != nil {
		return err
	}
	defer client.Close()
	var headers []kgo.RecordHeader
	if w.headers {
		for _, h := range sampleHeaders() {
			headers = append(headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
		}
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
		*r = kgo.Record{Topic: w.topic, Key: w.key(i), Value: w.value, Headers: headers}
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

// pollWithFranz commits after each poll, as Ottla's loop does. Neither client
// recycles fetch buffers, so the records of both stay valid.
func pollWithFranz(ctx context.Context, w *workload, seen *tally) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(w.addrs...),
		kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(w.topic), kgo.DisableAutoCommit())
	if err != nil {
		return err
	}
	defer client.Close()
	for seen.records < w.count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				seen.add(r.Key, r.Value, len(r.Headers))
			}
		})
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			return err
		}
	}
	return nil
}
