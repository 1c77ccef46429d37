package broker

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/conn"
)

func TestANodeAcceptsOnlyTheCertificateThatItsPeerHasRegistered(t *testing.T) {
	own := &tls.Config{Certificates: make([]tls.Certificate, 1)}
	n := &node{listeners: []*listener{{listenerSettings: &listenerSettings{interNode: true}, tlsConfig: own}}}
	for _, c := range []struct {
		registered []byte
		presented  string
		accepted   bool
	}{
		{fingerprintOf([]byte("the peer's")), "the peer's", true},
		{fingerprintOf([]byte("the peer's")), "another's", false},
		{nil, "another's", false}, // a peer without TLS is no reason to go without
	} {
		config := n.secured(controller.Broker{ID: 1, Certificate: c.registered}, conn.Config{})
		err := config.TLS.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(c.presented)}}})
		if (err == nil) != c.accepted {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
