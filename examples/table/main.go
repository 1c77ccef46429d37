// Table loads the compacted topic "prices" into memory, and only then serves
// GET /prices/{item}. It goes on following the topic while it serves.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	listen := flag.String("listen", "127.0.0.1:8082", "where to serve prices")
	flag.Parse()
	if err := run(*brokers, *listen); err != nil {
		log.Fatal(err)
	}
}

func run(brokers, listen string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	var prices table
	http.Handle("GET /prices/{item}", &prices)
	return prices.follow(ctx, client, func() {
		go func() { log.Fatal(http.ListenAndServe(listen, nil)) }()
	})
}

// table holds the newest value of each key.
type table struct{ values sync.Map }

func (t *table) apply(_ context.Context, m consumer.Message) error {
	if m.Value == nil {
		t.values.Delete(string(m.Key))
	} else {
		t.values.Store(string(m.Key), string(m.Value))
	}
	return nil
}

// follow calls loaded once the table has all that the topic held at the start, and runs until ctx ends.
func (t *table) follow(ctx context.Context, client *ottla.Client, loaded func()) error {
	// Every instance needs every key at each start, so there is no group and no commit.
	c, err := consumer.New(client, consumer.Config{Standalone: true, Topics: []string{"prices"}})
	if err != nil {
		return err
	}
	defer c.Close(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- c.Run(ctx, t.apply) }()
	if err := c.WaitCaughtUp(ctx); err != nil {
		return err
	}
	loaded()
	return <-stopped
}

func (t *table) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	price, found := t.values.Load(r.PathValue("item"))
	if !found {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write([]byte(price.(string))) // The caller has gone.
}
