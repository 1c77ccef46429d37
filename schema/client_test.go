package schema_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/manual"
	"github.com/ottla/ottla/schema"
)

// serve returns a client of a server that the test has written.
func serve(t testing.TB, handle http.HandlerFunc) *schema.Client {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	client := must(schema.NewClient(schema.Config{URL: server.URL}))
	t.Cleanup(client.Close)
	return client
}

func TestASubjectFromFirstToLast(t *testing.T) {
	client, ctx := startRegistry(t).Client(), t.Context()
	const subject = "a/b?c %d"
	incompatible := schema.Schema{Text: orderWith(`{"name":"new","type":"int"}`)}
	if reasons := must(client.Check(ctx, subject, incompatible)); len(reasons) > 0 {
		t.Errorf("a new subject refuses a schema: %q", reasons)
	}
	must(client.Register(ctx, subject, schema.Schema{Text: orderV1}))
	second := must(client.Register(ctx, subject, schema.Schema{Text: orderV2}))
	if latest := must(client.Version(ctx, subject, schema.Latest)); latest.ID != second.ID || second.Version != 2 || latest.Format != schema.Avro {
		t.Errorf("registered %+v, and the latest is %+v", second, latest)
	}
	if _, err := client.Register(ctx, subject, incompatible); !errors.Is(err, schema.ErrIncompatible) || len(must(client.Check(ctx, subject, incompatible))) == 0 {
		t.Errorf("an incompatible schema: %v", err)
	}
	if err := client.SetCompatibility(ctx, subject, "NONE"); err != nil || must(client.Compatibility(ctx, subject)) != "NONE" || must(client.Compatibility(ctx, "other")) != "BACKWARD" {
		t.Errorf("setting the level: %v", err)
	}
	if deleted := must(client.DeleteVersion(ctx, subject, schema.Latest, schema.Permanent)); deleted != 2 || !slices.Equal(must(client.Versions(ctx, subject)), []int{1}) {
		t.Errorf("deleted version %d", deleted)
	}
	must(client.DeleteSubject(ctx, subject, schema.Soft))
	must(client.Referenced(ctx, schema.Reference{Subject: subject, Version: 1}))
	must(client.DeleteSubject(ctx, subject, schema.Permanent))
	if _, err := client.ByID(ctx, 1); !errors.Is(err, schema.ErrNotFound) {
		t.Errorf("a deleted schema: %v", err)
	}
}

func TestLoginsOverTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode([]string{r.URL.Path + " " + r.Header.Get("Authorization") + r.Header.Get("Pool")})
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AddCert(server.Certificate())
	address := server.Listener.Addr().String()
	token := func(context.Context) (string, error) { return "secret\n", nil }
	for want, config := range map[string]schema.Config{
		"/subjects Basic dTpzZWNyZXQ=":    {URL: address, Username: "u", Password: "secret", TLS: trusting},
		"/sr/subjects Basic dTpzZWNyZXQ=": {URL: " https://u:secret@" + address + "/sr/", TLS: trusting},
		"/subjects Bearer secret7":        {URL: server.URL, Token: token, Header: http.Header{"pool": {"7"}}, TLS: trusting},
	} {
		client := must(schema.NewClient(config))
		if got, err := client.Subjects(t.Context()); err != nil || got[0] != want {
			t.Errorf("the server saw %q, %v; want %q", got, err, want)
		}
		client.Close()
		config.TLS = nil
		_, err := must(schema.NewClient(config)).Subjects(t.Context())
		if printed := fmt.Sprintf("%v %+v %#v %s", err, config, config, must(json.Marshal(config))); !errors.Is(err, schema.ErrUnavailable) || strings.Contains(printed, "secret") {
			t.Errorf("without trust: %s", printed)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, config := range map[string]schema.Config{
		"is empty":        {URL: " , "},
		"percent-encoded": {URL: "https://u:secret/x@registry.invalid"},
		"not like http":   {URL: "ftp://registry.invalid"},
		"write https://":  {URL: "http://registry.invalid", TLS: new(tls.Config)},
		"has no scheme":   {URL: "registry.invalid:8081", Username: "u", Password: "secret"},
		"without a User":  {URL: "localhost:8081", Password: "secret"},
	} {
		_, err := schema.NewClient(config)
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err, config), "secret") {
			t.Errorf("a secret is in %v or %v", err, config)
		}
	}
}

func TestASilentAddressIsAnOutageAndIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := startRegistry(t)
		config := registry.ClientConfig()
		working := config.Dial
		config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !strings.HasPrefix(addr, "silent") {
				return working(ctx, network, addr)
			}
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			return near, nil
		}
		config.URL = "http://silent.invalid"
		_, err := avroCodec[order](t, must(schema.NewClient(config)), schema.CodecConfig{}).Decode(t.Context(), framed(1, ""))
		if !consumer.IsOutage(err) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a silent registry: %v", err)
		}

		config.URL += "," + registry.URL()
		client := must(schema.NewClient(config))
		defer client.Close()
		began := time.Now()
		for range 3 {
			must(client.Subjects(t.Context()))
		}
		if took := time.Since(began); took != 10*time.Second {
			t.Errorf("three requests took %v", took)
		}
	})
}

func TestWhatIsNoRegistryIsAnOutage(t *testing.T) {
	for want, handle := range map[string]http.HandlerFunc{
		"no pool": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error_code":400,"message":"no pool"}`, http.StatusBadRequest)
		},
		"refuses the login":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"HTTP 404":            http.NotFound,
		"HTTP 302":            func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) },
		"unable to decode":    func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"has no schema in it": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
		"too large":           func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 33<<20)) },
	} {
		_, err := avroCodec[order](t, serve(t, handle), schema.CodecConfig{}).Decode(t.Context(), framed(1, ""))
		wantError(t, err, want)
		if !consumer.IsOutage(err) {
			t.Errorf("not an outage: %v", err)
		}
	}
}

func TestASchemaThatAsksForEncryptionIsNotWrittenInTheClear(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		answer := map[string]any{"id": 1, "version": 1, "schema": orderV1}
		switch {
		case strings.HasSuffix(r.URL.Path, "/versions"):
			_, _ = io.WriteString(w, "[1,2]")
			return
		case strings.HasSuffix(r.URL.Path, "/2"):
			answer["ruleSet"] = json.RawMessage(`{"domainRules":[{"name":"pii","type":"ENCRYPT","mode":"WRITEREAD"}]}`)
		}
		_ = json.NewEncoder(w).Encode(answer)
	})
	_, err := avroCodec[order](t, client, schema.CodecConfig{}).Encode(t.Context(), onOrders, order{})
	wantError(t, err, "encrypted")
}

func TestTheManualHasEachSetting(t *testing.T) {
	manual.CheckSettings(t, "../docs/settings.md", schema.Config{RequestTimeout: 10 * time.Second})
	manual.CheckSettings(t, "../docs/settings.md", schema.CodecConfig{})
}
