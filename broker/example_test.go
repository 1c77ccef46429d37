package broker_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker"
)

func Example() {
	ctx := context.Background()
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: b.Addrs()})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(b.State())

	client.Close()
	if err := b.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(b.State())
	// Output:
	// running
	// not running
}
