package server_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/ottla/ottla/broker/brokertest"
)

func TestSubjectsVersionsAndIDs(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		r.ask("GET /").is(`{}`)
		r.ask("GET /subjects/").is(`[]`)
		r.ask("GET /schemas").is(`[]`)
		r.ask("GET /subjects/a/versions").fails(40401)
		r.ask("POST /subjects/a", record("")).fails(40401)
		r.ask("GET /schemas/ids/1").fails(40403)

		first := r.register("a", record(optional("x")))
		first.gives(1, 1)
		r.register("a", record(optional("x"))).gives(1, 1)
		r.register("a", record(optional("y"))).gives(2, 2)
		r.register("a", record(optional("x"))).gives(1, 1)
		r.register("dir%2Fb.proto", record(optional("y"))).gives(2, 1)
		r.register(":.:c", `{"schema":"\"string\"","id":-1,"version":-1,"references":null,"metadata":null,"unknown":1}`).gives(3, 1)

		r.ask("GET /subjects").is(`["a","c","dir/b.proto"]`)
		r.ask("GET /subjects?subjectPrefix=:*:d").is(`["dir/b.proto"]`)
		r.ask("GET /subjects?offset=1&limit=1").is(`["c"]`)
		r.ask("GET /subjects?offset=9&limit=-1").is(`[]`)
		r.ask("GET /subjects/a/versions").is(`[1,2]`)
		r.ask("GET /subjects/a/versions/latest").gives(2, 2)
		r.ask("GET /subjects/a/versions/-1").gives(2, 2)
		r.ask("GET /subjects/a/versions/3").fails(40402)
		r.ask("GET /subjects/a/versions/0").fails(42202)
		r.ask("GET /subjects/c/versions/1/schema").is(`"string"`)
		r.ask("GET /schemas/ids/3/schema").is(`"string"`)
		r.ask("GET /schemas/ids/1?fetchMaxId=true").has(`"maxId":3`)
		r.ask("GET /schemas/ids/2/subjects").is(`["a","dir/b.proto"]`)
		r.ask("GET /schemas/ids/2/versions").is(`[{"subject":"a","version":2},{"subject":"dir/b.proto","version":1}]`)
		r.ask("GET /schemas?subjectPrefix=a&latestOnly=true").has(`[{"subject":"a","version":2,`)
		r.ask("GET /schemas/guids/" + first.fields().GUID).has(`\"x\"`)
		r.ask("GET /schemas/guids/" + first.fields().GUID + "/ids").is(`[{"context":".","id":1}]`)
		r.ask("POST /subjects/a", record(optional("x"))).gives(1, 1)
		r.ask("POST /subjects/c", record(optional("x"))).fails(40403)

		r.ask("GET /associations").fails(404)
		r.ask("PUT /subjects").fails(405)
		r.register(":.other:a", record("")).fails(42208, "context")
		r.register("a%0Ab", record("")).fails(42208)
	})
}

func TestLayoutDoesNotMakeANewSchema(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		r.ask("PUT /config", `{"compatibility":"NONE"}`).has()
		const file = "syntax = \"proto3\";\npackage p;\nmessage M { N n = 1; map<string, int32> m = 2; optional int32 o = 3; }\nmessage N {}\n"
		for i, c := range []struct{ format, text, same, other string }{
			{
				"AVRO", `{"type":"record","name":"n.R","fields":[{"name":"a","type":"string"},{"name":"b","type":["null","n.R"]}]}`,
				"\ufeff{\r\n\"namespace\": \"n\", \"name\": \"R\", \"fields\": [{\"type\": {\"type\": \"string\"}, \"name\": \"a\"}, {\"name\":\"b\",\"type\":[\"null\",\"R\"]}], \"type\": \"record\"}",
				`{"type":"record","name":"n.R","fields":[{"name":"a","type":"string","doc":"new"},{"name":"b","type":["null","n.R"]}]}`,
			},
			{"JSON", `{"type":"object","required":["a"]}`, "{ \"required\": [\"a\"],\n\"type\": \"object\" }", `{"type":"object","required":["b"]}`},
			{"PROTOBUF", file, "// A comment.\r\n" + strings.Replace(file, "N n", ".p.N   n", 1), strings.Replace(file, "o = 3", "p = 3", 1)},
		} {
			r.register(c.format, request(c.format, c.text)).gives(2*i+1, 1)
			r.register(c.format, request(c.format, c.same)).gives(2*i+1, 1)
			r.register(c.format, request(c.format, c.other)).gives(2*i+2, 2)
		}
		serialized := r.ask("GET /schemas/ids/5?format=serialized").fields().Schema
		if strings.Contains(serialized, " ") {
			t.Errorf("it is not serialized: %s", serialized)
		}
		r.ask("POST /subjects/PROTOBUF", request("PROTOBUF", serialized)).gives(5, 1)
		r.ask("GET /schemas/ids/5/schema").is(file)
	})
}

