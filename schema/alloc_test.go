//go:build !race

package schema_test

import (
	"context"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/shoppb"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/schema"
)

type discard struct{}

func (discard) Send(context.Context, ottla.Record) (producer.Receipt, error) {
	return producer.Receipt{}, nil
}

func TestARecordAllocatesOnlyItsValue(t *testing.T) {
	client := startRegistry(t).Client()
	checkAllocations(t, avroCodec[order](t, client, schema.CodecConfig{Register: true}), order{"a", 1}, 0)
	customer := &shoppb.Customer{Name: "name"}
	data := must(proto.Marshal(customer))
	ofValue := testing.AllocsPerRun(100, func() { _ = proto.Unmarshal(data, new(shoppb.Customer)) })
	checkAllocations(t, protoCodec[*shoppb.Customer](t, client, schema.CodecConfig{Register: true, Subject: "p"}), customer, ofValue)
}

func checkAllocations[T any](t *testing.T, c schema.Codec[T], value T, ofValue float64) {
	ctx := t.Context()
	m := message(must(c.Encode(ctx, onOrders, value)))
	send := testing.AllocsPerRun(100, func() { must(c.Send(ctx, discard{}, onOrders, value)) })
	encode := testing.AllocsPerRun(100, func() { must(c.Encode(ctx, onOrders, value)) })
	decode := testing.AllocsPerRun(100, func() { must(c.Decode(ctx, m)) })
	if send > 0 || encode > 1 || decode > ofValue {
		t.Errorf("for %T, Send allocates %v times, Encode %v and Decode %v", value, send, encode, decode)
	}
}
