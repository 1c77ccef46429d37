package brokertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// authority signs one cluster's certificates and tokens.
type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

// must is for calls on fresh keys and fixed templates, which cannot fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// template is valid on the real clock, and on that of testing/synctest, which starts in 2000.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
		NotBefore: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

func newAuthority() *authority {
	key, root := newKey(), template("brokertest CA")
	root.IsCA, root.KeyUsage = true, x509.KeyUsageCertSign
	return &authority{key, must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, root, root, key.Public(), key))))}
}

func (a *authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

func (a *authority) issue(name string, usage x509.ExtKeyUsage) (certificatePEM, keyPEM []byte) {
	key, leaf := newKey(), template(name)
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{usage}
	if usage == x509.ExtKeyUsageServerAuth {
		leaf.DNSNames, leaf.IPAddresses = []string{name}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	signed := must(x509.CreateCertificate(rand.Reader, leaf, a.certificate, key.Public(), a.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

func (a *authority) keySet() []byte {
	return must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: a.key.Public(), Use: "sig"}}}))
}

func (a *authority) sign(claims map[string]any) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: a.key}, nil))
	return must(must(signer.Sign(must(json.Marshal(claims)))).CompactSerialize())
}
