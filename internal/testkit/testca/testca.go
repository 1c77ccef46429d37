// Package testca issues certificates for tests that replace them on disk.
package testca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// CA is a certificate authority.
type CA struct {
	// PEM is its own certificate.
	PEM string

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

// New returns one with a new key.
func New(name string) *CA {
	key, root := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), template(name)
	root.IsCA, root.KeyUsage = true, x509.KeyUsageCertSign
	signed := must(x509.CreateCertificate(rand.Reader, root, root, key.Public(), key))
	return &CA{encode("CERTIFICATE", signed), key, must(x509.ParseCertificate(signed))}
}

// Issue returns, as PEM, a new key and its certificate, which is good for a client and for a server on 127.0.0.1.
func (ca *CA) Issue(name string) (certificate, key string) {
	private, leaf := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), template(name)
	leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	signed := must(x509.CreateCertificate(rand.Reader, leaf, ca.certificate, private.Public(), ca.key))
	return encode("CERTIFICATE", signed), encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
}

// template is valid on the real clock, and on that of testing/synctest, which starts in 2000.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
		NotBefore: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
