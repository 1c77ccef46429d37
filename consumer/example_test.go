package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func ExampleConsumer_Run() {
	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{"127.0.0.1:9092"}})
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
	err = c.Run(ctx, consumer.JSON(func(_ context.Context, m consumer.Message, o order) error {
		if o.Cents < 0 {
			return consumer.Permanent(errors.New("the amount is negative"))
		}
		fmt.Printf("billed %s for %d cents\n", m.Key, o.Cents)
		return nil
	}))
	if err := errors.Join(err, c.Close(ctx)); err != nil {
		log.Print(err)
	}
}
