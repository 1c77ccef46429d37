package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func ExampleConsumer_RunTransactions() {
	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{"127.0.0.1:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	p, err := producer.NewTransactional(ctx, client, "shouter-1", producer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	c, err := consumer.New(client, consumer.Config{Group: "shouters", Topics: []string{"words"}})
	if err != nil {
		log.Fatal(err)
	}
	err = c.RunTransactions(ctx, p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
		return tx.Enqueue(ctx, ottla.Record{Topic: "shouts", Key: m.Key, Value: bytes.ToUpper(m.Value)}, nil)
	})
	if err := errors.Join(err, c.Close(ctx), p.Close(ctx)); err != nil {
		log.Print(err)
	}
}
