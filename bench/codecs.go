package main

import (
	"context"
	"fmt"
	"net/http/httptest"
	"reflect"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/shoppb"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/avro"
	"github.com/ottla/ottla/schema/protobuf"
	"github.com/ottla/ottla/schema/server"
)

func init() {
	register("codecs", "encoding and decoding an order in Avro and Protobuf, beside confluent-kafka-go's serializers", benchCodecs)
}

const avroOrderSchema = `{"type":"record","name":"Order","namespace":"shop","fields":[
	{"name":"id","type":"string"},
	{"name":"customer","type":{"type":"record","name":"Customer","fields":[{"name":"name","type":"string"},{"name":"email","type":"string"}]}},
	{"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[
		{"name":"sku","type":"string"},{"name":"quantity","type":"int"},{"name":"cents","type":"long"}]}}},
	{"name":"status","type":{"type":"enum","name":"Status","symbols":["NEW","PAID"]}},
	{"name":"placed","type":{"type":"long","logicalType":"timestamp-millis"}},
	{"name":"note","type":["null","string"],"default":null}]}`

type avroOrder struct {
	ID       string `avro:"id"`
	Customer struct {
		Name  string `avro:"name"`
		Email string `avro:"email"`
	} `avro:"customer"`
	Lines  []avroLine `avro:"lines"`
	Status string     `avro:"status"`
	Placed time.Time  `avro:"placed"`
	Note   *string    `avro:"note"`
}

type avroLine struct {
	SKU      string `avro:"sku"`
	Quantity int32  `avro:"quantity"`
	Cents    int64  `avro:"cents"`
}

// typicalOrders returns one order in both forms.
func typicalOrders() (*avroOrder, *shoppb.Order) {
	a := &avroOrder{
		ID: "8f14e45f-ceea-467f-9a36-0d1c5b7e2a90", Status: "PAID", Placed: time.UnixMilli(1_700_000_000_123).UTC(), Note: new("leave it at the door"),
		Lines: []avroLine{{"TEA-GREEN-250", 2, 1190}, {"CUP-BLUE-L", 4, 2400}, {"KETTLE-1700", 1, 4999}},
	}
	a.Customer.Name, a.Customer.Email = "Example Customer", "customer@example.com"
	p := &shoppb.Order{
		Id: a.ID, Customer: &shoppb.Customer{Name: a.Customer.Name, Email: a.Customer.Email},
		Status: shoppb.Status_PAID, Placed: timestamppb.New(a.Placed), Note: a.Note,
	}
	for _, line := range a.Lines {
		p.Lines = append(p.Lines, &shoppb.Order_Line{Sku: line.SKU, Quantity: line.Quantity, Cents: line.Cents})
	}
	return a, p
}

// A serializer writes one order, always the same, and reads it into a new value.
type serializer struct {
	format schema.Format
	client string
	encode func() ([]byte, error)
	decode func([]byte) (any, error)
}

func benchCodecs(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: c.addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	registry := httptest.NewServer(server.New(server.Config{}).Handler(client))
	defer registry.Close()
	serializers, err := ottlaSerializers(ctx, registry.URL)
	if err != nil {
		return err
	}
	for _, s := range serializers { // This registers the schemas, which the others look for.
		if _, err := s.encode(); err != nil {
			return err
		}
	}
	others, err := confluentSerializers(registry.URL)
	if err != nil {
		return err
	}
	e.printf("an order with a customer and three lines, once its schema is in the cache\n\n")
	all := results{}
	for range e.size(e.rounds, 1) {
		for _, s := range slices.Concat(serializers, others, []serializer{bareProtobuf()}) {
			if !e.wants(string(s.format)) || !e.wantsClient(s.client) {
				continue
			}
			measured, err := s.measure(e.size(20_000, 200))
			if err != nil {
				return fmt.Errorf("%s in %s: %w", s.client, s.format, err)
			}
			all.add(string(s.format), s.client, measured)
		}
	}
	all.print(e)
	return nil
}

func (s serializer) measure(calls int) (figures, error) {
	var data []byte
	var read any
	encoding, err := measureCalls(calls, func() (err error) {
		data, err = s.encode()
		return err
	})
	if err != nil {
		return nil, err
	}
	decoding, err := measureCalls(calls, func() (err error) {
		read, err = s.decode(data)
		return err
	})
	if err != nil {
		return nil, err
	}
	wantAvro, wantProto := typicalOrders()
	if message, _ := read.(proto.Message); !reflect.DeepEqual(read, wantAvro) && !proto.Equal(message, wantProto) {
		return nil, fmt.Errorf("the order came back as %+v", read)
	}
	n := float64(calls)
	return figures{
		{"CPU ns/record", float64(encoding.cpu+decoding.cpu) / n},
		{"CPU ns/encode", float64(encoding.cpu) / n},
		{"CPU ns/decode", float64(decoding.cpu) / n},
		{"allocations/record", float64(encoding.allocations+decoding.allocations) / n},
	}, nil
}

func ottlaSerializers(ctx context.Context, url string) ([]serializer, error) {
	registry, err := schema.NewClient(schema.Config{URL: url})
	if err != nil {
		return nil, err
	}
	avroCodec, err := avro.New[*avroOrder](ctx, registry, schema.CodecConfig{Schema: avroOrderSchema, Register: true})
	if err != nil {
		return nil, err
	}
	protoCodec, err := protobuf.New[*shoppb.Order](ctx, registry, schema.CodecConfig{Register: true})
	if err != nil {
		return nil, err
	}
	a, p := typicalOrders()
	return []serializer{ottlaSerializer(ctx, schema.Avro, avroCodec, a), ottlaSerializer(ctx, schema.Protobuf, protoCodec, p)}, nil
}

// ottlaSerializer uses the format's name as the topic, as the other clients do.
func ottlaSerializer[T any](ctx context.Context, format schema.Format, codec schema.Codec[T], order T) serializer {
	return serializer{
		format: format, client: ottlaName,
		encode: func() ([]byte, error) {
			record, err := codec.Encode(ctx, ottla.Record{Topic: string(format)}, order)
			return record.Value, err
		},
		decode: func(data []byte) (any, error) {
			return codec.Decode(ctx, consumer.Message{Record: ottla.Record{Value: data}})
		},
	}
}

// bareProtobuf is the floor: Google's library, which both clients use, with no framing and no registry.
func bareProtobuf() serializer {
	_, order := typicalOrders()
	return serializer{
		format: schema.Protobuf, client: "the library alone",
		encode: func() ([]byte, error) { return proto.Marshal(order) },
		decode: func(data []byte) (any, error) {
			into := new(shoppb.Order)
			return into, proto.Unmarshal(data, into)
		},
	}
}
