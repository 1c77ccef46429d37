package clients_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/avrov2"
	theirjson "github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/jsonschema"
	theirproto "github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/protobuf"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/shoppb"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/avro"
	"github.com/ottla/ottla/schema/jsonschema"
	"github.com/ottla/ottla/schema/protobuf"
	"github.com/ottla/ottla/schema/schematest"
	"github.com/ottla/ottla/schema/transcode"
)

const schemaIDHeader = "__value_schema_id"

type purchase struct {
	ID    string   `avro:"id" json:"id"`
	Buyer buyer    `avro:"buyer" json:"buyer"`
	Cents []int64  `avro:"cents" json:"cents"`
	Note  *string  `avro:"note" json:"note"`
	Rate  *float64 `avro:"rate" json:"rate"`
}

type buyer struct {
	Name string `avro:"name" json:"name"`
}

var (
	avroBuyer    = schema.Schema{Format: schema.Avro, Text: `{"type":"record","name":"shop.Buyer","fields":[{"name":"name","type":"string"}]}`}
	avroPurchase = schema.Schema{Format: schema.Avro, References: []schema.Reference{{Name: "shop.Buyer", Subject: "avro-buyer", Version: 1}},
		Text: `{"type":"record","name":"Purchase","namespace":"shop","fields":[
			{"name":"id","type":"string"},{"name":"buyer","type":"shop.Buyer"},{"name":"cents","type":{"type":"array","items":"long"}},
			{"name":"note","type":["null","string"],"default":null},{"name":"rate","type":["null","double"],"default":null}]}`}
	jsonBuyer    = schema.Schema{Format: schema.JSONSchema, Text: `{"type":"object","required":["name"]}`}
	jsonPurchase = schema.Schema{Format: schema.JSONSchema, References: []schema.Reference{{Name: "buyer.json", Subject: "json-buyer", Version: 1}},
		Text: `{"title":"Purchase","type":"object","properties":{"id":{"type":"string"},"buyer":{"$ref":"buyer.json"}}}`}
)

// An exchange is one value that both sides write, and that each reads from the other.
type exchange struct {
	Registry, Topic string
	Schema          schema.Schema
	// Message names a Protobuf value's type.
	Message  string
	InHeader bool
	// Value is the value as JSON, and Read is what the other side made of Ours.
	Value, Read  json.RawMessage
	Ours, Theirs *written

	value any
}

type written struct{ Value, Header []byte }

func (w *written) record(topic string) ottla.Record {
	record := ottla.Record{Topic: topic, Value: w.Value}
	if w.Header != nil {
		record.Headers = []ottla.Header{{Key: schemaIDHeader, Value: w.Header}}
	}
	return record
}

func TestRecordsPassBothWaysWithConfluentsSerializers(t *testing.T) {
	for name, peer := range map[string]func(*testing.T, []*exchange){"Go": exchangeInGo, "Python": exchangeInPython} {
		for _, first := range []string{"Ottla", name} {
			t.Run(name+", registered by "+first, func(t *testing.T) {
				registry := schematest.Start(t, schematest.Config{})
				registry.Register("avro-buyer", avroBuyer)
				registry.Register("json-buyer", jsonBuyer)
				exchanges := everyExchange(t, registry.URL())
				if first != "Ottla" {
					peer(t, exchanges)
				}
				for _, e := range exchanges {
					e.ours(t, registry.Client(), first == "Ottla")
				}
				peer(t, exchanges)
				for _, e := range exchanges {
					e.ours(t, registry.Client(), false)
					e.compare(t, registry.Client())
				}
			})
		}
	}
}

