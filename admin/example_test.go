package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	check(err)
	check(b.Start(ctx))
	defer b.Shutdown(ctx) //nolint:errcheck // the example is over
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: b.Addrs()})
	check(err)
	defer client.Close()

	a := admin.New(client)
	err = a.CreateTopics(ctx, admin.NewTopic{Name: "orders", Partitions: 3}, admin.NewTopic{Name: "refunds"})
	if !errors.Is(err, protocol.ErrTopicAlreadyExists) { // which is true only if nothing else went wrong
		check(err)
	}

	check(a.SetOffsets(ctx, "billing", map[metadata.TopicPartition]int64{{Topic: "orders", Partition: 0}: 0}))
	groups, err := a.DescribeGroups(ctx, "billing", "shipping")
	for _, g := range groups {
		fmt.Println(g.ID, "is", g.State, "with a lag of", g.Lag())
	}
	if failure, ok := errors.AsType[*admin.Error](err); ok {
		fmt.Println("shipping is unknown:", errors.Is(failure.Failed["shipping"], protocol.ErrGroupIDNotFound))
	}
	// Output:
	// billing is Empty with a lag of 0
	// shipping is unknown: true
}
