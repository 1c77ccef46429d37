package brokertest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/sasl"
)

// Admin is the user that ClientConfig connects as. ACLs do not bind it.
const Admin = "admin"

const (
	tokenIssuer   = "brokertest"
	tokenAudience = "kafka"
)

// security is what a cluster's clients need to be let in. It does not change after Start.
type security struct {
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

// secure returns the broker settings for the security that config asks for.
func (c *Cluster) secure(config Config) map[string]string {
	c.t.Helper()
	s := &security{listener: "PLAINTEXT", mechanism: config.SASL, mutual: config.MutualTLS, hasTLS: config.TLS || config.MutualTLS}
	c.security, s.passwords = s, map[string]string{Admin: rand.Text()}
	maps.Copy(s.passwords, config.Users)
	if !slices.Contains([]string{"", auth.Plain, auth.SCRAMSHA256, auth.SCRAMSHA512, auth.OAuthBearer}, config.SASL) {
		c.t.Fatalf("brokertest: SASL is %q; it must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", config.SASL)
	}
	if (config.ACLs || len(config.Users) > 0) && config.SASL == "" && !config.MutualTLS {
		c.t.Fatalf("brokertest: ACLs and Users need SASL or MutualTLS, to tell users apart")
	}
	settings := map[string]string{}
	if !s.hasTLS && s.mechanism == "" {
		return settings
	}
	s.authority = newAuthority()
	if s.hasTLS {
		s.listener = "SSL"
		certificate, key := s.authority.issue("localhost", x509.ExtKeyUsageServerAuth)
		settings["ssl.keystore.certificate.chain"], settings["ssl.keystore.key"] = string(certificate), string(key)
	}
	if s.mechanism != "" {
		s.listener = "SASL_" + s.listener
		c.addSASL(settings)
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
	c.addUsers(settings, config.Settings["sasl.enabled.mechanisms"]+" "+s.mechanism)
	return settings
}

func (c *Cluster) addSASL(settings map[string]string) {
	settings["sasl.enabled.mechanisms"] = c.security.mechanism
	settings["connection.failed.authentication.delay.ms"] = "0"
}

// addUsers serves every mechanism that the text names, so that Settings can turn on more than one.
func (c *Cluster) addUsers(settings map[string]string, mechanisms string) {
	s := c.security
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
		path := strings.TrimPrefix(filepath.ToSlash(c.writeFile("jwks.json", s.authority.keySet())), "/")
		settings["sasl.oauthbearer.jwks.endpoint.url"] = (&url.URL{Scheme: "file", Path: "/" + path}).String()
		settings["sasl.oauthbearer.expected.issuer"], settings["sasl.oauthbearer.expected.audience"] = tokenIssuer, tokenAudience
	}
}

func (c *Cluster) writeFile(name string, content []byte) string {
	path := filepath.Join(c.t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		c.t.Errorf("brokertest: %v", err)
	}
	return path
}

// ClientConfigAs is ClientConfig for another user. Where the cluster asks for
// passwords, the user must be one of Config.Users.
func (c *Cluster) ClientConfigAs(user string) ottla.Config {
	c.t.Helper()
	s := c.security
	config := ottla.Config{Brokers: c.Addrs()}
	if c.network != nil {
		config.Dial = c.Dial
	}
	if s.hasTLS {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		config.TLS.RootCAs.AddCert(s.authority.certificate)
	}
	if s.mutual {
		config.TLS.Certificates = []tls.Certificate{must(tls.X509KeyPair(s.authority.issue(user, x509.ExtKeyUsageClientAuth)))}
	}
	switch s.mechanism {
	case auth.Plain:
		config.SASL = sasl.Plain(user, c.password(user))
	case auth.SCRAMSHA256:
		config.SASL = sasl.ScramSHA256(user, c.password(user))
	case auth.SCRAMSHA512:
		config.SASL = sasl.ScramSHA512(user, c.password(user))
	case auth.OAuthBearer:
		config.SASL = sasl.OAuthBearer(func(context.Context) (string, error) { return c.Token(user, time.Hour), nil }, nil)
	}
	return config
}

func (c *Cluster) password(user string) string {
	c.t.Helper()
	password, ok := c.security.passwords[user]
	if !ok {
		c.t.Errorf("brokertest: %q has no password; add the user to Config.Users", user)
	}
	return password
}

// Credentials returns those of a user, such as Admin.
func (c *Cluster) Credentials(user string) Credentials {
	c.t.Helper()
	s, credentials := c.security, Credentials{User: user}
	if s.mechanism != "" && s.mechanism != auth.OAuthBearer {
		credentials.Password = c.password(user)
	}
	if s.hasTLS {
		credentials.CAFile = c.writeFile("ca.pem", s.authority.pem())
	}
	if s.mutual {
		certificate, key := s.authority.issue(user, x509.ExtKeyUsageClientAuth)
		credentials.CertFile, credentials.KeyFile = c.writeFile("cert.pem", certificate), c.writeFile("key.pem", key)
	}
	return credentials
}

// Token returns a signed token for OAUTHBEARER, for any user. It expires after
// lifetime, rounded down to a second; the broker allows 30 seconds for clock skew.
func (c *Cluster) Token(user string, lifetime time.Duration) string {
	c.t.Helper()
	if c.security.mechanism == "" {
		c.t.Errorf("brokertest: a cluster without SASL takes no tokens")
		return ""
	}
	now := time.Now()
	return c.security.authority.sign(map[string]any{
		"sub": user, "iss": tokenIssuer, "aud": tokenAudience, "iat": now.Unix(), "exp": now.Add(lifetime).Unix(),
	})
}
