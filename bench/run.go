package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("run", "how near Run's concurrent, key-ordered handlers come to the ideal rate", benchRun)
}

const (
	runPartitions  = 2
	runKeys        = 1000
	runConcurrency = 64
	runHandlerTime = 5 * time.Millisecond
)

func benchRun(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	topic, err := c.topic(ctx, runPartitions)
	if err != nil {
		return err
	}
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: c.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	count := e.size(200_000, 5_000)
	if err := writeRandomKeys(ctx, client, topic, count); err != nil {
		return err
	}
	spent, err := measure(func() error { return runSleepingHandlers(ctx, client, c.newName(), topic, count) })
	if err != nil {
		return err
	}

	e.printf("%d records with %d keys on %d partitions of %s; %d handlers that sleep %v\n\n",
		count, runKeys, runPartitions, c.name, runConcurrency, runHandlerTime)
	ideal := runConcurrency / runHandlerTime.Seconds()
	row := func(name string, rate float64) string {
		return fmt.Sprintf("%s\t%.0f\t%.0f%%", name, rate, 100*rate/ideal)
	}
	e.table("\trecords/s\tof the ideal",
		row("ideal", ideal),
		row("bare goroutines that only sleep", sleepRate(count/10)),
		row("Run, from joining to the last commit", float64(count)/spent.wall.Seconds()),
		row("at best, one handler for each partition", runPartitions/runHandlerTime.Seconds()))
	return nil
}

// writeRandomKeys gives each record, as its value, its number among those of its key.
func writeRandomKeys(ctx context.Context, client *ottla.Client, topic string, count int) error {
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	random, written := rand.New(rand.NewPCG(1, 1)), make([]uint32, runKeys)
	for range count {
		key := random.Uint32N(runKeys)
		record := ottla.Record{Topic: topic, Key: binary.BigEndian.AppendUint32(nil, key), Value: binary.BigEndian.AppendUint32(nil, written[key])}
		if err := p.Enqueue(ctx, record, nil); err != nil {
			return err
		}
		written[key]++
	}
	return p.Close(ctx)
}

func runSleepingHandlers(ctx context.Context, client *ottla.Client, group, topic string, count int) error {
	c, err := consumer.New(client, consumer.Config{Group: group, Topics: []string{topic}, Concurrency: runConcurrency})
	if err != nil {
		return err
	}
	defer c.Close(ctx)
	running, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	var handled atomic.Int64
	finished := make([]atomic.Uint32, runKeys)
	err = c.Run(running, func(_ context.Context, m consumer.Message) error {
		key, number := binary.BigEndian.Uint32(m.Key), binary.BigEndian.Uint32(m.Value)
		if before := finished[key].Load(); before != number {
			return fmt.Errorf("record %d of key %d started when %d had finished", number, key, before)
		}
		time.Sleep(runHandlerTime)
		finished[key].Add(1)
		if handled.Add(1) == int64(count) {
			stop()
		}
		return nil
	})
	if err == nil && handled.Load() != int64(count) {
		err = fmt.Errorf("handled %d of %d records", handled.Load(), count)
	}
	return err
}

// sleepRate shows how much of the gap to the ideal is the timer's: a sleep always lasts longer than asked.
func sleepRate(count int) float64 {
	each, began := max(count/runConcurrency, 1), time.Now()
	var sleepers sync.WaitGroup
	for range runConcurrency {
		sleepers.Go(func() {
			for range each {
				time.Sleep(runHandlerTime)
			}
		})
	}
	sleepers.Wait()
	return float64(each*runConcurrency) / time.Since(began).Seconds()
}
