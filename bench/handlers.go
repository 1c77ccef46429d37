package main

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("handlers", "what a record costs through Run with many handlers, RunBatch and RunTransactions", benchHandlers)
}

// A handlerRace is one of Ottla's calls beside what a user of franz-go would write in its place.
type handlerRace struct {
	name        string
	records     int
	valueSize   int
	concurrency int
	batches     bool
	channels    bool          // franz-go's poll loop feeds a channel for each handler, by key
	work        time.Duration // that a handler spends on the processor
}

func benchHandlers(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	spinTime() // so that no race pays for finding it
	rounds := e.size(e.rounds, 1)
	e.printf("On %s. Medians of %d rounds, with half their range.\n", c.name, rounds)
	for _, r := range []handlerRace{
		{name: "Run, 1 handler", records: 3_000_000, valueSize: costValueSize, concurrency: 1},
		{name: "Run, 16 handlers", records: 3_000_000, valueSize: costValueSize, concurrency: 16, channels: true},
		{name: "Run, 16 handlers of 2 µs", records: 500_000, valueSize: costValueSize, concurrency: 16, channels: true, work: 2 * time.Microsecond},
		{name: "RunBatch", records: 3_000_000, valueSize: costValueSize, concurrency: 1, batches: true},
		{name: "Run, 8 handlers, 128 KiB", records: 6000, valueSize: 128 << 10, concurrency: 8},
	} {
		if !e.wants(r.name) {
			continue
		}
		h := &heat{race: r.name, cluster: c, workload: newWorkload(c.addrs, e.size(r.records, min(r.records/100, 640))), results: results{}}
		h.values = [][]byte{letters(r.valueSize)}
		h.field = []contender{{name: ottlaName, consume: r.withOttla}, {name: franzName, consume: r.withFranz}}
		h.field = slices.DeleteFunc(h.field, func(who contender) bool { return !e.wantsClient(who.name) })
		if err := h.run(ctx, race{round: (*heat).read}, rounds, !e.quick); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		e.printf("\n%s: %d records\n", r.name, h.count)
		h.results.print(e)
	}
	if !e.wants("RunTransactions") {
		return nil
	}
	return raceTransactions(ctx, e, c)
}

func (h *heat) read(ctx context.Context) error {
	return h.inNewTopic(ctx, &h.workload, func() error { return h.readAll(ctx, &h.workload) })
}

// sharedTally counts for handlers that run at once, with one atomic addition for each record.
type sharedTally struct {
	records atomic.Int64
	spins   int
}

func newSharedTally(work time.Duration) *sharedTally {
	return &sharedTally{spins: int(float64(work) / spinTime())}
}

// add returns how many records have been seen whole.
func (t *sharedTally) add(key, value []byte) int {
	if len(key) != costKeySize || value[10] != 'k' {
		return 0
	}
	return int(t.records.Add(1 + int64(spin(t.spins))))
}

func (t *sharedTally) report(seen *tally) { seen.records, seen.countOnly = int(t.records.Load()), true }

// spin keeps the processor busy, and returns 0.
func spin(turns int) uint64 {
	x := uint64(1)
	for range turns {
		x = x*6364136223846793005 | 1
	}
	return ^x & 1
}

// spinTime returns the nanoseconds of one turn of spin.
var spinTime = sync.OnceValue(func() float64 {
	const turns = 1 << 18
	least := time.Hour
	for range 20 {
		began := time.Now()
		least = min(least, time.Duration(spin(turns))+time.Since(began))
	}
	return max(float64(least), 1) / turns
})

func (r handlerRace) withOttla(ctx context.Context, w *workload, seen *tally) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: w.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Group: w.group, Topics: []string{w.topic}, Concurrency: r.concurrency})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	shared := newSharedTally(r.work)
	switch {
	case r.batches:
		// The last batch of each partition is short, and the race should not wait for it.
		err = c.RunBatch(running, consumer.BatchLimits{Wait: -1}, func(_ context.Context, messages []consumer.Message) error {
			for i := range messages {
				seen.add(messages[i].Key, messages[i].Value, 0)
			}
			if seen.records == w.count {
				stop()
			}
			return nil
		})
	case r.concurrency == 1:
		err = runUntilSeen(running, c, w, seen)
	default:
		err = c.Run(running, func(_ context.Context, m consumer.Message) error {
			if shared.add(m.Key, m.Value) == w.count {
				stop()
			}
			return nil
		})
		shared.report(seen)
	}
	return errors.Join(err, c.Close(ctx))
}

