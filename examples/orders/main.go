// Orders is a whole service. It posts each record of the topic "orders" to a
// payment API, 16 at a time and in order for each key. It retries, sends what
// cannot be paid to "orders.dead", answers /ready, and drains on SIGTERM.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	payments := flag.String("payments", "http://127.0.0.1:8000/pay", "the payment API")
	health := flag.String("health", "127.0.0.1:8081", "where to serve /ready")
	flag.Parse()
	if err := run(*brokers, *payments, *health); err != nil {
		log.Fatal(err)
	}
}

func run(brokers, payments, health string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ottla.New(ottla.Config{Brokers: []string{brokers}}) // starts even if Kafka is down
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := newConsumer(client)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", health)
	if err != nil {
		return err
	}
	http.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if status := c.Status(); !status.Ready {
			http.Error(w, status.Reason.Error(), http.StatusServiceUnavailable)
		}
	})
	go func() { log.Fatal(http.Serve(listener, nil)) }()
	fmt.Printf("http://%s/ready\n", listener.Addr())
	err = c.Run(ctx, payer{&http.Client{Timeout: 10 * time.Second}, payments}.pay)
	return errors.Join(err, c.Close(context.Background()))
}

func newConsumer(client *ottla.Client) (*consumer.Consumer, error) {
	return consumer.New(client, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Concurrency: 16,
		Failure: consumer.FailurePolicy{Attempts: 3, DeadLetterTopic: "orders.dead"},
	})
}

type payer struct {
	client *http.Client
	url    string
}

func (p payer) pay(ctx context.Context, order consumer.Message) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(order.Value))
	if err != nil {
		return consumer.Outage(err) // a bad URL is not the order's fault
	}
	// An order can be handled twice, as after a timeout or a crash. This lets the API pay it once.
	req.Header.Set("Idempotency-Key", fmt.Sprintf("%s-%d-%d", order.Topic, order.Partition, order.Offset))
	resp, err := p.client.Do(req)
	if err != nil {
		return consumer.Outage(err) // retried until the API is back, without counting
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusUnprocessableEntity:
		return consumer.Permanent(errors.New("the order was refused")) // a dead letter at once
	case resp.StatusCode >= 300:
		return errors.New(resp.Status) // a dead letter after three attempts
	}
	return nil
}
