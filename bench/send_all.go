package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("sendall", "SendAll of 1,000 records, beside franz-go's ProduceSync", benchSendAll)
}

const (
	sendAllRecords    = 1000
	sendAllPartitions = 6
)

func benchSendAll(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	calls := e.size(1000, 10)
	e.printf("%d calls of %d records, with 16-byte keys and 100-byte values, uncompressed, to %d partitions of %s\n\n", calls, sendAllRecords, sendAllPartitions, c.name)
	all := results{}
	for range e.size(e.rounds, 1) {
		for name, race := range map[string]func(context.Context, []string, []ottla.Record, int) (cost, error){ottlaName: sendAllWithOttla, franzName: sendAllWithFranz} {
			if !e.wantsClient(name) {
				continue
			}
			topic, err := c.topic(ctx, sendAllPartitions)
			if err != nil {
				return err
			}
			spent, err := race(ctx, c.addrs, randomRecords(topic, sendAllRecords), calls)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if stored, err := c.countRecords(ctx, topic); err != nil {
				return err
			} else if want := (calls + 1) * sendAllRecords; stored != want {
				return fmt.Errorf("%s stored %d records, not %d", name, stored, want)
			}
			records := float64(calls * sendAllRecords)
			all.add("send all", name, figures{
				{"CPU ns/record", float64(spent.cpu) / records},
				{"allocations/record", float64(spent.allocations) / records},
				{"µs/call", spent.wall.Seconds() * 1e6 / float64(calls)},
			})
			if err := c.deleteTopic(ctx, topic); err != nil {
				return err
			}
		}
	}
	all.print(e)
	return nil
}

func randomRecords(topic string, count int) []ottla.Record {
	random, records := rand.NewChaCha8([32]byte{}), make([]ottla.Record, count)
	for i := range records {
		data := make([]byte, 116)
		_, _ = random.Read(data) // It cannot fail.
		records[i] = ottla.Record{Topic: topic, Key: data[:16], Value: data[16:]}
	}
	return records
}

// measureCalls leaves out one first call, which connects.
func measureCalls(calls int, call func() error) (cost, error) {
	if err := call(); err != nil {
		return cost{}, err
	}
	return measure(func() (err error) {
		for i := 0; i < calls && err == nil; i++ {
			err = call()
		}
		return err
	})
}

func sendAllWithOttla(ctx context.Context, addrs []string, records []ottla.Record, calls int) (cost, error) {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: addrs})
	if err != nil {
		return cost{}, err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return cost{}, err
	}
	return measureCalls(calls, func() error {
		_, err := p.SendAll(ctx, records...)
		return err
	})
}

// sendAllWithFranz reuses its records, which is the cheapest way to call ProduceSync.
func sendAllWithFranz(ctx context.Context, addrs []string, records []ottla.Record, calls int) (cost, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return cost{}, err
	}
	defer client.Close()
	theirs := make([]*kgo.Record, len(records))
	for i := range theirs {
		theirs[i] = new(kgo.Record)
	}
	return measureCalls(calls, func() error {
		for i, r := range records {
			*theirs[i] = kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value}
		}
		return client.ProduceSync(ctx, theirs...).FirstErr()
	})
}
