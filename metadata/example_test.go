package metadata_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

// A snapshot has only the topics in use, so ask for one that no producer or consumer has touched.
func ExampleCluster() {
	brokers, stop := testcluster.ForExample(
		ottla.Record{Topic: "orders", Value: []byte("tea")},
	) // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	cluster, err := client.Refresh(ctx, "orders")
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range cluster.AvailablePartitions("orders") {
		fmt.Printf("%v is led by node %d\n", p.TopicPartition, p.Leader)
	}
	// Output: orders-0 is led by node 0
}
