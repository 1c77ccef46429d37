package schema_test

import (
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/shoppb"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/protobuf"
)

func protoCodec[T proto.Message](t testing.TB, client *schema.Client, config schema.CodecConfig) schema.Codec[T] {
	return must(protobuf.New[T](t.Context(), client, config))
}

func shopProto(messages string) schema.Schema {
	return schema.Schema{Format: schema.Protobuf, Text: `syntax = "proto3"; package shop; ` + messages}
}

func TestProtobufWritesMessageIndexesAndRegistersImports(t *testing.T) {
	registry := startRegistry(t)
	writer := protoCodec[proto.Message](t, registry.Client(), schema.CodecConfig{Register: true})
	reader := protoCodec[proto.Message](t, registry.Client(), schema.CodecConfig{})
	for indexes, sent := range map[string]proto.Message{
		"\x00":         &shoppb.Order{Id: "a", Customer: &shoppb.Customer{Name: "n"}, Placed: timestamppb.Now()},
		"\x04\x00\x00": &shoppb.Order_Line{},
		"\x02\x02":     &shoppb.Refund{Tags: map[string]string{"k": "v"}},
	} {
		record := must(writer.Encode(t.Context(), onOrders, sent))
		if want := "\x00\x00\x00\x00\x02" + indexes + string(must(proto.Marshal(sent))); string(record.Value) != want {
			t.Errorf("%T is written as %q, want %q", sent, record.Value, want)
		}
		got, err := reader.Decode(t.Context(), message(record))
		if err != nil || !proto.Equal(got, sent) || got.ProtoReflect().Type() != sent.ProtoReflect().Type() {
			t.Errorf("%T is read as %T %v, %v", sent, got, got, err)
		}
		if again := must(reader.Encode(t.Context(), onOrders, sent)); string(again.Value) != string(record.Value) {
			t.Errorf("without Register, %T is written as %q", sent, again.Value)
		}
	}
	if got := must(registry.Client().Subjects(t.Context())); !slices.Equal(got, []string{"orders-value", "shop/customer.proto"}) {
		t.Errorf("the subjects are %q", got)
	}
}

func TestProtobufUsesTheRegisteredFileAndNotItsOwn(t *testing.T) {
	registry := startRegistry(t)
	customers := protoCodec[*shoppb.Customer](t, registry.Client(), schema.CodecConfig{})
	registry.Register("orders-value", shopProto(`message Other { int32 n = 1; } message Customer { string name = 1; }`))
	_, err := customers.Encode(t.Context(), onOrders, &shoppb.Customer{Name: "a"})
	wantError(t, err, "field email: the schema lacks it", "CodecConfig.Register")
	if !errors.Is(err, schema.ErrNotFound) {
		t.Errorf("not ErrNotFound: %v", err)
	}

	registry.Register("orders-value", shopProto(`message Other { int32 n = 1; } message Customer { string name = 1; string email = 2; int32 age = 3; }`))
	if got := must(customers.Encode(t.Context(), onOrders, &shoppb.Customer{Name: "a"})); string(got.Value) != "\x00\x00\x00\x00\x02\x02\x02\x0a\x01a" {
		t.Errorf("wrote %q", got.Value)
	}
	for _, m := range []consumer.Message{framed(1, "\x02\x02\x0a\x01a"), framed(2, "\x02\x02\x0a\x01a\x18\x07")} {
		if got, err := customers.Decode(t.Context(), m); err != nil || got.GetName() != "a" {
			t.Errorf("read %q as %v, %v", m.Value, got, err)
		}
	}
	got, err := protoCodec[proto.Message](t, registry.Client(), schema.CodecConfig{}).Decode(t.Context(), framed(1, "\x00\x08\x01"))
	if _, dynamic := got.(*dynamicpb.Message); !dynamic {
		t.Errorf("a message with no Go type is %T, %v", got, err)
	}
}

func TestProtobufRecordsThatCannotBeReadNameTheSchemaAndTheField(t *testing.T) {
	registry := startRegistry(t)
	registry.Register("a", shopProto(`message Customer { string name = 1; } message Other {}`))
	registry.Register("b", shopProto(`message Customer { int64 name = 1; }`))
	customers := protoCodec[*shoppb.Customer](t, registry.Client(), schema.CodecConfig{})
	for want, m := range map[string]consumer.Message{
		"schema 1: field name: the record is cut short":           framed(1, "\x00\x0a\x09a"),
		"schema 1: field name: the string is not UTF-8":           framed(1, "\x00\x0a\x01\xff"),
		"schema 1: it is a shop.Other":                            framed(1, "\x02\x02"),
		"schema 1: the schema has no message at the indexes [5]":  framed(1, "\x02\x0a"),
		"schema 1: its message indexes":                           framed(1, "\xfe\xff\xff\xff\x0f"),
		"schema 2: field name: number 1 is string in the Go type": framed(2, "\x00\x08\x01"),
	} {
		_, err := customers.Decode(t.Context(), m)
		wantError(t, err, want)
		if !consumer.IsPermanent(err) {
			t.Errorf("not permanent: %v", err)
		}
	}
}