func everyExchange(t *testing.T, registry string) (exchanges []*exchange) {
	plain := &purchase{ID: "a", Buyer: buyer{"Zoë"}, Cents: []int64{-1, 1 << 40}, Rate: new(0.25)}
	for _, inHeader := range []bool{false, true} {
		for _, e := range []exchange{
			{Schema: avroPurchase, value: plain},
			{Schema: jsonPurchase, value: plain},
			{value: &shoppb.Order{Id: "a", Customer: &shoppb.Customer{Name: "Zoë"}, Status: shoppb.Status_PAID,
				Lines: []*shoppb.Order_Line{{Cents: -1}}, Placed: &timestamppb.Timestamp{Seconds: 1_700_000_000}, Note: new("")}},
			{value: &shoppb.Order_Line{Sku: "nested"}},
			{value: &shoppb.Refund{Order: "second", Tags: map[string]string{"k": "v"}}},
			{value: &shoppb.Refund_Reason{Text: "after a map's entry"}},
		} {
			if message, ok := e.value.(proto.Message); ok {
				e.Schema.Format, e.Message = schema.Protobuf, string(proto.MessageName(message))
			}
			e.Registry, e.InHeader = registry, inHeader
			e.Topic, e.Value = fmt.Sprintf("%s-%s-%t", e.Schema.Format, e.Message, inHeader), asJSON(t, e.value)
			exchanges = append(exchanges, &e)
		}
	}
	return exchanges
}

func asJSON(t *testing.T, value any) []byte {
	text, err := json.Marshal(value)
	if message, ok := value.(proto.Message); ok {
		text, err = protojson.Marshal(message)
	}
	check(t, err)
	return text
}

func (e *exchange) wantValue(t *testing.T, who string, got []byte) {
	t.Helper()
	var a, b any
	if json.Unmarshal(got, &a) != nil || json.Unmarshal(e.Value, &b) != nil || !reflect.DeepEqual(a, b) {
		t.Errorf("%s: %s read %s, want %s", e.Topic, who, got, e.Value)
	}
}

// ours writes the value with a new codec, and reads the other side's record if there is one.
func (e *exchange) ours(t *testing.T, client *schema.Client, register bool) {
	config := schema.CodecConfig{Schema: e.Schema.Text, References: e.Schema.References, Register: register, IDInHeader: e.InHeader}
	switch e.Schema.Format {
	case schema.Avro:
		c, err := avro.New[*purchase](t.Context(), client, config)
		check(t, err)
		writeAndRead(t, e, c)
	case schema.JSONSchema:
		c, err := jsonschema.New[*purchase](t.Context(), client, config)
		check(t, err)
		writeAndRead(t, e, c)
	case schema.Protobuf:
		c, err := protobuf.New[proto.Message](t.Context(), client, config)
		check(t, err)
		writeAndRead(t, e, c)
	}
}

func writeAndRead[T any](t *testing.T, e *exchange, c schema.Codec[T]) {
	record, err := c.Encode(t.Context(), ottla.Record{Topic: e.Topic}, e.value.(T))
	check(t, err)
	header, _ := record.Header(schemaIDHeader)
	e.Ours = &written{record.Value, header}
	if e.Theirs == nil {
		return
	}
	got, err := c.Decode(t.Context(), consumer.Message{Record: e.Theirs.record(e.Topic)})
	if err != nil {
		t.Fatalf("%s: %v", e.Topic, err)
	}
	e.wantValue(t, "Ottla's codec", asJSON(t, got))
}

func (e *exchange) compare(t *testing.T, client *schema.Client) {
	e.wantValue(t, "Confluent's deserializer", e.Read)
	decoded, err := transcode.NewDecoder(client).Value(t.Context(), e.Theirs.record(e.Topic))
	check(t, err)
	e.wantValue(t, "transcode", decoded.JSON)

	ours, theirs := e.Ours.Value, e.Theirs.Value
	if e.Schema.Format == schema.JSONSchema { // Writers of JSON differ in spaces and escapes.
		ours, theirs = ours[:bytes.IndexByte(ours, '{')], theirs[:bytes.IndexByte(theirs, '{')]
	}
	// Confluent's Go serializer states the size of an Avro array's block, which is optional.
	theirs = bytes.Replace(theirs, []byte("ë\x03\x0e"), []byte("ë\x04"), 1)
	if !bytes.Equal(ours, theirs) || !bytes.Equal(e.Ours.Header, e.Theirs.Header) {
		t.Errorf("%s: Ottla wrote %q, and Confluent %q", e.Topic, *e.Ours, *e.Theirs)
	}
}

