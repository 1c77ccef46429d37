package ottla_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func ExampleConnect() {
	brokers, stop := testcluster.ForExample() // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	fmt.Println("nodes:", len(client.Cluster().Nodes()))
	// Output: nodes: 1
}

func ExampleRecord_Header() {
	record := ottla.Record{Headers: []ottla.Header{
		{Key: "via", Value: []byte("shop")},
		{Key: "via", Value: []byte("billing")},
		{Key: "urgent"},
	}}
	for _, key := range []string{"via", "urgent", "source"} {
		value, ok := record.Header(key)
		fmt.Printf("%s: %q %t\n", key, value, ok)
	}
	// Output:
	// via: "billing" true
	// urgent: "" true
	// source: "" false
}
