package brokertest

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/auth"
)

// Admin is the user that ClientConfig connects as. ACLs do not bind it.
const Admin = "admin"

const (
	tokenIssuer   = "brokertest"
	tokenAudience = "kafka"
)

// security is what a cluster's clients need to be let in. It does not change after Start.
type security struct {
	t         testing.TB
	listener  string
	mechanism string
	mutual    bool
	passwords map[string]string
	authority *authority // nil without TLS and SASL
	hasTLS    bool
}

// Credentials let a client other than Ottla's connect as one user. A field that
// the cluster has no use for is empty. The files are PEM, and last as long as the test.
type Credentials struct {
	User, Password string
	// CAFile has the authority behind the nodes' certificate, which is for localhost, 127.0.0.1 and ::1.
	CAFile string
	// CertFile and KeyFile are for MutualTLS.
	CertFile, KeyFile string
}

// newSecurity returns the security that config asks for, and the broker settings for it.
func newSecurity(t testing.TB, config Config) (*security, map[string]string) {
	t.Helper()
	s := &security{t: t, listener: "PLAINTEXT", mechanism: config.SASL, mutual: config.MutualTLS, hasTLS: config.TLS || config.MutualTLS}
	s.passwords = map[string]string{Admin: rand.Text()}
	maps.Copy(s.passwords, config.Users)
	if !slices.Contains([]string{"", auth.Plain, auth.SCRAMSHA256, auth.SCRAMSHA512, auth.OAuthBearer}, config.SASL) {
		t.Fatalf("brokertest: SASL is %q; it must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", config.SASL)
	}
	if (config.ACLs || len(config.Users) > 0) && config.SASL == "" && !config.MutualTLS {
		t.Fatalf("brokertest: ACLs and Users need SASL or MutualTLS, to tell users apart")
	}
	settings := map[string]string{}
	if !s.hasTLS && s.mechanism == "" {
		return s, settings
	}
	s.authority = newAuthority()
	if s.hasTLS {
		s.listener = "SSL"
		certificate, key := s.authority.issue("localhost", x509.ExtKeyUsageServerAuth)
		settings["ssl.keystore.certificate.chain"], settings["ssl.keystore.key"] = string(certificate), string(key)
	}
	if s.mechanism != "" {
		s.listener = "SASL_" + s.listener
		s.addSASL(settings)
	}
	if s.mutual {
		settings["listener.name."+strings.ToLower(s.listener)+".ssl.client.auth"] = "required"
		settings["ssl.truststore.certificates"] = string(s.authority.pem())
		settings["ssl.principal.mapping.rules"] = "RULE:CN=([^,]*)/$1/,DEFAULT"
	}
	if config.ACLs {
		settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
		settings["super.users"] = "User:" + Admin
	}
	settings["listeners"] = s.listener + "://127.0.0.1:0"
	s.addUsers(settings, config.Settings["sasl.enabled.mechanisms"]+" "+s.mechanism)
	return s, settings
}

func (s *security) addSASL(settings map[string]string) {
	settings["sasl.enabled.mechanisms"] = s.mechanism
	settings["connection.failed.authentication.delay.ms"] = "0"
}

// addUsers serves every mechanism that the text names, so that Settings can turn on more than one.
func (s *security) addUsers(settings map[string]string, mechanisms string) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	login := "org.apache.kafka.common.security.plain.PlainLoginModule required"
	for user, password := range s.passwords {
		login += fmt.Sprintf(` "user_%s"="%s"`, quote(user), quote(password))
		if strings.Contains(mechanisms, "SCRAM") {
			settings["scram.user."+user] = password
		}
	}
	if strings.Contains(mechanisms, auth.Plain) {
		settings["listener.name."+strings.ToLower(s.listener)+".plain.sasl.jaas.config"] = login + ";"
	}
	if strings.Contains(mechanisms, auth.OAuthBearer) {
		path := strings.TrimPrefix(filepath.ToSlash(s.writeFile("jwks.json", s.authority.keySet())), "/")
		settings["sasl.oauthbearer.jwks.endpoint.url"] = (&url.URL{Scheme: "file", Path: "/" + path}).String()
		settings["sasl.oauthbearer.expected.issuer"], settings["sasl.oauthbearer.expected.audience"] = tokenIssuer, tokenAudience
	}
}

func (s *security) writeFile(name string, content []byte) string {
	path := filepath.Join(s.t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		s.t.Errorf("brokertest: %v", err)
	}
	return path
}

func (s *security) password(user string) string {
	s.t.Helper()
	password, ok := s.passwords[user]
	if !ok {
		s.t.Errorf("brokertest: %q has no password; add the user to Config.Users", user)
	}
	return password
}
