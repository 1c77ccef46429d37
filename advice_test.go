package ottla_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/sasl"
)

// selfSigned returns the settings of a broker whose certificate is good until edit has changed it, and the pool that trusts it.
func selfSigned(edit func(*x509.Certificate)) (map[string]string, *x509.CertPool) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "127.0.0.1"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	edit(template)
	signed := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(signed)))
	return map[string]string{
		"ssl.keystore.certificate.chain": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		"ssl.keystore.key":               string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})),
	}, roots
}

// connectWithCertificate returns the error of a client that trusts the broker's certificate, and expects serverName in it.
func connectWithCertificate(t *testing.T, edit func(*x509.Certificate), serverName string) (err error) {
	settings, roots := selfSigned(edit)
	withCluster(t, brokertest.Config{TLS: true, Settings: settings}, func(t *testing.T, _ *brokertest.Cluster, cfg ottla.Config) {
		cfg.TLS = &tls.Config{RootCAs: roots, ServerName: serverName}
		err = tryConnect(t, cfg)
	})
	return err
}

func tryConnect(t *testing.T, cfg ottla.Config) error {
	client, err := ottla.Connect(t.Context(), cfg)
	if err == nil {
		client.Close()
	}
	return err
}

func TestTheAdviceOnABrokersCertificateWorks(t *testing.T) {
	type edit = func(*x509.Certificate)
	otherName := func(c *x509.Certificate) { c.IPAddresses, c.DNSNames = nil, []string{"kafka.test"} }
	for advice, c := range map[string]struct {
		spoiled, mended edit
		serverName      string
	}{
		`issue it again with "127.0.0.1" as a subject alternative name`: {
			spoiled: func(c *x509.Certificate) { c.IPAddresses = nil },
			mended:  func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.ParseIP("127.0.0.1")} },
		},
		"set the TLS server name": {spoiled: otherName, mended: otherName, serverName: "kafka.test"},
		"extended key usage serverAuth": {
			spoiled: func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} },
			mended: func(c *x509.Certificate) {
				c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
			},
		},
		"issue it again without that fault": {
			spoiled: func(c *x509.Certificate) {
				c.ExtraExtensions = []pkix.Extension{{Id: []int{1, 2, 3}, Critical: true, Value: []byte{5, 0}}}
			},
			mended: func(c *x509.Certificate) { c.ExtraExtensions = nil },
		},
	} {
		err := connectWithCertificate(t, c.spoiled, "")
		if !errors.Is(err, ottla.ErrMisconfigured) {
			t.Fatalf("%s: got %v", advice, err)
		}
		wantText(t, err, advice)
		if err := connectWithCertificate(t, c.mended, c.serverName); err != nil {
			t.Errorf("after %q: %v", advice, err)
		}
	}
}

func TestTheAdviceOnAClientsSettingsWorks(t *testing.T) {
	secure, mutual := brokertest.Config{TLS: true}, brokertest.Config{MutualTLS: true}
	scram := brokertest.Config{SASL: "SCRAM-SHA-512"}
	type change = func(cfg *ottla.Config, right ottla.Config)
	giveCertificate := func(c *ottla.Config, right ottla.Config) { c.TLS.Certificates = right.TLS.Certificates }
	useSCRAM := func(c *ottla.Config, _ ottla.Config) { c.SASL = sasl.ScramSHA512("al", password) }
	for advice, c := range map[string]struct {
		cluster brokertest.Config
		spoil   func(*ottla.Config)
		follow  change
	}{
		"turn TLS on":  {secure, func(c *ottla.Config) { c.TLS = nil }, func(c *ottla.Config, right ottla.Config) { c.TLS = right.TLS }},
		"turn TLS off": {brokertest.Config{}, func(c *ottla.Config) { c.TLS = new(tls.Config) }, func(c *ottla.Config, _ ottla.Config) { c.TLS = nil }},
		`add the CA that issued it, "CN=brokertest CA"`: {
			secure, func(c *ottla.Config) { c.TLS.RootCAs = x509.NewCertPool() },
			func(c *ottla.Config, right ottla.Config) { c.TLS.RootCAs = right.TLS.RootCAs },
		},
		"check this machine's clock": {
			secure, func(c *ottla.Config) { c.TLS.Time = func() time.Time { return time.Now().AddDate(200, 0, 0) } },
			func(c *ottla.Config, _ ottla.Config) { c.TLS.Time = time.Now },
		},
		"allow a version and a cipher suite that it has": {
			secure, func(c *ottla.Config) { c.TLS.MinVersion, c.TLS.MaxVersion = tls.VersionTLS10, tls.VersionTLS10 },
			func(c *ottla.Config, _ ottla.Config) { c.TLS.MaxVersion = tls.VersionTLS13 },
		},
		"requires a client certificate": {mutual, func(c *ottla.Config) { c.TLS.Certificates = nil }, giveCertificate},
		"signed by a CA that the broker trusts": {mutual, func(c *ottla.Config) {
			own, _ := selfSigned(func(*x509.Certificate) {})
			c.TLS.Certificates = []tls.Certificate{must(tls.X509KeyPair([]byte(own["ssl.keystore.certificate.chain"]), []byte(own["ssl.keystore.key"])))}
		}, giveCertificate},
		`a mechanism that the broker offers ("SCRAM-SHA-512")`: {scram, func(c *ottla.Config) { c.SASL = nil }, useSCRAM},
		`use one that it offers ("SCRAM-SHA-512")`:             {scram, func(c *ottla.Config) { c.SASL = sasl.Plain("al", password) }, useSCRAM},
		"turn SASL off": {secure, func(c *ottla.Config) { c.SASL = sasl.Plain("al", password) }, func(c *ottla.Config, _ ottla.Config) { c.SASL = nil }},
		"turn TLS on, or use": {
			brokertest.Config{TLS: true, SASL: "PLAIN"}, func(c *ottla.Config) { c.TLS, c.Dial = nil, withPeer(c.Dial, peerAt("192.0.2.1")) },
			func(c *ottla.Config, right ottla.Config) { c.TLS = right.TLS },
		},
	} {
		t.Run(advice, func(t *testing.T) {
			withCluster(t, c.cluster, func(t *testing.T, cluster *brokertest.Cluster, cfg ottla.Config) {
				c.spoil(&cfg)
				wantText(t, tryConnect(t, cfg), advice)
				c.follow(&cfg, cluster.ClientConfigAs("al"))
				if err := tryConnect(t, cfg); err != nil {
					t.Errorf("after following it: %v", err)
				}
			})
		})
	}
}

func TestACipherSuiteThatTheBrokerLacksIsNotBlamedOnTheClientsCertificate(t *testing.T) {
	withCluster(t, brokertest.Config{TLS: true}, func(t *testing.T, _ *brokertest.Cluster, cfg ottla.Config) {
		cfg.TLS.MaxVersion, cfg.TLS.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
		wantText(t, tryConnect(t, cfg), "allow a version and a cipher suite that it has")
		cfg.TLS.CipherSuites = nil
		connect(t, cfg)
	})
}
