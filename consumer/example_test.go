package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func ExampleConsumer_Run() {
	brokers, stop := testcluster.ForExample(
		ottla.Record{Topic: "orders", Key: []byte("ada"), Value: []byte(`{"Cents": 450}`)},
	) // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Concurrency: 16,
		Failure: consumer.FailurePolicy{Attempts: 5, DeadLetterTopic: "orders-dead"},
	})
	if err != nil {
		log.Fatal(err)
	}
	type order struct{ Cents int }
	running, done := context.WithCancel(ctx) // a service would end this at SIGTERM
	defer done()
	err = c.Run(running, consumer.JSON(func(_ context.Context, m consumer.Message, o order) error {
		if o.Cents < 0 {
			return consumer.Permanent(errors.New("the amount is negative"))
		}
		fmt.Printf("billed %s for %d cents\n", m.Key, o.Cents)
		done()
		return nil
	}))
	if err := errors.Join(err, c.Close(ctx)); err != nil {
		log.Fatal(err)
	}
	// Output: billed ada for 450 cents
}

func ExampleConsumer_Poll() {
	brokers, stop := testcluster.ForExample(
		ottla.Record{Topic: "orders", Value: []byte("tea")},
	) // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	c, err := consumer.New(client, consumer.Config{Group: "billing", Topics: []string{"orders"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)

	batch, err := c.Poll(ctx) // a service does this in a loop
	if err != nil {
		log.Fatal(err)
	}
	for m := range batch.All() {
		fmt.Printf("%s at offset %d\n", m.Value, m.Offset)
	}
	if err := c.Commit(ctx, batch); err != nil && !errors.Is(err, consumer.ErrNotOwned) {
		log.Fatal(err)
	}
	// Output: tea at offset 0
}
