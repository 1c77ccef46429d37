package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/internal/source"
	"github.com/ottla/ottla/schema/server/internal/compat"
)

func TestEachLevel(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		field := func(kind string) string { return record(`{"name":"x","type":"` + kind + `","default":0}`) }
		// Each history is followed by a field of type long, which reads an int and is read by a double.
		histories := [][]string{
			{field("int")}, {field("double")}, {field("int"), record("")}, {field("double"), record("")}, {record("")},
		}
		for level, want := range map[string]string{
			"NONE":     "yyyyy",
			"BACKWARD": "ynyyy", "BACKWARD_TRANSITIVE": "ynyny",
			"FORWARD": "nyyyy", "FORWARD_TRANSITIVE": "nynyy",
			"FULL": "nnyyy", "FULL_TRANSITIVE": "nnnny",
		} {
			for i, history := range histories {
				subject := fmt.Sprint(level, i)
				r.ask("PUT /config/"+subject, `{"compatibility":"`+level+`"}`).has()
				for _, body := range history {
					r.register(subject, body).has()
				}
				r.ask("POST /compatibility/subjects/"+subject+"/versions", field("long")).is(fmt.Sprintf(`{"is_compatible":%t}`, want[i] == 'y'))
				if got := r.register(subject, field("long")); want[i] == 'y' {
					got.has()
				} else {
					got.fails(409, level, "version 1", "at x")
				}
			}
		}
		r.ask("POST /compatibility/subjects/BACKWARD3/versions/1", field("long")).is(`{"is_compatible":false}`)
		r.ask("POST /compatibility/subjects/BACKWARD3/versions/9", field("long")).fails(40402)
		r.ask("POST /compatibility/subjects/new/versions/latest?verbose=true", field("long")).is(`{"is_compatible":true,"messages":[]}`)
		r.register("BACKWARD0", request("JSON", "{}")).fails(409, "AVRO")
	})
}

// change is a writer, a reader, and part of the reason why that cannot read it, or "" if it can.
type change struct{ writer, reader, reason string }

func checkChanges(t *testing.T, format string, wrap func(string) string, changes []change) {
	withRegistry(t, func(t *testing.T, r registry) {
		for i, c := range changes {
			subject := fmt.Sprint("s", i)
			r.register(subject, request(format, wrap(c.writer))).has()
			got := r.ask("POST /compatibility/subjects/"+subject+"/versions/latest?verbose=true", request(format, wrap(c.reader))).has().fields()
			if got.Compatible != (c.reason == "") || !strings.Contains(strings.Join(got.Messages, "\n"), c.reason) {
				t.Errorf("from %.300s\nto %.300s\ngot %q, want %q", c.writer, c.reader, got.Messages, c.reason)
			}
		}
	})
}

func asItIs(text string) string { return text }

// The interop module compares thousands more with Apache Avro's own checker.
func TestAvroChanges(t *testing.T) {
	const list = `{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}%s]}`
	// Two rings of records with coprime lengths have as many pairs as the product of those.
	ring := func(length int) string {
		text := `"n0.R"`
		for i := length - 1; i >= 0; i-- {
			text = fmt.Sprintf(`{"type":"record","name":"n%d.R","fields":[{"name":"next","type":%s}]}`, i, text)
		}
		return text
	}
	checkChanges(t, "AVRO", asItIs, []change{
		{`"int"`, `["null","double"]`, ""},
		{`["null","int"]`, `"int"`, "cannot read the writer's null"},
		{`"string"`, `["null","int"]`, "no branch for the writer's string"},
		{`{"type":"map","values":"string"}`, `{"type":"map","values":"bytes"}`, ""},
		{`{"type":"fixed","name":"F","size":4}`, `{"type":"fixed","name":"F","size":8}`, "8 bytes"},
		{`{"type":"fixed","name":"F","size":4}`, `{"type":"fixed","name":"G","size":4}`, "another name"},
		{`{"type":"fixed","name":"n.F","size":4}`, `{"type":"fixed","name":"n.G","aliases":["F"],"size":4}`, ""},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, `{"type":"enum","name":"E","symbols":["A"]}`, "symbol B"},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, `{"type":"enum","name":"E","symbols":["A"],"default":"A"}`, ""},
		{fmt.Sprintf(list, ""), fmt.Sprintf(list, ","+optional("x")), ""},
		{fmt.Sprintf(list, ""), fmt.Sprintf(list, `,{"name":"x","type":"int"}`), "at x, the reader's field has no default"},
		{fmt.Sprintf(list, `,{"name":"x","type":"int"}`), fmt.Sprintf(list, `,{"name":"y","aliases":["x"],"type":"int"}`), ""},
		{ring(7), ring(11), ""},
		{ring(59), ring(61), "cannot be decided"},
	})
}

