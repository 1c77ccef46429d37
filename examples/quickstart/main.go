// Quickstart starts a broker in this process, sends it a few records and
// handles them in a consumer group. To use Apache Kafka instead, leave the
// broker out and give Kafka's addresses to ottla.Connect.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Shutdown(ctx)) }()
	fmt.Println("started a broker")

	client, err := ottla.Connect(ctx, ottla.Config{Brokers: b.Addrs()})
	if err != nil {
		return err
	}
	defer client.Close()

	orders := []ottla.Record{
		{Topic: "orders", Key: []byte("ada"), Value: []byte("2 teas")},
		{Topic: "orders", Key: []byte("grace"), Value: []byte("1 coffee")},
		{Topic: "orders", Key: []byte("ada"), Value: []byte("1 scone")},
	}
	if err := produce(ctx, client, orders); err != nil {
		return err
	}
	return consume(ctx, client, len(orders))
}

func produce(ctx context.Context, client *ottla.Client, orders []ottla.Record) error {
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	for _, order := range orders {
		receipt, err := p.Send(ctx, order)
		if err != nil {
			return err
		}
		fmt.Printf("sent %s: %s (partition %d, offset %d)\n", order.Key, order.Value, receipt.Partition, receipt.Offset)
	}
	return p.Close(ctx)
}

func consume(ctx context.Context, client *ottla.Client, count int) error {
	c, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"orders"}})
	if err != nil {
		return err
	}
	// A service runs until SIGTERM. This one stops once it has seen every order.
	running, stop := context.WithCancel(ctx)
	defer stop()
	handled := 0
	err = c.Run(running, func(_ context.Context, m consumer.Message) error {
		fmt.Printf("handled %s: %s (partition %d, offset %d)\n", m.Key, m.Value, m.Partition, m.Offset)
		handled++
		if handled == count {
			stop()
		}
		return nil
	})
	if err := errors.Join(err, c.Close(ctx)); err != nil {
		return err
	}
	fmt.Printf("group billing committed %d orders\n", handled)
	return nil
}