func TestDeletion(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		for i, name := range []string{"x", "y", "z"} {
			r.register("a", record(optional(name))).gives(i+1, i+1)
		}
		r.register("b", record(optional("x"))).gives(1, 1)
		r.ask("PUT /config/a", `{"compatibility":"FULL"}`).has()

		r.ask("DELETE /subjects/a/versions/3?permanent=true").fails(40407)
		r.ask("DELETE /subjects/a/versions/latest").is(`3`)
		r.ask("DELETE /subjects/a/versions/3").fails(40406)
		r.ask("DELETE /subjects/a/versions/4").fails(40402)
		r.ask("GET /subjects/a/versions").is(`[1,2]`)
		r.ask("GET /subjects/a/versions?deleted=true").is(`[1,2,3]`)
		r.ask("GET /subjects/a/versions?deletedOnly=true").is(`[3]`)
		r.ask("GET /subjects/a/versions/3").fails(40402)
		r.ask("GET /subjects/a/versions/3?deleted=true").gives(3, 3)
		r.ask("POST /subjects/a", record(optional("z"))).fails(40403)
		r.ask("POST /subjects/a?deleted=true", record(optional("z"))).gives(3, 3)
		r.ask("GET /schemas/ids/3").has(`\"z\"`)
		r.register("a", record(optional("z"))).gives(3, 4)
		r.ask("GET /subjects/a/versions?deleted=true").is(`[1,2,4]`)

		r.ask("DELETE /subjects/a?permanent=true").fails(40405)
		r.ask("DELETE /subjects/a").is(`[1,2,4]`)
		r.ask("DELETE /subjects/a").fails(40404)
		r.ask("GET /config/a").fails(40408)
		r.ask("GET /subjects").is(`["b"]`)
		r.ask("GET /subjects?deleted=true").is(`["a","b"]`)
		r.ask("GET /subjects?deletedOnly=true").is(`["a"]`)
		r.ask("DELETE /subjects/a?permanent=true").is(`[1,2,4]`)
		r.ask("DELETE /subjects/a").fails(40401)
		r.ask("GET /schemas/ids/3").fails(40403)
		r.ask("GET /schemas/ids/1").has()
		r.register("a", record(optional("z"))).gives(4, 1)
	})
}