func TestProtobufChanges(t *testing.T) {
	wrap := func(text string) string {
		if strings.HasPrefix(text, "syntax") {
			return text
		}
		return `syntax = "proto3"; enum E { Z = 0; } message A {} message B {} message M { ` + text + ` }`
	}
	proto2 := func(fields string) string { return `syntax = "proto2"; message M { ` + fields + ` }` }
	checkChanges(t, "PROTOBUF", wrap, []change{
		{`int32 a = 1; string gone = 2;`, `uint64 renamed = 1; string added = 3;`, ""},
		{`int32 a = 1; string b = 2; fixed32 c = 3;`, `E a = 1; repeated bytes b = 2; sfixed32 c = 3;`, ""},
		{`int32 a = 1;`, `sint32 a = 1;`, "at M.a, the reader's sint32 cannot read the writer's int32"},
		{`float a = 1;`, `double a = 1;`, "double"},
		{`A a = 1;`, `B a = 1;`, "message B"},
		{`A a = 1;`, `bytes a = 1;`, "bytes"},
		{`map<string, int32> a = 1;`, `map<string, int64> b = 1;`, ""},
		{`map<string, int32> a = 1;`, `map<string, string> a = 1;`, "at M.a[]"},
		{`map<string, int32> a = 1;`, ``, ""},
		{`int32 a = 1;`, `optional int32 a = 1;`, ""},
		{`int32 a = 1;`, `repeated int32 a = 1;`, ""},
		{`optional int32 a = 1;`, `repeated int32 a = 1;`, "repeated"},
		{`repeated int32 a = 1;`, `int32 a = 1;`, "repeated"},
		{`message N { int32 a = 1; }`, `message N { string a = 1; }`, "at M.N.a"},
		{`message N {}`, ``, "at M.N, the reader lacks"},
		{`enum F { Y = 0; }`, ``, ""},
		{`int32 a = 1;`, `oneof o { int32 a = 1; int32 b = 2; }`, ""},
		{`int32 a = 1;`, `oneof o { string a = 1; }`, "string"},
		{`int32 a = 1; int32 b = 2;`, `oneof o { int32 a = 1; int32 b = 2; }`, "joins"},
		{`int32 a = 1; oneof o { int32 b = 2; }`, `oneof o { int32 a = 1; int32 b = 2; }`, "joins"},
		{`oneof o { int32 a = 1; int32 b = 2; }`, `oneof o { int32 a = 1; }`, "oneof o lacks"},
		{`oneof o { int32 a = 1; int32 b = 2; }`, `int32 a = 1; int32 b = 2;`, ""},
		{`syntax = "proto3"; message A {} message B {}`, `syntax = "proto3"; message C {} message B {} message A {}`, ""},
		{`syntax = "proto3"; package a;`, `syntax = "proto3"; package b;`, "package"},
		{proto2(``), proto2(`required int32 a = 1;`), "requires"},
		{proto2(`optional string a = 1;`), proto2(`required string a = 1;`), "requires"},
		{proto2(`required int32 a = 1;`), proto2(``), "required field 1"},
	})
}

