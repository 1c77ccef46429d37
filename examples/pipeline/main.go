// Pipeline books bank transfers exactly once. For each record of the topic
// "transfers", such as {"From": "ann", "To": "bob", "Cents": 500}, it writes a
// debit and a credit to "entries". What makes no sense goes to "transfers.dead".
//
// Run as many as you like, each with its own -worker, and kill them at will.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	worker := flag.String("worker", "0", "this worker's name: unique, and the same after a restart")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *brokers, *worker); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers, worker string) error {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	// This aborts whatever the last worker of this name left open.
	p, err := producer.NewTransactional(ctx, client, "bookkeeper-"+worker, producer.Config{})
	if err != nil {
		return err
	}
	c, err := consumer.New(client, consumer.Config{
		Group: "bookkeepers", Topics: []string{"transfers"},
		Failure: consumer.FailurePolicy{DeadLetterTopic: "transfers.dead"},
	})
	if err != nil {
		return err
	}
	err = c.RunTransactions(ctx, p, book)
	return errors.Join(err, c.Close(context.Background()), p.Close(context.Background()))
}

func book(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
	var transfer struct {
		From, To string
		Cents    int
	}
	if err := json.Unmarshal(m.Value, &transfer); err != nil {
		return err
	}
	if transfer.From == "" || transfer.To == "" || transfer.Cents <= 0 {
		return errors.New("a transfer needs From, To and Cents above zero")
	}
	return errors.Join(
		tx.Enqueue(ctx, entry(transfer.From, -transfer.Cents), nil),
		tx.Enqueue(ctx, entry(transfer.To, transfer.Cents), nil),
	)
}

func entry(account string, cents int) ottla.Record {
	return ottla.Record{Topic: "entries", Key: []byte(account), Value: []byte(strconv.Itoa(cents))}
}
