package testcluster

import (
	"context"
	"log/slog"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/producer"
)

// ForExample starts a broker for an Example function, which has no testing.T. It
// has the records given, and creates topics on first use.
func ForExample(records ...ottla.Record) (addrs []string, stop func()) {
	ctx := context.Background()
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	must(err)
	must(b.Start(ctx))
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: b.Addrs()})
	must(err)
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	must(err)
	for _, record := range records {
		must(p.Enqueue(ctx, record, nil))
	}
	must(p.Close(ctx))
	return b.Addrs(), func() { must(b.Shutdown(ctx)) }
}