func TestReferences(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		const address = `{"type":"record","name":"n.Address","fields":[{"name":"zip","type":"int"}]}`
		uses := func(version string) string {
			return record(`{"name":"home","type":"n.Address"},{"name":"work","type":"n.Address"}`, refersTo("n.Address", "address", version))
		}
		r.register("user", uses("1")).fails(42201, "not registered")
		r.register("address", request("AVRO", address)).gives(1, 1)
		r.register("user", uses("-1")).has(`"references":[{"name":"n.Address","subject":"address","version":1}]`).gives(2, 1)
		r.ask("GET /subjects/address/versions/1/referencedby").is(`[2]`)
		resolved := r.ask("GET /schemas/ids/2?format=resolved").has("zip").fields().Schema
		r.ask("POST /subjects/user", request("AVRO", resolved)).gives(2, 1)

		r.register("address", request("AVRO", strings.Replace(address, "int", "long", 1))).gives(3, 2)
		r.register("user", uses("2")).gives(4, 2)
		r.ask("POST /compatibility/subjects/user/versions?verbose=true", uses("1")).has(`false`, "at home.zip, the reader's int cannot read the writer's long")

		r.ask("DELETE /subjects/address").fails(42206, "user")
		r.ask("DELETE /subjects/user").has()
		r.ask("GET /subjects/address/versions/1/referencedby").is(`[]`)
		r.ask("DELETE /subjects/address").has()
		r.ask("DELETE /subjects/address?permanent=true").fails(42206)
		r.ask("GET /schemas/ids/2?format=resolved").has("zip")
		r.ask("DELETE /subjects/user?permanent=true").has()
		r.ask("DELETE /subjects/address?permanent=true").has()

		for i, c := range []struct{ format, name, before, after, user string }{
			{"PROTOBUF", "a.proto", `syntax="proto3"; message A { int32 x = 1; }`, `syntax="proto3"; message A { string x = 1; }`, `syntax="proto3"; import "a.proto"; message B { A a = 1; }`},
			{"JSON", "a.json", `{"type":"integer"}`, `{"type":"string"}`, `{"properties":{"a":{"$ref":"a.json"}}}`},
		} {
			r.register(fmt.Sprint("before", i), request(c.format, c.before)).has()
			r.register(fmt.Sprint("after", i), request(c.format, c.after)).has()
			r.register(c.format, request(c.format, c.user, refersTo(c.name, fmt.Sprint("before", i), "1"))).has()
			r.register(c.format, request(c.format, c.user, refersTo(c.name, fmt.Sprint("after", i), "1"))).fails(409, "string")
		}
	})
}

func TestAReferenceReadsNoFileAndNoURL(t *testing.T) {
	t.Parallel()
	var asked atomic.Bool
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Store(true)
		fmt.Fprint(w, "{}")
	}))
	defer site.Close()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "a.json"), []byte("{}"), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "a.proto"), []byte(`syntax="proto3";`), 0o600))
	dir = filepath.ToSlash(dir)

	r := open(t, brokertest.Start(t, brokertest.Config{InMemory: true}))
	for _, text := range []string{`{"$ref":"` + site.URL + `"}`, `{"$schema":"` + site.URL + `"}`, `{"$ref":"file://` + dir + `/a.json"}`} {
		r.register("a", request("JSON", text)).fails(42201, "references")
	}
	r.register("a", request("PROTOBUF", `syntax="proto3"; import "`+dir+`/a.proto";`)).fails(42201, "references")
	if asked.Load() {
		t.Error("the registry fetched a URL")
	}
}

func TestSettingsAndModes(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		r.ask("GET /config").is(`{"compatibilityLevel":"BACKWARD"}`)
		r.ask("PUT /config", `{"compatibility":"full"}`).is(`{"compatibility":"FULL"}`)
		r.ask("PUT /config", `{"compatibility":"SIDEWAYS"}`).fails(42203, "FULL_TRANSITIVE")
		r.ask("PUT /config", `{"compatibilityGroup":"major"}`).fails(42205, "compatibilityGroup")
		r.ask("GET /config/a").fails(40408)
		r.ask("GET /config/a?defaultToGlobal=true").is(`{"compatibilityLevel":"FULL"}`)
		r.ask("PUT /config/a", `{"compatibility":"NONE","normalize":true,"alias":null}`).has()
		r.ask("DELETE /config/a").is(`{"compatibilityLevel":"NONE","normalize":true}`)
		r.ask("DELETE /config/a").fails(40401)
		r.ask("DELETE /config").is(`{"compatibilityLevel":"FULL"}`)
		r.ask("GET /config").is(`{"compatibilityLevel":"BACKWARD"}`)

		r.register("a", record("")).gives(1, 1)
		r.ask("GET /mode").is(`{"mode":"READWRITE"}`)
		r.ask("GET /mode/a").fails(40409)
		r.ask("PUT /mode", `{"mode":"SLEEP"}`).fails(42204)
		r.ask("PUT /mode", `{"mode":"READONLY"}`).is(`{"mode":"READONLY"}`)
		r.register("a", record("")).gives(1, 1)
		r.register("a", record(optional("x"))).fails(42205)
		r.ask("DELETE /subjects/a").fails(42205)
		r.ask("PUT /config/a", `{"compatibility":"NONE"}`).fails(42205)
		r.ask("PUT /mode/a", `{"mode":"READWRITE"}`).has()
		r.register("a", record(optional("x"))).gives(2, 2)
		r.ask("PUT /mode", `{"mode":"READONLY_OVERRIDE"}`).has()
		r.register("a", record(optional("y"))).fails(42205)
		r.ask("DELETE /mode").has()
		r.ask("DELETE /mode/a").is(`{"mode":"READWRITE"}`)
		r.ask("DELETE /mode/a").fails(40401)
	})
}

