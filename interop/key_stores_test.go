package interop_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// A storeCase is the settings for one file, separated by spaces. Each file has CN=client or its CA.
type storeCase struct {
	settings string
	// opensslOnly is true for a file that librdkafka opens, and that some versions of Java do not.
	opensslOnly bool
}

func TestStoresThatJavaAndOpenSSLOpenAreLoaded(t *testing.T) {
	dir := keytoolStores.copy(t)
	cases := slices.Concat(javaStores(), opensslStores(t, dir))
	var lines []string
	for _, c := range cases {
		lines = append(lines, strings.ReplaceAll(c.settings, "location=", "location="+dir+"/"))
	}
	verdicts := strings.Split(runJava(t, strings.Join(lines, "\n"), "testdata/KeyStores.java", dir), "\n")
	client := clientCertificate(t, loadTLS(t, "ssl.keystore.location="+dir+"/client.p12 ssl.keystore.password="+kafkatest.StorePassword))
	for i, c := range cases {
		t.Run(strings.TrimPrefix(strings.Fields(c.settings)[0], "ssl."), func(t *testing.T) {
			if verdicts[i] != "opens" && !c.opensslOnly {
				t.Errorf("Java %s", verdicts[i])
			}
			cfg := loadTLS(t, lines[i])
			if cfg.RootCAs != nil {
				if _, err := client.Verify(x509.VerifyOptions{Roots: cfg.RootCAs}); err != nil {
					t.Error(err)
				}
			} else if got := clientCertificate(t, cfg); !got.Equal(client) {
				t.Errorf("the certificate is for %v", got.Subject)
			}
		})
	}
}

func loadTLS(t *testing.T, line string) *tls.Config {
	t.Helper()
	settings := map[string]string{"security.protocol": "SSL"}
	for _, word := range strings.Fields(line) {
		name, value, _ := strings.Cut(word, "=")
		settings[name] = value
	}
	cfg, err := clientconfig.Load(clientconfig.Map(settings))
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Client.TLS
}

// clientCertificate asks as a broker that takes only RSA, which tells the client's key from the server's.
func clientCertificate(t *testing.T, cfg *tls.Config) *x509.Certificate {
	t.Helper()
	identity, err := cfg.GetClientCertificate(&tls.CertificateRequestInfo{Version: tls.VersionTLS13, SignatureSchemes: []tls.SignatureScheme{tls.PSSWithSHA256}})
	if err != nil || len(identity.Certificate) != 2 {
		t.Fatalf("got %v, and want a chain of two", err)
	}
	return identity.Leaf
}

func keyStore(file, more string) string {
	return fmt.Sprintf("ssl.keystore.location=%s ssl.keystore.password=%s %s", file, kafkatest.StorePassword, more)
}

func trustStore(file, more string) string {
	return fmt.Sprintf("ssl.truststore.location=%s ssl.truststore.password=%s %s", file, kafkatest.StorePassword, more)
}

const withKeyPassword = "ssl.key.password=" + kafkatest.KeyPassword

// javaStores names the files that KeyStores.java writes.
func javaStores() (cases []storeCase) {
	for _, settings := range []string{
		keyStore("client.jceks", "ssl.keystore.type=JCEKS "+withKeyPassword), trustStore("client.jceks", "ssl.truststore.type=JCEKS"),
		keyStore("key-password.p12", withKeyPassword), trustStore("key-password.p12", ""),
		keyStore("two-keys.JKS", ""), keyStore("two-keys.PKCS12", ""), trustStore("two-keys.PKCS12", ""),
		keyStore("secret-key.p12", ""), keyStore("legacy.p12", ""),
		"ssl.keystore.location=accented.jks ssl.keystore.password=sécret",
		"ssl.truststore.location=plain-certificates.p12", "ssl.truststore.location=trust.jks",
	} {
		cases = append(cases, storeCase{settings: settings})
	}
	return cases
}

