package server_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/schema/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const topic = "_ottla_schemas"

// registry sends requests straight to a handler.
type registry struct {
	t       testing.TB
	handler http.Handler
}

func connect(t testing.TB, config ottla.Config) *ottla.Client {
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := ottla.New(config)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// open returns a new registry, which has yet to read the cluster's topic.
func open(t testing.TB, cluster *brokertest.Cluster) registry {
	return registry{t, server.New(server.Config{}).Handler(connect(t, cluster.ClientConfig()))}
}

func inBubble(t *testing.T, config brokertest.Config, test func(*testing.T, *brokertest.Cluster)) {
	t.Parallel()
	config.InMemory = true
	synctest.Test(t, func(t *testing.T) { test(t, brokertest.Start(t, config)) })
}

func withRegistry(t *testing.T, test func(*testing.T, registry)) {
	inBubble(t, brokertest.Config{}, func(t *testing.T, cluster *brokertest.Cluster) { test(t, open(t, cluster)) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type answer struct {
	t       testing.TB
	request string
	status  int
	body    string
}

// ask takes a method and a path, as in "GET /subjects".
func (r registry) ask(request string, body ...string) answer {
	method, path, _ := strings.Cut(request, " ")
	req := httptest.NewRequest(method, path, strings.NewReader(strings.Join(body, "")))
	req.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	recorder := httptest.NewRecorder()
	r.handler.ServeHTTP(recorder, req)
	return answer{r.t, request, recorder.Code, recorder.Body.String()}
}

func (r registry) register(subject, body string) answer {
	return r.ask("POST /subjects/"+subject+"/versions", body)
}

func (a answer) is(body string) {
	a.t.Helper()
	if a.status != http.StatusOK || a.body != body {
		a.t.Errorf("%s: got %d %.2000s\nwant %s", a.request, a.status, a.body, body)
	}
}

func (a answer) has(parts ...string) answer {
	a.t.Helper()
	for _, part := range append(parts, "") {
		if a.status != http.StatusOK || !strings.Contains(a.body, part) {
			a.t.Errorf("%s: got %d %.2000s\nwant 200 with %s", a.request, a.status, a.body, part)
		}
	}
	return a
}

// fails checks an error code, the status that goes with it, and parts of the message.
func (a answer) fails(code int, parts ...string) {
	a.t.Helper()
	status := code
	if code > 1000 {
		status /= 100
	}
	got := a.fields()
	for _, part := range append(parts, "") {
		if a.status != status || got.Code != code || !strings.Contains(got.Message, part) {
			a.t.Errorf("%s: got %d %.2000s\nwant error %d with %s", a.request, a.status, a.body, code, part)
		}
	}
}

type fields struct {
	ID, Version           int
	GUID, Schema, Message string
	Code                  int  `json:"error_code"`
	Compatible            bool `json:"is_compatible"`
	Messages              []string
}

func (a answer) fields() (f fields) {
	_ = json.Unmarshal([]byte(a.body), &f) // A list has none of them.
	return f
}

// gives checks the id and the version of a schema.
func (a answer) gives(id, version int) {
	a.t.Helper()
	if got := a.fields(); a.status != http.StatusOK || got.ID != id || got.Version != version {
		a.t.Errorf("%s: got %d %.2000s\nwant id %d and version %d", a.request, a.status, a.body, id, version)
	}
}

// request returns a body for a schema, with further members as JSON.
func request(format, text string, more ...string) string {
	quoted, _ := json.Marshal(text)
	return "{" + strings.Join(append(more, `"schemaType":"`+format+`"`, `"schema":`+string(quoted)), ",") + "}"
}

// record returns a request for an Avro record, whose fields are given as JSON.
func record(fields string, more ...string) string {
	return request("AVRO", `{"type":"record","name":"R","fields":[`+fields+`]}`, more...)
}

// optional returns a field that any version may add or drop.
func optional(name string) string { return `{"name":"` + name + `","type":"int","default":0}` }

func refersTo(name, subject, version string) string {
	return `"references":[{"name":"` + name + `","subject":"` + subject + `","version":` + version + `}]`
}
