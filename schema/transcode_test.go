package schema_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
)

const (
	richAvro = `{"type":"record","name":"Rich","namespace":"shop","fields":[
		{"name":"id","type":"long"},
		{"name":"note","type":["null","string"],"default":null},
		{"name":"raw","type":"bytes","default":""},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"},"default":0},
		{"name":"next","type":["null","Rich"],"default":null},
		{"name":"tags","type":{"type":"map","values":{"type":"array","items":"int"}},"default":{}}]}`
	richProto = `syntax = "proto3"; package shop; import "google/protobuf/any.proto";
		message First { string order_id = 1; int32 n = 2; google.protobuf.Any more = 3; repeated First all = 4; }
		message Second { message In { bool ok = 1; } }`
	richJSON = `{"type":"object","required":["id"],"properties":{"id":{"type":"integer"}}}`
)

func TestJSONBecomesARecordAndComesBack(t *testing.T) {
	registry := startRegistry(t)
	client := registry.Client()
	for i, c := range []struct {
		format                  schema.Format
		text, message, in, want string
	}{
		{format: schema.Avro, text: richAvro, in: `{"id": 9007199254740993, "note": "é", "raw": "\u00ff", "at": 1700000000123}`,
			want: `{"id":9007199254740993,"note":"é","raw":"\u00ff","at":1700000000123,"next":null,"tags":{}}`},
		{format: schema.Avro, text: richAvro, in: `{"id":1,"note":{"string":"x"},"next":{"shop.Rich":{"id":2}},"tags":{"string":[1]}}`,
			want: `{"id":1,"note":"x","raw":"","at":0,"next":{"id":2,"note":null,"raw":"","at":0,"next":null,"tags":{}},"tags":{"string":[1]}}`},
		{format: schema.Avro, text: `["int","long"]`, in: `{"long":1}`},
		{format: schema.Avro, text: `{"type":"array","items":["null","boolean","string","double",{"type":"enum","name":"a.E","symbols":["A"]}]}`,
			in: `[null,true,{"string":"A\"\n\u001b"},{"a.E":"A"},{"double":-0.5},{"double":"NaN"},{"double":1e+300}]`},
		{format: schema.Avro, text: `["null",{"type":"fixed","name":"F","size":4,"logicalType":"decimal","precision":9,"scale":2}]`, in: `-0.50`},
		{format: schema.Avro, text: `{"type":"bytes","logicalType":"big-decimal"}`, in: `"\u0002\u000f\u0002"`},
		{format: schema.Avro, text: `"string"`, in: `"key"`},
		{format: schema.Avro, text: `"bytes"`, in: `"key"`},
		{format: schema.Avro, text: `{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}`, in: `12.34`},
		{format: schema.Protobuf, text: richProto, in: `{"orderId":"a","n":2}`, want: `{"order_id":"a","n":2}`},
		{format: schema.Protobuf, text: richProto, in: `{"more":{"@type":"x/shop.Second.In","ok":true}}`},
		{format: schema.Protobuf, text: richProto, message: "Second.In", in: `{"ok":true}`},
		{format: schema.JSONSchema, text: richJSON, in: "\ufeff{ \"id\":\r\n 12345678901234567890 }", want: `{"id":12345678901234567890}`},
	} {
		registered := registry.Register(string(rune('a'+i)), schema.Schema{Format: c.format, Text: c.text})
		data, err := must(transcode.NewEncoder(t.Context(), client, registered, c.message)).Encode([]byte(c.in))
		if err != nil {
			t.Errorf("%s: %v", c.in, err)
			continue
		}
		if c.want == "" {
			c.want = c.in
		}
		got, err := transcode.NewDecoder(client).Key(t.Context(), ottla.Record{Key: data})
		if err != nil || string(got.JSON) != c.want || got.Schema.ID != registered.ID {
			t.Errorf("%s came back as %s in schema %d, %v; want %s", c.in, got.JSON, got.Schema.ID, err, c.want)
		}
	}
}

func TestJSONThatDoesNotFitIsRefusedByItsField(t *testing.T) {
	registry := startRegistry(t)
	for i, c := range []struct {
		format         schema.Format
		text, in, want string
	}{
		{schema.Avro, richAvro, `{"id":"x"}`, "field id"},
		{schema.Avro, richAvro, `{}`, "id"},
		{schema.Avro, orderWith(`{"name":"price","type":["null",` + decimal(9, 2) + `]}`), `{"id":"a","price":"1.23"}`, "field price: a decimal is a number"},
		{schema.Avro, decimal(9, 2), `"1,23"`, "a decimal is a number"},
		{schema.Avro, richAvro, `{"id":1,"nots":"x"}`, "field nots: the schema has no such field"},
		{schema.Avro, richAvro, `{"id":1,"next":{"id":2,"nots":"x"}}`, "field next.nots"},
		{schema.Avro, richAvro, `{"id":1} {"id":2}`, "not JSON"},
		{schema.Avro, richAvro, strings.Repeat("[", 300), "limit of 200"},
		{schema.Protobuf, richProto, `{"nn":1}`, `"nn"`},
		{schema.JSONSchema, richJSON, `{"id":"x"}`, "field id: got string, want integer"},
		{schema.JSONSchema, richJSON, `{"id":1e999999}`, "limit"},
	} {
		registered := registry.Register(string(rune('a'+i)), schema.Schema{Format: c.format, Text: c.text})
		_, err := must(transcode.NewEncoder(t.Context(), registry.Client(), registered, "")).Encode([]byte(c.in))
		wantError(t, err, c.want)
	}
}

func TestPlainRecordsAreNotFramed(t *testing.T) {
	registry := startRegistry(t)
	decoder := transcode.NewDecoder(registry.Client())
	for _, value := range [][]byte{nil, {}, []byte("plain text of some length"), {0, 0, 0, 1}, {0, 0, 0, 0, 0, 0, 0, 7}} {
		if _, err := decoder.Value(t.Context(), ottla.Record{Value: value}); !errors.Is(err, transcode.ErrNotFramed) {
			t.Errorf("%q: %v", value, err)
		}
	}
	if n := registry.Requests(); n != 0 {
		t.Errorf("the registry was asked %d times", n)
	}
}
