package web

import (
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestOtherOriginsAndHostsAreRefused(t *testing.T) {
	t.Parallel()
	p := start(t, setup{page: Config{Hosts: []string{"Kafka.Example"}}})
	const elsewhere = "http://other.example"
	for _, c := range []struct {
		path    string
		headers []string
		want    int
	}{
		{"", nil, 200},
		{"", []string{"Host", "localhost:1"}, 200},
		{"", []string{"Host", "[::1]"}, 200},
		{"", []string{"Host", "kafka.example:443", "Origin", "https://kafka.example:443"}, 200},
		{"", []string{"Host", "other.example"}, 403},
		{"", []string{"Host", "localhost.other.example"}, 403},
		{"metrics", []string{"Host", "192.0.2.1"}, 403},
		{"api/cluster", []string{"Origin", strings.TrimSuffix(p.URL(), "/"), "Sec-Fetch-Site", "same-origin"}, 200},
		{"api/cluster", []string{"Origin", elsewhere}, 403},
		{"api/cluster", []string{"Origin", "http://127.0.0.1:1"}, 403},
		{"api/cluster", []string{"Origin", "null"}, 403},
		{"api/cluster", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document"}, 403},
		{"", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, 403},
		{"", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 200},
	} {
		if got := p.ask(c.path, "", c.headers...); got.status != c.want || got.header.Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("/%s with %q: status %d, want %d; headers %v", c.path, c.headers, got.status, c.want, got.header)
		}
	}
	const create = `{"name": "forged"}`
	p.ask("api/create-topic", create, "Origin", elsewhere).is(403, "other origins")
	p.ask("api/create-topic", create, "Content-Type", "text/plain").is(415, "application/json")
	p.ask("api/records", `{"topic": "forged", "limit": 1}`).is(404, "forged")
}

func TestBeyondLoopbackAnyAddressButNoStrangeNameIsExpected(t *testing.T) {
	policy := newHostPolicy(false, []string{":8080"})
	for host, want := range map[string]bool{"192.0.2.1:8080": true, "[2001:db8::1]": true, "localhost": true, "other.example": false, "": false} {
		if policy.allows(host) != want {
			t.Errorf("the host %q: want %t", host, want)
		}
	}
}

func TestBeyondLoopbackThePageNeedsACredentialAndTLS(t *testing.T) {
	t.Parallel()
	p := listen(t, setup{})
	p.must(p.cfg.Broker.Start(t.Context()))
	p.addr = &net.TCPAddr{IP: net.IPv4zero, Port: p.addr.Port} // the socket itself stays on loopback
	if err := p.Open(); err == nil || !strings.Contains(err.Error(), "--http-password-file") {
		t.Errorf("Open returned %v, want it to name the fix", err)
	}
	p.ask("api/cluster", "").is(http.StatusServiceUnavailable, "")

	p.cfg.Password = "a long enough password"
	if err := p.Open(); err == nil || !strings.Contains(err.Error(), "--http-cert") || !strings.Contains(err.Error(), "--http-tls-proxy") {
		t.Errorf("Open returned %v over plain HTTP, want it to name both fixes", err)
	}
	p.ask("api/cluster", "", basic("ann", p.cfg.Password)...).is(http.StatusServiceUnavailable, "")

	p.cfg.BehindTLSProxy = true
	p.must(p.Open())
	for _, path := range []string{"", "app.js", "metrics", "api/cluster", "api/groups"} {
		if got := p.ask(path, "").is(401, "password"); !strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Basic") {
			t.Errorf("/%s does not make a browser ask: %v", path, got.header)
		}
		p.ask(path, "", basic("ann", "a long enough passwor")...).is(401, "")
		p.ask(path, "", basic("ann", p.cfg.Password)...).is(200, "")
		p.ask(path, "", "Authorization", "Bearer "+p.cfg.Password).is(200, "")
	}
	p.ask("api/stop-node", `{"id": 0}`).is(401, "")
	p.ask("readyz", "").is(200, "ok")
}

func TestConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	p := listen(t, setup{})
	p.open.Add(maxConnections)
	if resp, err := p.browser.Get(p.URL() + "healthz"); err == nil {
		resp.Body.Close()
		t.Error("a connection over the limit was served")
	}
	p.open.Add(-maxConnections)
	p.ask("healthz", "").is(200, "ok")
}

func FuzzHostPolicy(f *testing.F) {
	for _, seed := range []string{"localhost:80", "[::1]:80", "127.0.0.1.other.example", "[localhost", ":"} {
		f.Add(seed)
	}
	policy := newHostPolicy(true, nil)
	f.Fuzz(func(t *testing.T, header string) {
		name, _, _ := strings.Cut(hostName(header), "%")
		if policy.allows(header) && name != "localhost" && !net.ParseIP(name).IsLoopback() {
			t.Errorf("%q is allowed on loopback", header)
		}
	})
}
