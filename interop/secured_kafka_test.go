package interop_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testca"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

// securedKafka is one node with a listener for each way to secure one.
type securedKafka struct {
	*testcluster.Cluster                   // by its plain listener
	addrs                map[string]string // by listener
	dir                  string            // of the stores and keytabs
	kdc                  *kafkatest.KDC
}

const (
	alicePassword  = "alice-secret"
	briefSession   = 2 * time.Second
	securityPrefix = "org.apache.kafka.common.security."
)

func startSecuredKafka(t *testing.T) *securedKafka {
	k := &securedKafka{addrs: map[string]string{}, dir: keytoolStores.copy(t)}
	k.kdc = startKDC(t, k.dir)
	listeners := map[string]*kafkatest.Listener{
		"TLS": {Protocol: "SSL"}, "MUTUAL": {Protocol: "SSL"}, "BOTH": {Protocol: "SASL_SSL"}, "BRIEF": {Protocol: "SASL_SSL"},
		"SASL": {Protocol: "SASL_PLAINTEXT"}, "ASTRAY": {Protocol: "PLAINTEXT", Astray: true}, "KERBEROS": {Protocol: "SASL_SSL"},
	}
	scram, bearer := securityPrefix+"scram.ScramLoginModule required;", securityPrefix+`oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka";`
	config := kafkatest.Config{
		JavaFlags:  []string{"-Djava.security.krb5.conf=" + k.kdc.ConfFile()},
		Listeners:  listeners,
		ScramUsers: map[string]string{"alice": alicePassword},
		Settings: map[string]string{
			"ssl.keystore.location": filepath.ToSlash(k.dir) + "/server.p12", "ssl.keystore.password": kafkatest.StorePassword,
			"ssl.truststore.location": filepath.ToSlash(k.dir) + "/trust.p12", "ssl.truststore.password": kafkatest.StorePassword,
			"listener.name.mutual.ssl.client.auth": "required",

			"delegation.token.secret.key": "token-secret",

			"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"allow.everyone.if.no.acl.found": "true", "super.users": "User:alice;User:ANONYMOUS",

			"listener.name.both.sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			"listener.name.both.plain.sasl.jaas.config":         securityPrefix + `plain.PlainLoginModule required user_bob="bob-secret";`,
			"listener.name.both.scram-sha-256.sasl.jaas.config": scram,
			"listener.name.both.scram-sha-512.sasl.jaas.config": scram,
			"listener.name.both.oauthbearer.sasl.jaas.config":   bearer,
			"listener.name.sasl.sasl.enabled.mechanisms":        "SCRAM-SHA-512",
			"listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,

			"listener.name.brief.sasl.enabled.mechanisms":               "OAUTHBEARER",
			"listener.name.brief.oauthbearer.sasl.jaas.config":          bearer,
			"listener.name.brief.oauthbearer.connections.max.reauth.ms": fmt.Sprint(briefSession.Milliseconds()),
		},
	}
	maps.Copy(config.Settings, kerberosSettings(k.dir))
	cluster, _ := privateKafka(t, config)
	k.Cluster, k.addrs["PLAINTEXT"], k.addrs["nowhere"] = cluster, cluster.Addrs()[0], listeners["ASTRAY"].Advertised
	for name, l := range listeners {
		k.addrs[name] = l.Addr
	}
	return k
}

