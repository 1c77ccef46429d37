package ottla_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/sasl"
)

// everyWayToShow prints, marshals and logs a value, by itself and inside others.
func everyWayToShow(t *testing.T, value any) string {
	var out strings.Builder
	for _, v := range []any{value, struct{ Field any }{value}, []any{value}} {
		fmt.Fprintf(&out, "%v %+v %#v\n", v, v, v)
		if err := json.NewEncoder(&out).Encode(v); err != nil {
			t.Error(err)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", v)
	}
	return out.String()
}

func TestAConfigShowsNoSecretInAnyForm(t *testing.T) {
	for _, brokers := range [][]string{
		{"ada:hunter2@kafka.test:9092"},
		{"ada:hunter2,more@kafka.test:9092"},
		{"ada:hunter2", "more@kafka.test:9092"},
		{"kafka.test:9092?password=hunter2"},
		{"Endpoint=sb://kafka.test/;SharedAccessKey=hunter2"},
	} {
		cfg := ottla.Config{Brokers: brokers, ClientID: "till", SASL: sasl.Plain("ada", "hunter2"), TLS: &tls.Config{Certificates: []tls.Certificate{{PrivateKey: "hunter2"}}}}
		_, err := ottla.New(cfg)
		if shown := everyWayToShow(t, cfg) + everyWayToShow(t, &cfg) + err.Error(); strings.Contains(shown, "hunter2") || !strings.Contains(shown, `"ClientID":"till"`) {
			t.Errorf("%q is shown as:\n%s", brokers, shown)
		}
	}
}

func TestAChangeOfSettingsShowsNoSecretInAnyForm(t *testing.T) {
	change := admin.ConfigChange{Scope: admin.NodeScope(1), Set: map[string]string{
		"listener.name.a.ssl.key.password": "hunter2", "listener.name.a.plain.sasl.jaas.config": "hunter2", "ssl.keystore.key": "hunter2", "log.retention.ms": "1234",
	}}
	if shown := everyWayToShow(t, change); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "1234") || change.Set["ssl.keystore.key"] != "hunter2" {
		t.Errorf("it is shown as:\n%s", shown)
	}
}
