// Retries sends a receipt for each order. One that fails is tried again after a
// minute and after an hour, and then goes to "mailer-dead". With -replay, the
// program hands those dead letters back to the mailer, and ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	replaying := flag.Bool("replay", false, "hand the dead letters back, and end")
	flag.Parse()
	if err := run(*brokers, *replaying); err != nil {
		log.Fatal(err)
	}
}

func run(brokers string, replaying bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	if replaying {
		return replay(ctx, client)
	}
	return mail(ctx, client, func(_ context.Context, order consumer.Message) error {
		_, err := fmt.Printf("a receipt for %q\n", order.Value)
		return err
	})
}

func mail(ctx context.Context, client *ottla.Client, sendReceipt consumer.Handler) error {
	c, err := consumer.New(client, consumer.Config{
		Group: "mailer", Topics: []string{"orders"}, Concurrency: 16,
		Failure: consumer.FailurePolicy{
			Attempts: 2,
			RetryTopics: []consumer.RetryTopic{
				{Topic: "mailer-retry-1m", Delay: time.Minute},
				{Topic: "mailer-retry-1h", Delay: time.Hour},
			},
			DeadLetterTopic: "mailer-dead",
		},
	})
	if err != nil {
		return err
	}
	return errors.Join(c.Run(ctx, sendReceipt), c.Close(context.Background()))
}

func replay(ctx context.Context, client *ottla.Client) error {
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	// The group remembers how far replays have got. Stop leaves out letters that fail again meanwhile.
	c, err := consumer.New(client, consumer.Config{Group: "mailer-replay", Topics: []string{"mailer-dead"}, Stop: consumer.Latest()})
	if err != nil {
		return err
	}
	err = c.Run(ctx, func(ctx context.Context, m consumer.Message) error {
		letter, err := consumer.ParseDeadLetter(m)
		if err != nil {
			return err
		}
		if letter.Omitted != "" {
			return errors.New("this letter was too large to keep its value; use 'ottla replay'")
		}
		return p.Enqueue(ctx, letter.Retry("mailer-retry-1m"), nil)
	})
	return errors.Join(err, c.Close(context.Background()), p.Close(context.Background()))
}
