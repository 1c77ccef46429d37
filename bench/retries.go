package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("retries", "what a million records that wait in a retry topic cost in memory, and cost the healthy records", benchRetries)
}

const (
	retriesGroup      = "bench-retries"
	retriesPartitions = 6
)

// retriesRace reads the same healthy records again and again, beside one retry topic or another.
type retriesRace struct {
	*cluster
	topic string
	count int
}

func benchRetries(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	var topics [3]string
	for i := range topics {
		topics[i], err = c.topic(ctx, retriesPartitions)
		if err != nil {
			return err
		}
	}
	race, waiting := retriesRace{c, topics[0], e.size(5_000_000, 20_000)}, e.size(1_000_000, 10_000)
	healthy := randomRecords(race.topic, 1000)
	if err := errors.Join(race.write(ctx, healthy, race.count), race.write(ctx, dueTomorrow(healthy, topics[2]), waiting)); err != nil {
		return err
	}
	e.printf("Run with 16 empty handlers reads %d records of 116 bytes from %d partitions of %s; the budget is %d MiB\n\n",
		race.count, retriesPartitions, c.name, backlogBudget/mebibyte)

	retryTopics := topics[1:]
	var rates, cpus [2][]float64
	for range e.size(e.rounds, 1) {
		for i, retryTopic := range retryTopics {
			var took time.Duration
			spent, err := measure(func() (err error) {
				took, err = race.read(ctx, retryTopic, 0)
				return err
			})
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], float64(race.count)/took.Seconds())
			cpus[i] = append(cpus[i], float64(spent.cpu)/float64(race.count))
		}
	}
	rows := []string{"waiting\thealthy records/s\tof the first row\tCPU ns/record\tpeak live heap, MiB"}
	for i, retryTopic := range retryTopics {
		peak, err := race.peakHeap(ctx, retryTopic, time.Duration(e.size(3000, 100))*time.Millisecond)
		if err != nil {
			return err
		}
		rows = append(rows, fmt.Sprintf("%d\t%s\t%.2fx\t%s\t%d", i*waiting, withSpread(rates[i]), median(rates[i])/median(rates[0]), withSpread(cpus[i]), peak/mebibyte))
	}
	e.table(rows...)
	return nil
}

// dueTomorrow returns records as a consumer writes them to a retry topic.
func dueTomorrow(records []ottla.Record, retryTopic string) (retries []ottla.Record) {
	due := ottla.Header{Key: "retry-due", Value: []byte(time.Now().Add(24 * time.Hour).Format(time.RFC3339Nano))}
	for _, record := range records {
		record.Time = time.Now()
		failed := consumer.DeadLetter{Message: consumer.Message{Record: record, Offset: failedOffset}, Group: retriesGroup, Attempts: 1, Cause: "declined"}
		retry := failed.Retry(retryTopic)
		retry.Headers = append(retry.Headers, due)
		retries = append(retries, retry)
	}
	return retries
}

// failedOffset is the origin of every waiting record, and tells it from the healthy ones.
const failedOffset = 1 << 40

func (r retriesRace) write(ctx context.Context, records []ottla.Record, count int) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: r.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	for i := 0; i < count && err == nil; i += len(records) {
		_, err = p.SendAll(ctx, records...)
	}
	return err
}

// read returns the time from the first healthy record to the last. It then stays idle for a while.
func (r retriesRace) read(ctx context.Context, retryTopic string, idle time.Duration) (took time.Duration, _ error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	var seen atomic.Int64
	var began atomic.Pointer[time.Time]
	cfg := consumer.Config{Group: retriesGroup, Topics: []string{r.topic}, Concurrency: 16,
		Failure: consumer.FailurePolicy{RetryTopics: []consumer.RetryTopic{{Topic: retryTopic, Delay: 24 * time.Hour}}}}
	err := withBacklogConsumer(ctx, r.addrs, cfg, func(c *consumer.Consumer) error {
		return c.Run(running, func(_ context.Context, m consumer.Message) error {
			if m.Offset == failedOffset {
				return consumer.Permanent(errors.New("a retry came early"))
			}
			switch seen.Add(1) {
			case 1:
				began.Store(new(time.Now()))
			case int64(r.count):
				took = time.Since(*began.Load())
				time.AfterFunc(idle, stop)
			}
			return nil
		})
	})
	if err == nil && seen.Load() != int64(r.count) {
		err = fmt.Errorf("handled %d records, not %d", seen.Load(), r.count)
	}
	if err == nil {
		_, err = r.admin.DeleteGroup(ctx, retriesGroup)
	}
	return took, err
}

// peakHeap has a run of its own, since the collections that it forces would spoil a rate.
func (r retriesRace) peakHeap(ctx context.Context, retryTopic string, idle time.Duration) (peak int64, _ error) {
	before, done := heapAfterCollection(), make(chan error, 1)
	go func() {
		_, err := r.read(ctx, retryTopic, idle)
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return peak, err
		case <-time.After(50 * time.Millisecond):
			peak = max(peak, heapAfterCollection()-before)
		}
	}
}
