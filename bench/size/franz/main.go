// Franz is examples/hello on franz-go, with the traces and metrics that Ottla has
// built in. The size benchmark builds it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "where Kafka is")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *brokers); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers string) error {
	telemetry := kotel.NewKotel(kotel.WithTracer(kotel.NewTracer()), kotel.WithMeter(kotel.NewMeter()))
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers), kgo.WithHooks(telemetry.Hooks()...),
		kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
	if err != nil {
		return err
	}
	defer client.Close()

	order := &kgo.Record{Topic: "orders", Key: []byte("ada"), Value: []byte("2 teas")}
	if err := client.ProduceSync(ctx, order).FirstErr(); err != nil {
		return err
	}
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return client.CommitUncommittedOffsets(context.Background())
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { fmt.Printf("%s ordered %s\n", r.Key, r.Value) })
	}
}
