package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func ExampleConsumer_RunTransactions() {
	brokers, stop := testcluster.ForExample(
		ottla.Record{Topic: "words", Value: []byte("hello")},
	) // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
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
	running, done := context.WithCancel(ctx) // a service would end this at SIGTERM
	defer done()
	err = c.RunTransactions(running, p, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
		defer done()
		return tx.Enqueue(ctx, ottla.Record{Topic: "shouts", Key: m.Key, Value: bytes.ToUpper(m.Value)}, nil)
	})
	if err := errors.Join(err, c.Close(ctx), p.Close(ctx)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the shout and the offset are committed together")
	// Output: the shout and the offset are committed together
}
