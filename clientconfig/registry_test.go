package clientconfig_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/internal/testkit/testca"
	"github.com/ottla/ottla/schema"
)

func TestTheRegistrysSettingsGiveItsLogin(t *testing.T) {
	registry := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode([]string{r.Header.Get("Authorization") + r.Header.Get("Target-Sr-Cluster") + r.Header.Get("Confluent-Identity-Pool-Id")})
	}))
	defer registry.Close()
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"fetched","expires_in":3600}`)
	}))
	defer provider.Close()
	ca := filepath.ToSlash(write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw}))))
	const basic = "Basic a2V5OnM6dA==" // This is key:s:t.
	for text, want := range map[string]string{
		"basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=key:s:t": basic,
		"schema.registry.basic.auth.user.info=key:s:t":                          basic,
		withSASL + "basic.auth.credentials.source=SASL_INHERIT\n" +
			`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="key" password="s:t";`: basic,
		"bearer.auth.token=fixed": "Bearer fixed",
		"bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.client.id=a\nbearer.auth.client.secret=b\nbearer.auth.logical.cluster=-lsrc\n" +
			"bearer.auth.identity.pool.id=-pool\nbearer.auth.issuer.endpoint.url=" + provider.URL: "Bearer fetched-lsrc-pool",
		withSASL + "bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.client.id=a\n" +
			"sasl.oauthbearer.client.secret=b\nsasl.oauthbearer.token.endpoint.url=" + provider.URL: "Bearer fetched",
	} {
		cfg := must(load(t, "schema.registry.ssl.ca.location="+ca+"\nschema.registry.url="+registry.URL+"\n"+text))
		client := must(schema.NewClient(cfg.Registry))
		got, err := client.Subjects(t.Context())
		client.Close()
		if err != nil || got[0] != want || strings.Contains(fmt.Sprint(cfg.Warnings), "Ottla does not") {
			t.Errorf("with\n%s\nthe registry saw %q, %v; the warnings are %q", text, got, err, cfg.Warnings)
		}
		if cfg.Client.TLS != nil && cfg.Client.TLS.RootCAs != nil {
			t.Error("the brokers got the registry's CA")
		}
	}
}

func TestTheRegistrysClientFollowsItsCAFile(t *testing.T) {
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "[]") }))
	registry.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	registry.StartTLS()
	defer registry.Close()
	right, wrong := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw})), testca.New("other").PEM
	file := filepath.ToSlash(write(t, wrong))
	client := must(schema.NewClient(must(load(t, "schema.registry.ssl.ca.location="+file+"\nschema.registry.url="+registry.URL)).Registry))
	defer client.Close()
	for i, ca := range []string{wrong, right, wrong} {
		must(0, os.WriteFile(file, []byte(ca), 0o600))
		if _, err := client.Subjects(t.Context()); (err == nil) != (ca == right) {
			t.Errorf("with file %d: got %v", i, err)
		}
	}
}

func TestABadRegistrySettingStopsOnlyTheRegistry(t *testing.T) {
	registry := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") }))
	defer registry.Close()
	for text, want := range map[string]string{
		"basic.auth.user.info=secret":                           "USER:PASSWORD",
		"bearer.auth.credentials.source=CUSTOM":                 "use one of",
		"schema.registry.ssl.truststore.location=gone":          "schema.registry.ssl.truststore.location",
		"schema.registry.ssl.crl.location=list":                 "unsafe",
		"basic.auth.user.info=a:secret\nbearer.auth.token=also": "keep one",
	} {
		cfg := must(load(t, "schema.registry.url="+registry.URL+"\n"+text))
		_, err := must(schema.NewClient(cfg.Registry)).Subjects(t.Context())
		said := fmt.Sprint(err, cfg.Warnings)
		if !errors.Is(err, schema.ErrUnavailable) || strings.Count(said, want) != 2 || strings.Contains(said, "secret") {
			t.Errorf("with %s: %s", text, said)
		}
	}
}

func TestTheRegistrysSettingsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("APP_SCHEMA_REGISTRY_URL", "https://registry.test")
	t.Setenv("APP_BASIC_AUTH_USER_INFO", "key:secret")
	cfg := must(clientconfig.LoadWithLogger(slog.New(slog.DiscardHandler), clientconfig.Env("APP_")))
	if cfg.Registry.URL != "https://registry.test" || cfg.Registry.Password != "secret" || len(cfg.Warnings) > 0 || strings.Contains(fmt.Sprintf("%+v", cfg), "secret") {
		t.Errorf("got %+v", cfg)
	}
}
