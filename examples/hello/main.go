// Hello sends an order, and then handles orders until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "where Kafka is")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *brokers); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers string) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()

	p, err := producer.New(client, producer.Config{}) // acks=all, idempotent
	if err != nil {
		return err
	}
	_, err = p.Send(ctx, ottla.Record{Topic: "orders", Key: []byte("ada"), Value: []byte("2 teas")})
	if err := errors.Join(err, p.Close(ctx)); err != nil {
		return err
	}

	c, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"orders"}, Concurrency: 16})
	if err != nil {
		return err
	}
	defer c.Close(context.Background())
	return c.Run(ctx, func(_ context.Context, m consumer.Message) error {
		fmt.Printf("%s ordered %s\n", m.Key, m.Value) // 16 at a time, in order for each key
		return nil                                    // lets the offset be committed
	})
}