func TestImportKeepsIDsAndNeverReusesOne(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		const guid = "0f8fad5b-d9cb-469f-a165-70867728950e"
		r.register("a", record("")).gives(1, 1)
		r.register("b", record("", `"id":7`)).fails(42205, "not in import mode")
		r.ask("PUT /mode", `{"mode":"IMPORT"}`).fails(42205, "force=true")
		r.ask("PUT /mode?force=true", `{"mode":"IMPORT"}`).has()
		r.register("b", record(optional("x"))).fails(42205, "with its id")
		r.register("b", record(optional("x"), `"id":1`)).fails(42205, "another schema")
		r.register("b", record(optional("x"), `"id":70,"version":5,"guid":"`+guid+`"`)).gives(70, 5)
		r.register("b", record(optional("y"), `"id":71,"version":5`)).fails(42205, "another schema")
		r.register("b", record(optional("y"), `"id":71,"guid":"`+guid+`"`)).fails(42205, "another schema")
		r.register("b", request("AVRO", `"string"`, `"id":50,"version":2`)).gives(50, 2)
		r.ask("GET /schemas/guids/" + guid + "/ids").has(`"id":70`)
		r.ask("DELETE /subjects/b").is(`[2,5]`)
		r.ask("DELETE /subjects/b?permanent=true").has()
		r.register("b", record(optional("y"), `"id":70`)).fails(42205, "another schema")
		r.register("b", request("AVRO", `"string"`, `"id":50`)).gives(50, 1)
		r.ask("DELETE /mode").has()
		r.register("c", record(optional("z"))).gives(71, 1)
	})
}

func TestMetadataAndRulesAreKept(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		const rules = `"ruleSet":{"domainRules":[{"name":"pii","type":"ENCRYPT"}]}`
		r.register("a", record("", `"metadata":{"properties":{"owner":"ann"}}`, rules)).gives(1, 1)
		r.ask("POST /subjects/a", record("")).gives(1, 1)
		r.register("a", record("", `"metadata":{"properties":{"owner":"bob"}}`)).has(rules).gives(2, 2)
		r.register("a", record(optional("x"))).has("bob", rules).gives(3, 3)
		r.ask("GET /subjects/a/metadata?key=owner&value=ann").gives(1, 1)
		r.ask("GET /subjects/a/metadata?key=owner&value=cy").fails(40403)
	})
}

