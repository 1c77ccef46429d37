package group_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testcluster"
)

// A member by itself shares out work that is named by partitions.
func ExampleMember() {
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
	member, err := group.NewMember(client, "workers", group.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer member.Close(ctx)

	member.Subscribe([]string{"orders"})
	for member.Err() == nil {
		<-member.Changed()
		change, _ := member.Take()
		// Stop work on change.Lost at once, and finish that on change.Revoked. Then:
		member.Release(change.Revoked)
		if len(change.Assigned) > 0 {
			fmt.Println("assigned", change.Assigned)
			break // a service would go on
		}
	}
	// Output: assigned [orders-0]
}
