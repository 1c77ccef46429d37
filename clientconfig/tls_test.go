package clientconfig_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/clientconfig"
)

func TestPEMSettingsReachAClusterWithMutualTLS(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{MutualTLS: true})
	files := cluster.Credentials(brokertest.Admin)
	text := func(file string) string { return string(must(os.ReadFile(file))) }
	continued := func(file string) string {
		return strings.ReplaceAll(strings.TrimSpace(text(file)), "\n", " \\\n  ") + "\n"
	}
	byFiles := clientconfig.Map(map[string]string{"ssl.ca.location": files.CAFile, "ssl.certificate.location": files.CertFile, "ssl.key.location": files.KeyFile})
	anyName := clientconfig.Map(map[string]string{"ssl.endpoint.identification.algorithm": ""})
	otherCA := clientconfig.Map(map[string]string{"ssl.ca.pem": text(files.CertFile)})
	for name, c := range map[string]struct {
		sources    []clientconfig.Source
		serverName string
		want       error
	}{
		"librdkafka's files": {sources: []clientconfig.Source{byFiles}},
		"Java's text": {sources: []clientconfig.Source{clientconfig.File(write(t, "ssl.truststore.type=PEM\nssl.truststore.certificates="+continued(files.CAFile)+
			"ssl.keystore.certificate.chain="+continued(files.CertFile)+"ssl.keystore.key="+continued(files.KeyFile)))}},
		"files over stores":         {sources: []clientconfig.Source{clientconfig.Map(map[string]string{"ssl.keystore.location": "gone", "ssl.truststore.location": "gone"}), byFiles}},
		"another name":              {[]clientconfig.Source{byFiles}, "other.test", ottla.ErrMisconfigured},
		"any name":                  {[]clientconfig.Source{byFiles, anyName}, "other.test", nil},
		"any name, but not any CA ": {[]clientconfig.Source{byFiles, anyName, otherCA}, "other.test", ottla.ErrMisconfigured},
	} {
		base := clientconfig.Map(map[string]string{"bootstrap.servers": "SSL://" + cluster.Addrs()[0], "security.protocol": "SSL"})
		cfg := must(clientconfig.Load(append(c.sources, base)...)).Client
		cfg.TLS.ServerName = c.serverName
		client, err := ottla.Connect(t.Context(), cfg)
		if err == nil {
			client.Close()
		}
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
