package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func ExampleTransactional_Transact() {
	brokers, stop := testcluster.ForExample() // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	p, err := producer.NewTransactional(ctx, client, "teller-1", producer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close(ctx)
	err = p.Transact(ctx, func(ctx context.Context, tx *producer.Tx) error {
		return errors.Join(
			tx.Enqueue(ctx, ottla.Record{Topic: "entries", Key: []byte("ann"), Value: []byte("-500")}, nil),
			tx.Enqueue(ctx, ottla.Record{Topic: "entries", Key: []byte("bob"), Value: []byte("500")}, nil),
		)
	})
	switch {
	case err == nil:
		fmt.Println("both entries are booked")
	case errors.Is(err, producer.ErrOutcomeUnknown):
		fmt.Println("both are booked, or neither; do not simply repeat them:", err)
	case errors.Is(err, producer.ErrFenced):
		fmt.Println("neither is booked, and another teller-1 has taken over:", err)
	default:
		fmt.Println("neither is booked; it is safe to try again:", err)
	}
	// Output: both entries are booked
}
