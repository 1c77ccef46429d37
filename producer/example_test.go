package producer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func ExampleProducer_Send() {
	brokers, stop := testcluster.ForExample() // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close(ctx)

	receipt, err := p.Send(ctx, ottla.Record{Topic: "orders", Key: []byte("ada"), Value: []byte("2 teas")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("partition %d, offset %d\n", receipt.Partition, receipt.Offset)
	// Output: partition 0, offset 0
}

func ExampleProducer_Enqueue() {
	brokers, stop := testcluster.ForExample() // in place of your Kafka
	defer stop()

	ctx := context.Background()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{Compression: compress.LZ4})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close(ctx)

	for i := range 1000 {
		if err := p.Enqueue(ctx, ottla.Record{Topic: "clicks", Value: fmt.Append(nil, i)}, nil); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("failures:", p.Flush(ctx))
	// Output: failures: <nil>
}