func TestBadInputIsRefusedAndStoresNothing(t *testing.T) {
	withRegistry(t, func(t *testing.T, r registry) {
		nested := strings.Repeat(`{"type":"array","items":`, 300) + `"int"` + strings.Repeat("}", 300)
		many := `"references":[` + strings.Repeat(`{"name":"a","subject":"a","version":1},`, 300) + `{}]`
		r.register("a", `{"schema":`).fails(400, "malformed")
		r.register("a", `{"schema":{"type":"string"}}`).fails(400, "must be a string")
		r.register("a", "{\"schema\":\"\xff\"}").fails(400, "UTF-8")
		r.register("a", `{}`).fails(42201, "no schema")
		r.register("a", request("XML", "<a/>")).fails(42201, "AVRO, PROTOBUF or JSON")
		r.register("a", request("AVRO", `"strnig"`)).fails(42201, "strnig")
		r.register("a", record(`{"name":"x","type":"int","default":"no"}`)).fails(42201, "default")
		r.register("a", record(`{"name":"x","type":"E"},{"name":"y","type":{"type":"enum","name":"E","symbols":["A"]}}`)).fails(42201, "before it is defined")
		r.register("a", request("PROTOBUF", `message {`)).fails(42201, "syntax error")
		r.register("a", request("JSON", `{"type":"text"}`)).fails(42201, "type")
		r.register("a", request("AVRO", nested)).fails(42201, "limit of 200")
		long := strings.Repeat("n", 600)
		descriptor, err := proto.Marshal(&descriptorpb.FileDescriptorProto{MessageType: []*descriptorpb.DescriptorProto{{Name: new(long + long)}}})
		must(t, err)
		r.register("a", request("AVRO", `{"type":"fixed","size":1,"name":"F","namespace":"`+long+long+`"}`)).fails(42201, "limit of 1024")
		r.register("a", request("PROTOBUF", `option go_package = '}'; message `+long+` { /* } */ message `+long+` {} }`)).fails(42201, "limit of 1024")
		r.register("a", request("PROTOBUF", base64.StdEncoding.EncodeToString(descriptor))).fails(42201, "limit of 1024")
		r.register("a", request("JSON", `{"properties":{"`+strings.Repeat(long, 14)+`":{}}}`)).fails(42201, "limit of 8192")
		r.register("a", record("", many)).fails(42201, "limit is 256")
		r.register("a", record("", `"metadata":[1]`)).fails(400, "metadata")
		r.register("a", request("AVRO", `"int"`+strings.Repeat(" ", 1<<20))).fails(42209, "limit")
		r.register("a", strings.Repeat(" ", 4<<20+1)).fails(42209, "4 MiB")
		r.register(strings.Repeat("a", 1025), record("")).fails(42208, "1024")

		form := httptest.NewRequest(http.MethodPost, "/subjects/a/versions", strings.NewReader(record("")))
		form.Header.Set("Content-Type", "text/plain")
		recorder := httptest.NewRecorder()
		r.handler.ServeHTTP(recorder, form)
		answer{t, "a form", recorder.Code, recorder.Body.String()}.fails(415, "Content-Type")
		r.ask("GET /subjects?deleted=true").is(`[]`)

		// JSON escapes each of these as six bytes, so this is the largest record that a schema can make.
		r.register("a", `{"schemaType":"PROTOBUF","schema":"//`+strings.Repeat("<", 1<<20-2)+`"}`).gives(1, 1)
	})
}

func FuzzRequests(f *testing.F) {
	seeds := []string{
		record(optional("x") + `,{"name":"u","type":["null","R",{"type":"enum","name":"E","symbols":["A"]}]}`),
		request("PROTOBUF", `syntax="proto3"; message M { oneof o { int32 a = 1; M m = 2; } map<string, M> b = 3; }`),
		request("JSON", `{"properties":{"a":{"$ref":"#"},"b":{"items":{"enum":[1]}}},"additionalProperties":false,"oneOf":[{"pattern":"a"}]}`),
	}
	for _, body := range seeds {
		f.Add("POST", "/subjects/a/versions", body, body)
		f.Add("POST", "/compatibility/subjects/a/versions/1?verbose=true", body, seeds[0])
	}
	f.Add("POST", "/subjects/b/versions", seeds[0], record(`{"name":"r","type":"R"}`, refersTo("R", "a", "1")))
	f.Add("PUT", "/config/a", seeds[0], `{"compatibility":"FULL_TRANSITIVE"}`)
	f.Add("PUT", "/mode?force=true", seeds[0], `{"mode":"IMPORT"}`)
	f.Add("GET", "/schemas/ids/1?format=serialized", seeds[1], "")
	f.Add("DELETE", "/subjects/a/versions/latest?permanent=true", seeds[2], "")
	f.Fuzz(func(t *testing.T, method, path, first, body string) {
		req, err := http.NewRequest(method, path, strings.NewReader(body))
		if err != nil {
			t.Skip()
		}
		req.Header.Set("Content-Type", "application/json")
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true})
		r, recorder := open(t, cluster), httptest.NewRecorder()
		if stored := r.register("a", first); stored.status == http.StatusOK {
			r.ask("POST /subjects/a", first).gives(1, 1)
		} else if stored.status >= 500 {
			t.Errorf("got %d %s", stored.status, stored.body)
		}
		r.handler.ServeHTTP(recorder, req)
		if recorder.Code >= 500 {
			t.Errorf("got %d %s", recorder.Code, recorder.Body)
		}
		open(t, cluster).ask("GET /schemas?deleted=true").is(r.ask("GET /schemas?deleted=true").body)
	})
}