func TestJSONSchemaChanges(t *testing.T) {
	const (
		undecided = "cannot be decided"
		draft2020 = `"$schema":"https://json-schema.org/draft/2020-12/schema",`
		tree      = `{"$ref":"#/definitions/n","definitions":{"n":{"properties":{"kids":{"items":{"$ref":"#/definitions/n"}},"v":{"type":"%s"}}}}}`
	)
	closed := func(properties string) string {
		return `{"type":"object","additionalProperties":false,"properties":{` + properties + `}}`
	}
	checkChanges(t, "JSON", asItIs, []change{
		{`{"type":"integer","title":"old"}`, `{"type":["number","null"],"description":"new"}`, ""},
		{`{"type":"number"}`, `{"type":"integer"}`, "also allows number"},
		{`{}`, `{"type":"object"}`, "also allows"},
		{closed(``), closed(`"a":{"type":"string","maxLength":3}`), ""},
		{closed(`"a":{}`), closed(``), "at a, the reader lacks"},
		{`{"type":"object"}`, `{"type":"object","properties":{"a":{"type":"string"}}}`, "may have put anything"},
		{`{"properties":{"a":{"type":"string","maxLength":3}}}`, `{}`, ""},
		{`{"type":"object"}`, closed(``), "additionalProperties"},
		{`{"additionalProperties":{"type":"integer"}}`, `{"properties":{"a":{"type":"number"}}}`, ""},
		{`{"required":["a","b"]}`, `{"required":["b"]}`, ""},
		{`{"required":["a"]}`, `{"required":["a","b"]}`, "at b, the reader requires"},
		{fmt.Sprintf(tree, "integer"), fmt.Sprintf(tree, "number"), ""},
		{fmt.Sprintf(tree, "number"), fmt.Sprintf(tree, "integer"), "at v,"},
		{`{"items":{"type":"number"}}`, `{` + draft2020 + `"items":{"type":"integer"}}`, "at [],"},
		{
			closed(`"a":{"oneOf":[{"format":"date"},{"minimum":1.0}],"patternProperties":{"^x":{"enum":[1]}},"pattern":"y"}`),
			closed(`"a":{"oneOf":[{"format":"date","title":"new"},{"minimum":1}],"patternProperties":{"^x":{"enum":[1]}},"pattern":"y"},"b":{}`), "",
		},
		{`{"maxLength":3}`, `{"maxLength":5}`, undecided + `, because of "maxLength"`},
		{`{"type":"string","maxLength":3}`, `{"type":"string"}`, undecided},
		{`{"enum":[1]}`, `{"enum":[1,2]}`, undecided},
		{`{"const":null}`, `{"const":0}`, undecided},
		{`{"not":{"type":"integer"}}`, `{"not":{"type":"number"}}`, undecided},
		{`{"items":[{"type":"number"}]}`, `{"items":[{"type":"integer"}]}`, undecided},
		{`{"patternProperties":{"a":{}},"additionalProperties":false}`, `{"patternProperties":{"a":{}},"additionalProperties":false,"properties":{"a":false}}`, undecided},
		{`{` + draft2020 + `"unevaluatedProperties":false,"properties":{"a":{}}}`, `{` + draft2020 + `"unevaluatedProperties":false}`, undecided},
		{`{` + draft2020 + `"unevaluatedItems":false,"items":{}}`, `{` + draft2020 + `"unevaluatedItems":false}`, undecided},
		{`{"oneOf":[{"$ref":"#/definitions/a"}],"definitions":{"a":{}}}`, `{"oneOf":[{"$ref":"#/definitions/a"}],"definitions":{"a":{"type":"null"}}}`, undecided},
	})
}

// This target needs no broker, so it gets much further into the parsers and the rules than FuzzRequests.
func FuzzVerdicts(f *testing.F) {
	formats := []schema.Format{schema.Avro, schema.Protobuf, schema.JSONSchema}
	for i, text := range []string{
		`{"type":"record","name":"n.R","aliases":["Q"],"fields":[{"name":"u","default":null,"type":["null","R",{"type":"enum","name":"E","symbols":["A"]},` +
			`{"type":"map","values":{"type":"array","items":{"type":"fixed","name":"F","namespace":"","size":1}}}]},{"name":"e","type":{"type":"n.E"}}]}`,
		`syntax="proto2"; package p; message M { oneof o { int32 a = 1; M m = 2; } map<string, M> b = 3; required E e = 4; optional group G = 5 {} enum E { Z = 0; } }`,
		`{"properties":{"a":{"$ref":"#"},"b":{"items":[{"enum":[1]}]}},"additionalProperties":false,"oneOf":[{"pattern":"a"}],"dependencies":{"a":["b"]},"minimum":1}`,
	} {
		f.Add(uint8(i), text, strings.Replace(text, "1", "7", 1))
	}
	f.Fuzz(func(t *testing.T, choice uint8, a, b string) {
		format := formats[int(choice)%len(formats)]
		parse := func(text string) (*compat.Schema, error) {
			src, err := source.Resolve(t.Context(), schema.Schema{Format: format, Text: text}, nil)
			if err != nil {
				return nil, err
			}
			return compat.Parse(t.Context(), format, src)
		}
		first, err := parse(a)
		if err != nil {
			return
		}
		stored, err := parse(first.Text)
		if err != nil || stored.Digest != first.Digest {
			t.Fatalf("as it is stored, %q is another schema: %v", first.Text, err)
		}
		if reasons := compat.Check(stored, first); len(reasons) > 0 {
			t.Errorf("it cannot read itself: %q", reasons)
		}
		for _, form := range []string{"serialized", "resolved"} {
			if _, err := first.InForm(form); err != nil {
				t.Errorf("it cannot be %s: %v", form, err)
			}
		}
		if second, err := parse(b); err == nil {
			compat.Check(first, second)
			compat.Check(second, first)
		}
	})
}