func exchangeInPython(t *testing.T, exchanges []*exchange) {
	const requirements = "testdata/serializers/requirements.txt"
	pinned, err := os.ReadFile(requirements)
	check(t, err)
	dir, err := kafkatest.Cached("confluent-python", pinned, func(dir string) error {
		_, err := child.Output(t.Context(), exec.Command("python3", "-m", "pip", "install", "--quiet", "--no-deps",
			"--only-binary", ":all:", "--target", dir, "--requirement", requirements))
		return err
	})
	check(t, err)
	job := struct {
		Files     [][]byte
		Exchanges []*exchange
	}{Exchanges: exchanges}
	for _, file := range []protoreflect.FileDescriptor{shoppb.File_shop_customer_proto, shoppb.File_shop_order_proto} {
		descriptor, err := proto.Marshal(protodesc.ToFileDescriptorProto(file))
		check(t, err)
		job.Files = append(job.Files, descriptor)
	}
	cmd := exec.Command("python3", "testdata/serializers/exchange.py")
	cmd.Env, cmd.Stdin = append(os.Environ(), "PYTHONPATH="+dir), bytes.NewReader(asJSON(t, job))
	out, err := child.Output(t.Context(), cmd)
	check(t, err)
	check(t, json.Unmarshal([]byte(out), &job))
}

func exchangeInGo(t *testing.T, exchanges []*exchange) {
	for _, e := range exchanges {
		client, err := schemaregistry.NewClient(schemaregistry.NewConfig(e.Registry))
		check(t, err)
		write, read := confluentSerde(t, client, e)
		if e.Ours != nil {
			var headers []kafka.Header
			for _, h := range e.Ours.record(e.Topic).Headers {
				headers = append(headers, kafka.Header{Key: h.Key, Value: h.Value})
			}
			got := reflect.New(reflect.TypeOf(e.value).Elem()).Interface()
			if err := read.DeserializeWithHeadersInto(e.Topic, headers, e.Ours.Value, got); err != nil {
				t.Fatalf("%s: %v", e.Topic, err)
			}
			e.Read = asJSON(t, got)
		}
		headers, payload, err := write.SerializeWithHeaders(e.Topic, e.value)
		check(t, err)
		e.Theirs = &written{Value: payload}
		if len(headers) > 0 {
			e.Theirs.Header = headers[0].Value
		}
		check(t, client.Close())
	}
}

// confluentSerde registers an Avro or JSON schema by hand, since those serializers cannot derive one with references.
func confluentSerde(t *testing.T, client schemaregistry.Client, e *exchange) (serde.Serializer, serde.Deserializer) {
	framing := serde.PrefixSchemaIDSerializer
	if e.InHeader {
		framing = serde.HeaderSchemaIDSerializer
	}
	if e.Schema.Format == schema.Protobuf {
		write, err := theirproto.NewSerializer(client, serde.ValueSerde, theirproto.NewSerializerConfig())
		check(t, err)
		read, err := theirproto.NewDeserializer(client, serde.ValueSerde, theirproto.NewDeserializerConfig())
		check(t, err)
		write.SchemaIDSerializer = framing
		return write, read
	}
	info := schemaregistry.SchemaInfo{Schema: e.Schema.Text, SchemaType: string(e.Schema.Format)}
	for _, reference := range e.Schema.References {
		info.References = append(info.References, schemaregistry.Reference(reference))
	}
	_, err := client.Register(e.Topic+"-value", info, false)
	check(t, err)
	latest := serde.SerializerConfig{UseSchemaID: -1, UseLatestVersion: true}
	if e.Schema.Format == schema.Avro {
		write, err := avrov2.NewSerializer(client, serde.ValueSerde, &avrov2.SerializerConfig{SerializerConfig: latest})
		check(t, err)
		read, err := avrov2.NewDeserializer(client, serde.ValueSerde, avrov2.NewDeserializerConfig())
		check(t, err)
		write.SchemaIDSerializer = framing
		return write, read
	}
	write, err := theirjson.NewSerializer(client, serde.ValueSerde, &theirjson.SerializerConfig{SerializerConfig: latest, EnableValidation: true})
	check(t, err)
	read, err := theirjson.NewDeserializer(client, serde.ValueSerde, &theirjson.DeserializerConfig{EnableValidation: true})
	check(t, err)
	write.SchemaIDSerializer = framing
	return write, read
}
