package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func init() {
	register("test", "a whole test on three nodes of brokertest, beside franz-go on kfake", runWholeTests)
}

const (
	testTopic      = "orders"
	testGroup      = "billing"
	testPartitions = 3
)

func runWholeTests(ctx context.Context, e *env) error {
	tests := []struct {
		name string
		run  func(context.Context) error
	}{
		{"franz-go on kfake", franzOnKfake},
		{"Ottla on brokertest", onBrokertest(brokertest.Config{}, ottlaTest)},
		{"Ottla on brokertest, InMemory", onBrokertest(brokertest.Config{InMemory: true}, ottlaTest)},
		{"franz-go on brokertest", onBrokertest(brokertest.Config{}, func(ctx context.Context, c *brokertest.Cluster) error { return franzTest(ctx, c.Addrs()) })},
	}
	times := make([][]time.Duration, len(tests))
	for range e.size(300, 3) {
		for i, test := range tests { // in turns, so that all meet the same machine
			began := time.Now()
			if err := test.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", test.name, err)
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	rows := []string{"test\tmedian\tmean\tmedian to kfake's"}
	for i, test := range tests {
		var sum time.Duration
		for _, took := range times[i] {
			sum += took
		}
		middle := median(times[i]).Seconds()
		rows = append(rows, fmt.Sprintf("%s\t%.1f ms\t%.1f ms\t%.2f", test.name, 1000*middle, 1000*sum.Seconds()/float64(len(times[i])), middle/median(times[0]).Seconds()))
	}
	e.table(rows...)
	e.printf("\nEach test starts three nodes with a topic of %d partitions, sends a record without lingering, reads it in a new group,\n"+
		"commits, closes its clients and stops the cluster. Both keep their records in memory. Only brokertest replicates.\n", testPartitions)
	return nil
}

func franzOnKfake(ctx context.Context) error {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(testPartitions, testTopic))
	if err != nil {
		return err
	}
	defer cluster.Close()
	return franzTest(ctx, cluster.ListenAddrs())
}

func franzTest(ctx context.Context, addrs []string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ProducerLinger(0), kgo.ConsumerGroup(testGroup), kgo.ConsumeTopics(testTopic), kgo.DisableAutoCommit())
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: testTopic, Value: []byte("order")}).FirstErr(); err != nil {
		return err
	}
	fetches := client.PollFetches(ctx)
	if fetches.NumRecords() != 1 {
		return errors.Join(fmt.Errorf("read %d records, not 1", fetches.NumRecords()), fetches.Err())
	}
	return client.CommitUncommittedOffsets(ctx)
}

func ottlaTest(ctx context.Context, cluster *brokertest.Cluster) error {
	client, err := ottla.Connect(ctx, cluster.ClientConfig())
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	if _, err := p.Send(ctx, ottla.Record{Topic: testTopic, Value: []byte("order")}); err != nil {
		return err
	}
	c, err := consumer.New(client, consumer.Config{Group: testGroup, Topics: []string{testTopic}})
	if err != nil {
		return err
	}
	defer c.Close(ctx)
	batch, err := c.Poll(ctx)
	if err != nil {
		return err
	}
	for m := range batch.All() {
		if string(m.Value) != "order" {
			return fmt.Errorf("read %q", m.Value)
		}
	}
	return c.Commit(ctx, batch)
}

func onBrokertest(config brokertest.Config, test func(context.Context, *brokertest.Cluster) error) func(context.Context) error {
	config.Nodes, config.Topics = 3, map[string]int{testTopic: testPartitions}
	return func(ctx context.Context) error {
		t := &standIn{env: &env{}}
		defer t.env.close()
		return test(ctx, brokertest.Start(t, config))
	}
}
