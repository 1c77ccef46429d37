// Middleware reads two topics in one group. Each has its own handler and failure
// policy, and both share a time limit and a log of failures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	flag.Parse()
	if err := run(*brokers); err != nil {
		log.Fatal(err)
	}
}

func run(brokers string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	return serve(ctx, client, shop{os.Stdout}, slog.Default())
}

func serve(ctx context.Context, client *ottla.Client, s shop, logger *slog.Logger) error {
	handlers := map[string]consumer.Handler{
		"orders": consumer.JSON(s.order),
		"clicks": consumer.JSON(s.click),
	}
	c, err := consumer.New(client, consumer.Config{
		Group: "shop", Topics: slices.Collect(maps.Keys(handlers)), HandlerTimeout: 10 * time.Second,
		Failure:        consumer.FailurePolicy{Attempts: 3, DeadLetterTopic: "shop-dead"},
		FailureByTopic: map[string]consumer.FailurePolicy{"clicks": {Skip: true}},
	})
	if err != nil {
		return err
	}
	byTopic := func(ctx context.Context, m consumer.Message) error { return handlers[m.Topic](ctx, m) }
	return errors.Join(c.Run(ctx, logFailures(logger, byTopic)), c.Close(context.Background()))
}

func logFailures(logger *slog.Logger, next consumer.Handler) consumer.Handler {
	return func(ctx context.Context, m consumer.Message) error {
		err := next(ctx, m)
		if err != nil {
			logger.WarnContext(ctx, "a handler failed", "topic", m.Topic, "offset", m.Offset, "attempt", consumer.Attempt(ctx),
				"permanent", consumer.IsPermanent(err), "outage", consumer.IsOutage(err), "error", err)
		}
		return err
	}
}

// shop prints what it handles.
type shop struct{ out io.Writer }

type order struct{ Item string }

type click struct{ Page string }

func (s shop) order(_ context.Context, _ consumer.Message, o order) error {
	if o.Item == "" {
		return errors.New("the order names no item")
	}
	_, err := fmt.Fprintf(s.out, "an order of %q\n", o.Item)
	return err
}

func (s shop) click(_ context.Context, _ consumer.Message, c click) error {
	_, err := fmt.Fprintf(s.out, "a click on %q\n", c.Page)
	return err
}
