package auth_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/ottla/ottla/broker/internal/auth"
)

func TestANodeAcceptsOnlyTheCertificateThatItsPeerHasRegistered(t *testing.T) {
	own := &tls.Config{Certificates: make([]tls.Certificate, 1)}
	for _, c := range []struct {
		registered []byte
		presented  string
		accepted   bool
	}{
		{auth.Fingerprint([]byte("the peer's")), "the peer's", true},
		{auth.Fingerprint([]byte("the peer's")), "another's", false},
		{nil, "another's", false}, // a peer without TLS is no reason to go without
	} {
		err := auth.NodeTLS(own, 1, c.registered).VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(c.presented)}}})
		if (err == nil) != c.accepted {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
