package schema_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/shoppb"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/jsonschema"
	"github.com/ottla/ottla/schema/transcode"
)

// unchecked returns a client of a registry that has checked nothing. An id and a version both give that schema, from 1.
func unchecked(t testing.TB, schemas func(n int) schema.Schema) *schema.Client {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(path.Base(r.URL.Path))
		_ = json.NewEncoder(w).Encode(schemas(n))
	})
}

func only(format schema.Format, text string) func(int) schema.Schema {
	return func(int) schema.Schema { return schema.Schema{Format: format, Text: text} }
}

func TestFetchedSchemasAreHeldToTheLimits(t *testing.T) {
	referring := func(text string, to ...int) schema.Schema {
		s := schema.Schema{Text: text}
		for _, n := range to {
			s.References = append(s.References, schema.Reference{Name: strconv.Itoa(n), Subject: "s", Version: n})
		}
		return s
	}
	defaults := `{"type":"record","name":"R0","fields":[]}`
	for i := range 40 {
		defaults = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s,"default":{}},{"name":"b","type":["R%d"],"d\u0065fault":{}}]}`, i+1, defaults, i)
	}
	for want, schemas := range map[string]func(int) schema.Schema{
		"the limit is 1048576":    only(schema.Avro, `"int"`+strings.Repeat(" ", 1<<20)),
		"once they are filled in": only(schema.Avro, defaults),
		"limit of 200 levels":     only(schema.Avro, strings.Repeat(`{"type":"array","items":`, 201)),
		"deeper than the limit":   only(schema.Protobuf, `/* " */ option (a) = `+strings.Repeat("{a:", 201)),
		"longer than the limit":   func(n int) schema.Schema { return referring(`"int"`, n+1) },
		"limit of 8388608 bytes":  func(n int) schema.Schema { return referring(strings.Repeat(" ", 1<<20), n+1) },
		"limit of 256 references": func(n int) schema.Schema {
			var to []int
			for i := range 100 {
				to = append(to, n*100+i)
			}
			return referring(`"int"`, to...)
		},
	} {
		_, err := transcode.NewDecoder(unchecked(t, schemas)).Value(t.Context(), framed(1, "\x00").Record)
		wantError(t, err, "schema 1", want)
	}
	wide := `{"anyOf":[` + strings.Repeat(`{},`, 10_000) + `{}]}`
	_, err := jsonCodec[any](t, unchecked(t, only(schema.JSONSchema, wide)), schema.CodecConfig{}).Decode(t.Context(), framed(1, "1"))
	wantError(t, err, "the limit is 10000")
}

func TestRecordsAreHeldToTheLimits(t *testing.T) {
	long := func(n int64) string { return string(binary.AppendVarint(nil, n)) }
	doubling := `{"type":"record","name":"R0","fields":[]}`
	for i := range 40 {
		doubling = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i+1, doubling, i)
	}
	const list = `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}`
	longName := `{"type":"array","items":{"type":"enum","name":"E","symbols":["` + strings.Repeat("A", 100_000) + `"]}}`
	for _, c := range []struct{ text, payload, want string }{
		{doubling, "", "limit of 2097152 values"},
		{`{"type":"array","items":{"type":"array","items":"null"}}`, long(1000) + strings.Repeat(long(4000)+"\x00", 1000) + "\x00", "limit of 2097152 values"},
		{`{"type":"array","items":"long"}`, long(1 << 40), "cut short"},
		{list, strings.Repeat("\x02", 201) + "\x00", "limit of 200 levels"},
		{longName, long(1000) + strings.Repeat("\x00", 1001), "limit of 67108864 bytes"},
	} {
		client := unchecked(t, only(schema.Avro, c.text))
		_, err := avroCodec[any](t, client, schema.CodecConfig{}).Decode(t.Context(), framed(1, c.payload))
		wantError(t, err, c.want)
		_, err = transcode.NewDecoder(client).Value(t.Context(), framed(1, c.payload).Record)
		wantError(t, err, c.want)
	}
	if _, err := avroCodec[any](t, unchecked(t, only(schema.Avro, list)), schema.CodecConfig{}).Decode(t.Context(), framed(1, strings.Repeat("\x02", 199)+"\x00")); err != nil {
		t.Errorf("within the limit: %v", err)
	}

	var nested, packed []byte
	for range 201 {
		nested = protowire.AppendBytes([]byte{0x1a}, nested)
		packed = protowire.AppendBytes([]byte("\x0a\x15x/google.protobuf.Any\x12"), packed)
	}
	client := unchecked(t, only(schema.Protobuf, shopProto(`import "google/protobuf/any.proto"; message Refund { Refund earlier = 3; google.protobuf.Any any = 4; }`).Text))
	for want, payload := range map[string]string{"limit of 200 levels": string(nested), "limit of 2097152 values": strings.Repeat("\x1a\x00", 1<<21+1)} {
		_, err := protoCodec[*shoppb.Refund](t, client, schema.CodecConfig{}).Decode(t.Context(), framed(1, "\x00"+payload))
		wantError(t, err, want)
	}
	_, err := transcode.NewDecoder(client).Value(t.Context(), framed(1, string(protowire.AppendBytes([]byte{0, 0x22}, packed))).Record)
	wantError(t, err, "limit of 200 levels")

	const twice = `{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`
	arrays := jsonCodec[any](t, unchecked(t, only(schema.JSONSchema, twice)), schema.CodecConfig{})
	for want, payload := range map[string]string{
		"limit of steps":          strings.Repeat("[", 60) + strings.Repeat("]", 60),
		"limit of 200 levels":     strings.Repeat("[", 201),
		"limit of 2097152 values": "[" + strings.Repeat("0,", 1<<21) + "0]",
		"in its exponent":         "1e999999",
	} {
		_, err := arrays.Decode(t.Context(), framed(1, payload))
		wantError(t, err, want)
	}
}

func TestAReferenceReadsNoFileAndNoURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a URL was read") }))
	defer server.Close()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("near.json", []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	client := startRegistry(t).Client()
	for _, address := range []string{"near.json", "file://" + filepath.ToSlash(must(filepath.Abs("near.json"))), server.URL + "/far.json"} {
		for _, keyword := range []string{"$ref", "$schema"} {
			_, err := jsonschema.New[any](t.Context(), client, schema.CodecConfig{Schema: fmt.Sprintf(`{%q:%q}`, keyword, address)})
			wantError(t, err, "no file or URL is ever read")
		}
	}
}

// FuzzRecords gives each codec a value and a header. Whatever reads as JSON must be valid.
func FuzzRecords(f *testing.F) {
	schemas := []schema.Schema{
		{Text: richAvro}, {Format: schema.Protobuf, Text: richProto}, {Format: schema.JSONSchema, Text: richJSON},
		{Text: orderWith(`{"name":"cents","type":["null","int","string",{"type":"map","values":["float",{"type":"enum","name":"E","symbols":["A"]}]}]}`)},
	}
	client := unchecked(f, func(n int) schema.Schema { return schemas[max(n-1, 0)%len(schemas)] })
	decoder := transcode.NewDecoder(client)
	decoders := []func(consumer.Message) error{
		ignoringValue(f, avroCodec[any](f, client, schema.CodecConfig{})),
		ignoringValue(f, avroCodec[order](f, client, schema.CodecConfig{Schema: orderV1})),
		ignoringValue(f, protoCodec[proto.Message](f, client, schema.CodecConfig{})),
		ignoringValue(f, jsonCodec[any](f, client, schema.CodecConfig{})),
	}
	f.Add(framed(1, "\x02\x02\x02a\x00\x00\x00\x02\x02k\x01\x02\x02\x00\x00").Value, []byte(nil))
	f.Add(framed(2, "\x00\x0a\x01a\x22\x00").Value, []byte(nil))
	f.Add([]byte("\x08\x01"), []byte("\x00\x00\x00\x00\x02\x04\x02\x00"))
	f.Add(framed(3, `{"id":1}`).Value, []byte(nil))
	f.Add(framed(4, "\x02a\x02\x02").Value, []byte(nil))
	f.Add([]byte{}, []byte("\x010123456789abcdef"))
	f.Fuzz(func(t *testing.T, value, header []byte) {
		record := ottla.Record{Value: value}
		if len(header) > 0 {
			record.Headers = []ottla.Header{{Key: "__value_schema_id", Value: header}}
		}
		for _, decode := range decoders {
			if err := decode(message(record)); err != nil && !consumer.IsPermanent(err) {
				t.Errorf("not permanent: %v", err)
			}
		}
		if decoded, err := decoder.Value(t.Context(), record); err == nil && !json.Valid(decoded.JSON) {
			t.Errorf("not JSON: %q", decoded.JSON)
		}
	})
}

func ignoringValue[T any](f *testing.F, c schema.Codec[T]) func(consumer.Message) error {
	ctx := f.Context()
	return func(m consumer.Message) error {
		_, err := c.Decode(ctx, m)
		return err
	}
}
