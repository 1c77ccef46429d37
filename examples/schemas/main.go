// Schemas changes the schema of "orders" under a running consumer. The shop
// first sends orders in version 1, and then in version 2, which has a currency.
// Billing, built with version 1, reads them all without a restart. Reports, built
// with version 2, gets the default currency for the older ones.
//
//	ottla broker --registry 127.0.0.1:8081 --topic orders:1
//	go run ./examples/schemas billing   # and reports, each in a terminal of its own
//	go run ./examples/schemas shop-1    # and then shop-2
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/avro"
)

const schemaV1 = `{"type": "record", "name": "Order", "namespace": "shop", "fields": [
	{"name": "item", "type": "string"},
	{"name": "cents", "type": "long"}
]}`

type orderV1 struct {
	Item  string `avro:"item"`
	Cents int64  `avro:"cents"`
}

// Without the new field's default, the registry would refuse this schema, since it could not read older records.
const schemaV2 = `{"type": "record", "name": "Order", "namespace": "shop", "fields": [
	{"name": "item", "type": "string"},
	{"name": "cents", "type": "long"},
	{"name": "currency", "type": "string", "default": "EUR"}
]}`

type orderV2 struct {
	Item     string `avro:"item"`
	Cents    int64  `avro:"cents"`
	Currency string `avro:"currency"`
}

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses")
	registry := flag.String("registry", "http://127.0.0.1:8081", "the schema registry's URL")
	flag.Parse()
	if err := run(*brokers, *registry, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(brokers, url, role string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer client.Close()
	registry, err := schema.NewClient(schema.Config{URL: url})
	if err != nil {
		return err
	}
	defer registry.Close()
	return service{client, registry, func(line string) { fmt.Println(line) }}.play(ctx, role)
}

type service struct {
	client   *ottla.Client
	registry *schema.Client
	print    func(string)
}

func (s service) play(ctx context.Context, role string) error {
	switch role {
	case "shop-1":
		return send(ctx, s, schemaV1, orderV1{Item: "tea", Cents: 450})
	case "shop-2":
		return send(ctx, s, schemaV2, orderV2{Item: "scone", Cents: 300, Currency: "GBP"})
	case "billing":
		return read[orderV1](ctx, s, role, schemaV1)
	case "reports":
		return read[orderV2](ctx, s, role, schemaV2)
	}
	return errors.New("name one of shop-1, shop-2, billing and reports")
}

func send[Order any](ctx context.Context, s service, text string, order Order) error {
	orders, err := avro.New[Order](ctx, s.registry, schema.CodecConfig{Schema: text, Register: true})
	if err != nil {
		return err
	}
	p, err := producer.New(s.client, producer.Config{})
	if err != nil {
		return err
	}
	_, err = orders.Send(ctx, p, ottla.Record{Topic: "orders"}, order)
	return errors.Join(err, p.Close(ctx))
}

func read[Order any](ctx context.Context, s service, group, text string) error {
	orders, err := avro.New[Order](ctx, s.registry, schema.CodecConfig{Schema: text})
	if err != nil {
		return err
	}
	c, err := consumer.New(s.client, consumer.Config{Group: group, Topics: []string{"orders"}})
	if err != nil {
		return err
	}
	err = c.Run(ctx, consumer.Typed(orders.Decode, func(_ context.Context, _ consumer.Message, order Order) error {
		s.print(fmt.Sprintf("%s: %+v", group, order))
		return nil
	}))
	return errors.Join(err, c.Close(context.WithoutCancel(ctx)))
}