// withIndefiniteLengths writes DER again as Bouncy Castle does: long constructed values end with two zeros, and long strings come in pieces.
func withIndefiniteLengths(t *testing.T, der []byte) (ber []byte) {
	const piece = 1000
	for len(der) > 0 {
		var value asn1.RawValue
		var err error
		der, err = asn1.Unmarshal(der, &value)
		switch {
		case err != nil:
			t.Fatal(err)
		case value.IsCompound && len(value.Bytes) > piece:
			ber = slices.Concat(ber, []byte{value.FullBytes[0], 0x80}, withIndefiniteLengths(t, value.Bytes), []byte{0, 0})
		case value.Tag == asn1.TagOctetString && len(value.Bytes) > piece:
			ber = append(ber, 0x24, 0x80)
			for part := range slices.Chunk(value.Bytes, piece) {
				ber = slices.Concat(ber, []byte{0x04, 0x82, byte(len(part) >> 8), byte(len(part))}, part)
			}
			ber = append(ber, 0, 0)
		default:
			ber = append(ber, value.FullBytes...)
		}
	}
	return ber
}

// opensslStores has OpenSSL protect the client's key in each way that it has.
func opensslStores(t *testing.T, dir string) (cases []storeCase) {
	shell := func(format string, args ...any) {
		cmd := exec.Command("sh", "-ec", fmt.Sprintf(format, args...))
		cmd.Dir = dir
		if _, err := child.Output(testContext(t), cmd); err != nil {
			t.Fatal(err)
		}
	}
	const old = "-provider legacy -provider default"
	shell("openssl pkcs12 -in client.p12 -passin pass:%s -nodes -out all.pem; openssl x509 -in all.pem | cat - ca.pem >chain.pem", kafkatest.StorePassword)
	for scheme, opensslOnly := range map[string]bool{
		"-v1 PBE-SHA1-3DES": false, "-v1 PBE-MD5-DES": false, "-v1 PBE-SHA1-RC2-40": false, "-v1 PBE-SHA1-RC2-128": false,
		"-v1 PBE-SHA1-RC4-40": false, "-v1 PBE-SHA1-RC4-128": false, "-v1 PBE-SHA1-2DES": true, "-v1 PBE-SHA1-DES": true,
		"-v1 PBE-MD5-RC2-64": true, "-v1 PBE-SHA1-RC2-64": true, "-v2 aes256": true, "-v2 aes192 -v2prf hmacWithSHA512": true,
		"-v2 aes128 -v2prf hmacWithSHA1": true, "-v2 des3": true, "-scrypt": true,
	} {
		file := strings.ReplaceAll(scheme[1:], " ", "") + ".pem"
		shell("openssl pkcs8 -topk8 %s %s -in all.pem -passout pass:%s -out %s; cat chain.pem >>%[4]s", old, scheme, kafkatest.KeyPassword, file)
		cases = append(cases, storeCase{"ssl.keystore.location=" + file + " ssl.keystore.type=PEM " + withKeyPassword, opensslOnly})
	}
	for options, opensslOnly := range map[string]bool{
		"-legacy": false, "-macalg sha512": false, "-macalg sha224 -nomaciter": false, "-nomac": false, "-keypbe NONE -certpbe NONE": true,
	} {
		file := strings.ReplaceAll(options[1:], " ", "") + ".p12"
		shell("openssl pkcs12 -export %s -in all.pem -passout pass:%s -out %s", options, kafkatest.StorePassword, file)
		cases = append(cases, storeCase{keyStore(file, ""), opensslOnly})
	}
	der, err := os.ReadFile(filepath.Join(dir, "client.p12"))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "ber.p12"), withIndefiniteLengths(t, der), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	shell("openssl pkcs12 -in ber.p12 -passin pass:%s -noout", kafkatest.StorePassword)
	cases = append(cases, storeCase{keyStore("ber.p12", ""), true})
	shell("openssl pkcs12 -export -nokeys -in ca.pem -passout pass:%s -out no-keys.p12; openssl x509 -in ca.pem -addtrust serverAuth -out trusted.pem", kafkatest.StorePassword)
	return append(cases, storeCase{trustStore("no-keys.p12", ""), false}, storeCase{"ssl.truststore.location=trusted.pem ssl.truststore.type=PEM", true})
}