// file writes a client's .properties for a listener. $DIR stands for the stores' directory.
func (k *securedKafka) file(t *testing.T, listener, text string) string {
	file := filepath.Join(t.TempDir(), "client.properties")
	text = "bootstrap.servers=" + k.addrs[listener] + "\n" + strings.ReplaceAll(text, "$DIR", filepath.ToSlash(k.dir))
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func (k *securedKafka) config(t *testing.T, listener, text string) ottla.Config {
	loaded, err := clientconfig.Load(clientconfig.File(k.file(t, listener, text)))
	if err != nil {
		t.Fatal(err)
	}
	loaded.Client.Logger = slog.New(slog.DiscardHandler)
	return loaded.Client
}

// unsignedToken is what Kafka accepts unless it is given a validator.
func unsignedToken(life time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	now := time.Now()
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"carol","iat":%d,"exp":%d}`, now.Add(-time.Hour).Unix(), now.Add(life).Unix())) + "."
}

const (
	overTLS   = "security.protocol=SSL\nssl.ca.location=$DIR/ca.pem\n"
	overBoth  = "security.protocol=SASL_SSL\nssl.ca.location=$DIR/ca.pem\n"
	asAlice   = "sasl.mechanisms=SCRAM-SHA-512\nsasl.username=alice\nsasl.password=" + alicePassword + "\n"
	storePass = "ssl.keystore.password=" + kafkatest.StorePassword + "\nssl.truststore.password=" + kafkatest.StorePassword + "\n"
)

func TestTheSDKOnSecuredKafka(t *testing.T) {
	k := startSecuredKafka(t)
	testTicketRenewal := k.beginTicketRenewal(t)
	t.Run("logs in with Kerberos", k.testKerberosLogins)
	t.Run("names each mistake with Kerberos", k.testKerberosMistakes)
	t.Run("logs in with a delegation token", k.testDelegationTokens)
	t.Run("sends an authorization id", k.testAuthorizationIDs)
	t.Run("sends the assertions that Java does", k.testAssertions)
	t.Run("follows a certificate on disk", k.testReplacedCertificate)
	t.Run("produces, consumes in a group and commits", k.testEachListener)
	t.Run("reports each mistake from each call", k.testMistakes)
	t.Run("is examined by doctor", k.testDoctor)
	t.Run("is shown by ottla web", k.testWeb)
	t.Run("has its users and ACLs managed from the command line", k.testAccessScripts)
	t.Run("renews its sessions", func(t *testing.T) {
		testcluster.OutliveSessions(testContext(t), t, k.config(t, "BRIEF", overTLS), k.Topic(t, 1), briefSession, func(good bool) sasl.Mechanism {
			life := map[bool]time.Duration{true: time.Hour, false: -time.Minute}[good]
			return sasl.OAuthBearer(func(context.Context) (string, error) { return unsignedToken(life), nil }, nil)
		})
	})
	t.Run("renews its Kerberos tickets", testTicketRenewal)
	t.Run("shares one SCRAM mechanism among many connections", func(t *testing.T) {
		cfg, results := k.config(t, "BOTH", overBoth+asAlice), make(chan error)
		for range 20 {
			go func() {
				client, err := ottla.Connect(testContext(t), cfg)
				if err == nil {
					err = client.Close()
				}
				results <- err
			}()
		}
		for range 20 {
			if err := <-results; err != nil {
				t.Error(err)
			}
		}
	})
}

func (k *securedKafka) testEachListener(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, unsignedToken(time.Hour))
	}))
	defer provider.Close()
	jaas := "sasl.jaas.config=" + securityPrefix
	for name, c := range map[string]struct{ listener, text string }{
		"TLS with a JKS trust store and no password": {"TLS", "security.protocol=SSL\nssl.truststore.location=$DIR/trust.jks"},
		"mutual TLS with PKCS12":                     {"MUTUAL", "security.protocol=SSL\nssl.truststore.location=$DIR/trust.p12\nssl.keystore.location=$DIR/client.p12\n" + storePass},
		"mutual TLS 1.2 with JKS": {"MUTUAL", "security.protocol=SSL\nssl.truststore.location=$DIR/trust.jks\nssl.keystore.location=$DIR/client.jks\n" +
			storePass + "ssl.enabled.protocols=TLSv1.2\nssl.key.password=" + kafkatest.KeyPassword},
		"PLAIN":             {"BOTH", overBoth + "sasl.mechanism=PLAIN\n" + jaas + "plain.PlainLoginModule required \\\n username='bob' \\\n password='bob-secret';"},
		"SCRAM-SHA-256":     {"BOTH", overBoth + "sasl.mechanism=SCRAM-SHA-256\n" + jaas + `scram.ScramLoginModule required username="alice" password="` + alicePassword + `";`},
		"SCRAM-SHA-512":     {"BOTH", overBoth + asAlice},
		"SCRAM without TLS": {"SASL", "security.protocol=sasl_plaintext\n" + asAlice},
		"GSSAPI":            {"KERBEROS", overBoth + "sasl.kerberos.keytab=$DIR/billing.keytab"},
		"OAUTHBEARER": {"BOTH", overBoth + "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=" + provider.URL + "\n" +
			jaas + `oauthbearer.OAuthBearerLoginModule required clientId="app" clientSecret="app-secret" extension_tenant="blue";`},
	} {
		t.Run(name, func(t *testing.T) {
			if err := produceAndResume(testContext(t), k.config(t, c.listener, c.text), k.Topic(t, 1)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// produceAndResume has two consumers of a group, one after the other, each read only the record sent for it.
func produceAndResume(ctx context.Context, cfg ottla.Config, topic string) error {
	client, err := ottla.Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	p, err := producer.New(client, producer.Config{})
	if err != nil {
		return err
	}
	for _, value := range []string{strings.Repeat("many TLS records ", 20_000), "second"} {
		if _, err := p.Send(ctx, ottla.Record{Topic: topic, Value: []byte(value)}); err != nil {
			return err
		}
		c, err := consumer.New(client, consumer.Config{Group: topic, Topics: []string{topic}})
		if err != nil {
			return err
		}
		batch, err := c.Poll(ctx)
		if err != nil {
			return err
		}
		for m := range batch.All() {
			if string(m.Value) != value {
				return fmt.Errorf("read %.20q, want %.20q", m.Value, value)
			}
		}
		if err := errors.Join(c.Commit(ctx, batch), c.Close(ctx)); err != nil {
			return err
		}
	}
	return p.Close(ctx)
}

// testReplacedCertificate begins with a CA and a certificate that are not Kafka's.
func (k *securedKafka) testReplacedCertificate(t *testing.T) {
	dir, stranger := t.TempDir(), testca.New("stranger")
	replace := func(name string, content []byte, err error) {
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	certificate, key := stranger.Issue("client")
	replace("ca.pem", []byte(stranger.PEM), nil)
	replace("client.p12", []byte(certificate+key), nil)
	cfg := k.config(t, "MUTUAL", strings.ReplaceAll(overTLS+"ssl.keystore.location=$DIR/client.p12\n", "$DIR", filepath.ToSlash(dir))+storePass)
	for _, step := range []struct{ refusal, mend string }{{"is not trusted", "ca.pem"}, {"the client certificate must be", "client.p12"}} {
		if _, err := ottla.Connect(testContext(t), cfg); !strings.Contains(fmt.Sprint(err), step.refusal) {
			t.Errorf("before %s is replaced: got %v", step.mend, err)
		}
		content, err := os.ReadFile(filepath.Join(k.dir, step.mend))
		replace(step.mend, content, err)
	}
	if got := whoIs(t, cfg); got != "User:CN=client" {
		t.Errorf("Kafka takes the client for %s", got)
	}
}

func (k *securedKafka) testMistakes(t *testing.T) {
	topic := k.Topic(t, 1)
	otherName := k.config(t, "TLS", overTLS)
	otherName.TLS.ServerName = "other.test"
	oldTLS := k.config(t, "MUTUAL", overTLS)
	oldTLS.TLS.MaxVersion = tls.VersionTLS12
	expired := k.config(t, "BOTH", overTLS)
	expired.SASL = sasl.OAuthBearer(func(context.Context) (string, error) { return unsignedToken(-time.Minute), nil }, nil)
	refused, wrong := protocol.ErrSASLAuthenticationFailed, ottla.ErrMisconfigured
	for name, c := range map[string]struct {
		cfg  ottla.Config
		is   error
		says string
	}{
		"no TLS":                     {k.config(t, "TLS", ""), wrong, "turn TLS on"},
		"TLS to a plain port":        {k.config(t, "PLAINTEXT", overTLS), wrong, "turn TLS off"},
		"TLS to a plain SASL port":   {k.config(t, "SASL", overBoth+asAlice), wrong, "turn TLS off"},
		"an unknown CA":              {k.config(t, "TLS", "security.protocol=SSL"), wrong, `"CN=keytool-ca"`},
		"another name":               {otherName, wrong, "is for another name"},
		"no client certificate":      {k.config(t, "MUTUAL", overTLS), wrong, "requires a client certificate"},
		"no certificate for TLS 1.2": {oldTLS, wrong, "requires a client certificate"},
		"no SASL":                    {k.config(t, "SASL", ""), wrong, `requires SASL authentication`},
		"no SASL over TLS":           {k.config(t, "BOTH", overTLS), wrong, `OAUTHBEARER`},
		"SASL to a port without":     {k.config(t, "TLS", overBoth+asAlice), wrong, "turn SASL off"},
		"a mechanism that is off":    {k.config(t, "BRIEF", overBoth+asAlice), wrong, `SCRAM-SHA-512 turned off: use one that it offers ("OAUTHBEARER")`},
		"a wrong SCRAM password":     {k.config(t, "BOTH", overBoth+asAlice+"sasl.password=wrong-secret"), refused, "invalid credentials"},
		"a wrong PLAIN password":     {k.config(t, "BOTH", overBoth+asAlice+"sasl.mechanisms=PLAIN"), refused, "Invalid username or password"},
		"an expired token":           {expired, refused, "invalid_token"},
		"a wrong advertisement":      {k.config(t, "ASTRAY", ""), wrong, "node 0: connect to " + k.addrs["nowhere"]},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, uses, done := testContext(t), testcluster.Uses(), make(chan struct{})
			if name != "a wrong advertisement" { // Connect needs only the seed
				uses["Connect"] = func(ctx context.Context, _ *ottla.Client, _ string) error {
					_, err := ottla.Connect(ctx, c.cfg)
					return err
				}
			}
			for call, use := range uses {
				go func() {
					defer func() { done <- struct{}{} }()
					began := time.Now()
					client, err := ottla.New(c.cfg)
					if err == nil {
						defer client.Close()
						err = use(ctx, client, topic)
					}
					t.Logf("%s after %v: %v", call, time.Since(began).Round(time.Millisecond), err)
					text := fmt.Sprint(err)
					if !errors.Is(err, c.is) || ctx.Err() != nil || !strings.Contains(text, c.says) || !strings.Contains(text, c.cfg.Brokers[0]) || strings.Contains(text, "secret") {
						t.Errorf("%s: want an error before the deadline that matches %q, and has the address, %q and no secret", call, c.is, c.says)
					}
				}()
			}
			for range uses {
				<-done
			}
		})
	}
}

func (k *securedKafka) testDoctor(t *testing.T) {
	binary := ottlaCommand.path(t)
	for _, c := range []struct{ listener, text, verdict, says string }{
		{"BOTH", overBoth + asAlice, "Every address works", "authenticated with SCRAM-SHA-512"},
		{"BOTH", "", "at the TLS step", "Add --tls"},
		{"BOTH", "security.protocol=SSL", "at the TLS step", "--tls-ca"},
		{"MUTUAL", overTLS, "at the TLS step", "--tls-cert"},
		{"BOTH", overTLS, "at the SASL step", "Add --sasl"},
		{"BOTH", overBoth + asAlice + "sasl.password=wrong-secret", "at the SASL step", "Check the user name"},
		{"KERBEROS", overBoth + "sasl.kerberos.keytab=$DIR/billing.keytab", "Every address works", "authenticated with GSSAPI"},
		{"KERBEROS", overBoth + "sasl.kerberos.keytab=$DIR/billing.keytab\nsasl.kerberos.service.name=kafak", "at the SASL step", "--sasl-service-name"},
		{"ASTRAY", "", k.addrs["nowhere"] + ", at the TCP step", "advertised.listeners"},
	} {
		out, err := exec.CommandContext(testContext(t), binary, "doctor", "--timeout=1m", "--config", k.file(t, c.listener, c.text)).CombinedOutput()
		t.Logf("%s", out)
		if text := string(out); !strings.Contains(text, c.verdict) || !strings.Contains(text, c.says) || (err == nil) != strings.HasPrefix(c.verdict, "Every") {
			t.Errorf("doctor ended with %v; want %q and %q", err, c.verdict, c.says)
		}
	}
}
