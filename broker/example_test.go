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

// A node that stops hands its partitions to the others first.
func ExampleBroker_StopNode() {
	ctx := context.Background()
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Nodes: 3, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	if err := b.StopNode(ctx, 1); err != nil {
		log.Fatal(err)
	}
	for _, node := range b.Nodes() {
		fmt.Println(node.ID, node.Running)
	}
	if err := b.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 0 true
	// 1 false
	// 2 true
}
