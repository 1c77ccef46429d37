package schema_test

import (
	"testing"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/jsonschema"
)

func jsonCodec[T any](t testing.TB, client *schema.Client, config schema.CodecConfig) schema.Codec[T] {
	return must(jsonschema.New[T](t.Context(), client, config))
}

func TestJSONIsValidatedBothWaysThroughReferences(t *testing.T) {
	registry := startRegistry(t)
	registry.Register("cents", schema.Schema{Format: schema.JSONSchema, Text: `{"definitions":{"cents":{"type":"integer","minimum":1}}}`})
	c := jsonCodec[order](t, registry.Client(), schema.CodecConfig{
		Register: true, Naming: schema.RecordName, References: []schema.Reference{{Name: "types/money.json", Subject: "cents", Version: 1}},
		Schema: `{"$id":"https://shop.invalid/v1/order.json","title":"Order","required":["id"],"properties":{"cents":{"$ref":"types/money.json#/definitions/cents"}}}`,
	})
	record := must(c.Encode(t.Context(), onOrders, order{"a", 1}))
	if string(record.Value) != "\x00\x00\x00\x00\x02"+`{"id":"a","cents":1}` || must(registry.Client().Version(t.Context(), "Order", 1)).ID != 2 {
		t.Errorf("wrote %q", record.Value)
	}
	_, err := c.Encode(t.Context(), onOrders, order{"a", 0})
	wantError(t, err, "schema 2", "field cents: minimum")

	if got, err := c.Decode(t.Context(), framed(2, `{"id":"b","newer":true}`)); err != nil || got != (order{ID: "b"}) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = c.Decode(t.Context(), framed(2, `{"cents":2}`))
	wantError(t, err, "schema 2", "missing property 'id'")
	_, err = c.Decode(t.Context(), framed(2, `{"id":2}`))
	wantError(t, err, "schema 2", "order.id")
	if got, err := jsonCodec[order](t, registry.Client(), schema.CodecConfig{SkipValidation: true}).Decode(t.Context(), framed(2, `{"cents":2}`)); err != nil || got.Cents != 2 {
		t.Errorf("without validation, got %v, %v", got, err)
	}
}
