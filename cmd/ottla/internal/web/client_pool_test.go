package web

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/sasl"
)

// selfSigned returns a new certificate for 127.0.0.1 and its key, in PEM.
func selfSigned(t *testing.T) (certificate, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err != nil || keyErr != nil {
		t.Fatal(err, keyErr)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func withTLS(t *testing.T, settings map[string]string) map[string]string {
	settings["ssl.keystore.certificate.chain"], settings["ssl.keystore.key"] = selfSigned(t)
	settings["ssl.truststore.certificates"] = settings["ssl.keystore.certificate.chain"]
	settings["ssl.keystore.type"], settings["ssl.truststore.type"] = "PEM", "PEM"
	return settings
}

func TestThePageObeysTheBrokersUsersAndACLs(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p := start(t, setup{broker: broker.Config{Nodes: 2, Settings: withTLS(t, map[string]string{
		"listeners":               "PLAINTEXT://127.0.0.1:0,SASL_SSL://127.0.0.1:0",
		"sasl.enabled.mechanisms": "SCRAM-SHA-256,PLAIN",
		"scram.user.root":         "root's password",
		"listener.name.sasl_ssl.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="ann:s password";`,
		"authorizer.class.name":                         "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                                   "User:root;User:ANONYMOUS",
		"connection.failed.authentication.delay.ms":     "0",
	})}})
	root, ann := basic("root", "root's password"), basic("ann", "ann:s password")
	listener := p.cfg.Broker.Listeners()[1]
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: listener.Addrs, TLS: listener.TLS, SASL: sasl.ScramSHA256("root", "root's password")})
	p.must(err)
	defer client.Close()
	a := admin.New(client)
	allow := func(operation, resource, name string) {
		p.must(a.CreateACLs(ctx, admin.ACL{Principal: "User:ann", Operation: operation, Resource: resource, Name: name}))
	}
	for _, name := range []string{"open", "listed", "secret"} {
		p.must(a.CreateTopics(ctx, admin.NewTopic{Name: name}))
		p.ask("api/send", `{"topic": "`+name+`", "value": "YQ=="}`, root...).is(200)
		p.must(a.SetOffsets(ctx, name+"-readers", map[metadata.TopicPartition]int64{{Topic: name}: 0}))
	}
	allow("read", "topic", "open")
	allow("describe", "topic", "listed")
	allow("describe", "group", "open-readers")
	seenByAnn := func(path string, contains ...string) {
		t.Helper()
		if got := p.ask(path, "", ann...).is(200, contains...); strings.Contains(got.body, "secret") {
			t.Errorf("/%s shows what is secret: %s", path, got.body)
		}
	}

	for _, wrong := range [][]string{nil, basic("ann", "root's password"), basic("nobody", "x"), basic("", "a token")} {
		p.ask("api/cluster", "", wrong...).is(401)
	}
	p.ask("api/cluster", "", root...).is(200, "secret", `"mayControl":true`)
	seenByAnn("api/cluster", `"user":"ann"`, `"open"`, `"listed"`, `"mayControl":false`, `"warning":""`)
	seenByAnn("api/groups", "open-readers", `"warning":""`)
	p.ask("api/records", `{"topic": "open", "limit": 1}`, ann...).is(200, "YQ==")
	for _, topic := range []string{"listed", "secret"} {
		p.ask("api/records", `{"topic": "`+topic+`", "limit": 1}`, ann...).is(403, "you lack the permission")
		p.ask("api/record", `{"topic": "`+topic+`"}`, ann...).is(403)
	}
	p.ask("api/send", `{"topic": "open"}`, ann...).is(403)
	p.ask("api/create-topic", `{"name": "mine"}`, ann...).is(403)
	p.ask("metrics", "", ann...).is(403, "DESCRIBE on the cluster")

	allow("describe", "cluster", "")
	seenByAnn("metrics", `topic="open"`, `group="open-readers"`, "ottla_scrape_complete 1")
	p.ask("api/stop-node", `{"id": 1}`, ann...).is(403, "ALTER on the cluster")
	p.ask("api/start-node", `{"id": 1}`, ann...).is(403)
	allow("alter", "cluster", "")
	p.ask("api/stop-node", `{"id": 1}`, ann...).is(200)

	p.must(a.DeleteCredential(ctx, admin.Credential{User: "root", Mechanism: "SCRAM-SHA-256"}))
	p.clientPool.Load().close() // as when a minute has passed
	p.ask("api/cluster", "", root...).is(401)

	strangerPEM, _ := selfSigned(t)
	block, _ := pem.Decode([]byte(strangerPEM))
	stranger, err := x509.ParseCertificate(block.Bytes)
	p.must(err)
	if listener.TLS.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{stranger}}) == nil {
		t.Error("the page would give its users' passwords to a stranger's certificate")
	}
}

func TestATokenSignsInOverHTTPS(t *testing.T) {
	t.Parallel()
	certificate, key := selfSigned(t)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	if err != nil {
		t.Fatal(err)
	}
	p := start(t, setup{page: Config{TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}, broker: broker.Config{Settings: map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "OAUTHBEARER",
		"listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
	}}})
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	p.browser.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	token := func(lifetime time.Duration) string {
		encode := base64.RawURLEncoding.EncodeToString
		return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"ann","exp":%d}`, time.Now().Add(lifetime).Unix())) + "."
	}
	p.ask("metrics", "", "Authorization", "Bearer "+token(time.Hour)).is(200)
	p.ask("metrics", "", basic("", token(time.Hour))...).is(200)
	p.ask("metrics", "", "Authorization", "Bearer "+token(-time.Hour)).is(401)
}

func TestThePageDoesNotOpenBesideALockThatItCannotKeep(t *testing.T) {
	t.Parallel()
	for want, s := range map[string]setup{
		"add a SASL listener": {broker: broker.Config{Settings: withTLS(t, map[string]string{
			"listeners": "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0", "ssl.client.auth": "required",
		})}},
		"leave out --http-password-file": {page: Config{Password: "a long enough password"}, broker: broker.Config{Settings: map[string]string{
			"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "SCRAM-SHA-512",
		}}},
	} {
		p := listen(t, s)
		p.must(p.cfg.Broker.Start(t.Context()))
		if err := p.Open(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open returned %v, want %q", err, want)
		}
	}
}