// withFranz commits on franz-go's timer when it feeds channels, which is cheap and not safe: a commit can pass a record that waits in one.
func (r handlerRace) withFranz(ctx context.Context, w *workload, seen *tally) error {
	if !r.channels {
		return franzReader{}.consume(ctx, w, seen)
	}
	client, err := newFranz(w, kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(w.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	shared, seed := newSharedTally(r.work), maphash.MakeSeed()
	channels := make([]chan *kgo.Record, r.concurrency)
	var handlers sync.WaitGroup
	for i := range channels {
		channels[i] = make(chan *kgo.Record, 1024)
		handlers.Go(func() {
			for record := range channels[i] {
				shared.add(record.Key, record.Value)
			}
		})
	}
	for polled := 0; polled < w.count && err == nil; {
		fetches := client.PollFetches(ctx)
		err = fetches.Err()
		polled += fetches.NumRecords()
		fetches.EachRecord(func(record *kgo.Record) {
			channels[maphash.Bytes(seed, record.Key)%uint64(len(channels))] <- record
		})
	}
	for _, channel := range channels {
		close(channel)
	}
	handlers.Wait()
	shared.report(seen)
	return err
}

// raceTransactions compares the rates of RunTransactions and Run on a backlog, where each record gives one result.
func raceTransactions(ctx context.Context, e *env, c *cluster) error {
	const partitions, handlerTime = 16, 10 * time.Millisecond
	w := newWorkload(c.addrs, e.size(16_000, 160))
	var results string
	var err error
	w.topic, err = c.topic(ctx, partitions)
	if err == nil {
		results, err = c.topic(ctx, 1)
	}
	if err == nil {
		err = produceWithOttla(ctx, &w)
	}
	if err != nil {
		return err
	}
	rows, base := []string{"call\trecords/s\tto Run's"}, 0.0
	for _, call := range []string{"Run", "RunTransactions"} {
		w.group = c.newName()
		spent, err := measure(func() error { return copySlowly(ctx, &w, results, handlerTime, call != "Run") })
		if err != nil {
			return fmt.Errorf("%s: %w", call, err)
		}
		rate := float64(w.count) / spent.wall.Seconds()
		if base == 0 {
			base = rate
		}
		rows = append(rows, fmt.Sprintf("%s\t%.0f\t%.2fx", call, rate, rate/base))
	}
	e.printf("\nRunTransactions: %d records on %d partitions, and as many handlers that sleep %v\n", w.count, partitions, handlerTime)
	e.table(rows...)
	return nil
}

func copySlowly(ctx context.Context, w *workload, results string, handlerTime time.Duration, inTransactions bool) error {
	client, p, err := ottlaProducer(ctx, w)
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Group: w.group, Topics: []string{w.topic}, Concurrency: 16})
	if err != nil {
		return err
	}
	running, stop := context.WithTimeout(ctx, 3*time.Minute)
	defer stop()
	var handled atomic.Int64
	resultOf := func(m consumer.Message) ottla.Record {
		time.Sleep(handlerTime)
		if handled.Add(1) == int64(w.count) {
			stop()
		}
		return ottla.Record{Topic: results, Value: m.Value}
	}
	if inTransactions {
		var transactional *producer.Transactional
		transactional, err = producer.NewTransactional(ctx, client, w.group, producer.Config{})
		if err != nil {
			return err
		}
		err = c.RunTransactions(running, transactional, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
			return tx.Enqueue(ctx, resultOf(m), nil)
		})
	} else {
		err = c.Run(running, func(ctx context.Context, m consumer.Message) error { return p.Enqueue(ctx, resultOf(m), nil) })
	}
	if err == nil && handled.Load() != int64(w.count) {
		err = fmt.Errorf("handled %d of %d records", handled.Load(), w.count)
	}
	return err
}
