package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/interop/kafkatest"
)

func init() {
	register("replicated", "acks=all throughput and latency on three nodes, beside three Kafka nodes", runReplicated)
}

const replicatedValueSize = 1000

func runReplicated(ctx context.Context, e *env) error {
	w, rounds := newWorkload(nil, e.size(200_000, 2000)), e.size(3, 1)
	w.values = [][]byte{letters(replicatedValueSize)}
	e.printf("franz-go writes %d records of %d+%d bytes to %d partitions of three replicas, min.insync.replicas=2;\n"+
		"medians of %d rounds after one to warm up. Latency is of one record at a time.\n\n", w.count, costKeySize, replicatedValueSize, costPartitions, rounds)
	rows := []string{"cluster\trecords/s\tMB/s\tlatency, median\t99th percentile"}
	for _, start := range []func(context.Context) (*cluster, error){e.threeOttlaNodes, e.threeKafkaNodes} {
		c, err := start(ctx)
		if err != nil {
			return err
		}
		w.addrs = c.addrs
		var took []time.Duration
		for range 1 + rounds {
			wall, err := c.timeFilling(ctx, w)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			took = append(took, wall)
		}
		latencies, err := c.timeSingleWrites(ctx, w, e.size(2000, 20))
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		c.close() // leaves the machine to the next
		rate := float64(w.count) / median(took[1:]).Seconds()
		rows = append(rows, fmt.Sprintf("%s\t%.0f\t%.0f\t%.2f ms\t%.2f ms", c.name, rate, rate*float64(costKeySize+replicatedValueSize)/1e6,
			1000*median(latencies).Seconds(), 1000*latencies[len(latencies)*99/100].Seconds()))
	}
	e.table(rows...)
	return nil
}

func (c *cluster) replicatedTopic(ctx context.Context) (string, error) {
	topic, err := c.topic(ctx, costPartitions, "min.insync.replicas=2")
	if err != nil {
		return "", err
	}
	return topic, c.awaitFullISRs(ctx, topic)
}

func (c *cluster) timeFilling(ctx context.Context, w workload) (_ time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if w.topic, err = c.replicatedTopic(ctx); err != nil {
		return 0, err
	}
	spent, err := measure(func() error { return produceWithFranz(ctx, &w) })
	if err != nil {
		return 0, err
	}
	if stored, err := c.countRecords(ctx, w.topic); err != nil || stored != w.count {
		return 0, fmt.Errorf("%d of %d records are stored (error: %w)", stored, w.count, err)
	}
	return spent.wall, c.deleteTopic(ctx, w.topic)
}

// timeSingleWrites returns up to count latencies, sorted, after as many writes to warm up. A slow cluster gives fewer.
func (c *cluster) timeSingleWrites(ctx context.Context, w workload, count int) (latencies []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	topic, err := c.replicatedTopic(ctx)
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.addrs...), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for i, first := 0, time.Now(); i < 2*count && time.Since(first) < 15*time.Second; i++ {
		began := time.Now()
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: w.key(i), Value: w.value(i)}).FirstErr(); err != nil {
			return nil, err
		}
		latencies = append(latencies, time.Since(began))
	}
	return slices.Sorted(slices.Values(latencies[len(latencies)/2:])), nil
}

func (e *env) threeOttlaNodes(ctx context.Context) (*cluster, error) {
	nodes, err := e.startOnZooKeeper(ctx, 18*time.Second)
	if err != nil {
		return nil, err
	}
	return e.adopt("Ottla, 3 processes on ZooKeeper", nodes.Addrs(), 0, nodes.Close)
}

func (e *env) threeKafkaNodes(ctx context.Context) (*cluster, error) {
	nodes, err := kafkatest.Start(ctx, kafkatest.Config{Nodes: 3, Production: !e.quick})
	if err != nil {
		return nil, err
	}
	return e.adopt("Apache Kafka "+kafkatest.Version+", 3 brokers and a controller", nodes.Addrs(), 0, nodes.Close)
}
