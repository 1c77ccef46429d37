package web

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/broker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type setup struct {
	broker broker.Config
	page   Config
}

// testPage is a server, on a broker of its own.
type testPage struct {
	*Server
	t       *testing.T
	browser *http.Client
}

// listen leaves the broker to be started.
func listen(t *testing.T, s setup) *testPage {
	t.Helper()
	p := &testPage{t: t, browser: &http.Client{Transport: &http.Transport{}}}
	quiet, reader := slog.New(slog.DiscardHandler), sdkmetric.NewManualReader()
	s.broker.Logger, s.broker.MeterProvider = quiet, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	if s.broker.Settings["listeners"] == "" {
		s.broker.Listen = "127.0.0.1:0"
	}
	b, err := broker.New(s.broker)
	p.must(err)
	s.page.Addr, s.page.Broker, s.page.Metrics, s.page.Logger = "127.0.0.1:0", b, reader, quiet
	p.Server, err = Listen(t.Context(), s.page)
	p.must(err)
	t.Cleanup(func() {
		p.must(b.Shutdown(context.Background()))
		p.must(p.Close())
		p.browser.CloseIdleConnections()
	})
	return p
}

func start(t *testing.T, s setup) *testPage {
	t.Helper()
	p := listen(t, s)
	p.must(p.cfg.Broker.Start(t.Context()))
	p.must(p.Open())
	return p
}

func (p *testPage) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// ask sends a GET, or a POST if there is a body. Headers are names and values in turn.
func (p *testPage) ask(path, body string, headers ...string) answer {
	p.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequest(method, p.URL()+path, strings.NewReader(body))
	p.must(err)
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := p.browser.Do(req)
	p.must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	p.must(err)
	return answer{p.t, resp.StatusCode, resp.Header, string(text)}
}

func (a answer) is(status int, contains ...string) answer {
	a.t.Helper()
	if a.status != status || slices.ContainsFunc(contains, func(text string) bool { return !strings.Contains(a.body, text) }) {
		a.t.Errorf("got %d %.3000s\nwant %d with %q", a.status, a.body, status, contains)
	}
	return a
}

func decode[T any](a answer) (reply T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.body), &reply); err != nil {
		a.t.Fatalf("%v: %d %s", err, a.status, a.body)
	}
	return reply
}

func basic(user, password string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}
