package broker

// Nodes know each other by what they register in the store: the digest of a TLS
// certificate, and a key for logging in. So they need neither a shared secret nor
// a trust store, and a node's certificate need not be good for clients.

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"slices"
	"strconv"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/sasl"
)

// secured adds to config what a connection to another node needs.
func (n *node) secured(peer controller.Broker, config conn.Config) conn.Config {
	if peer.WantsLogin {
		config.SASL = nodeLogin{n, peer.ID}
		config.AllowSASLPlaintext = true // The operator chose the listener's protocol, and this login sends no secret.
	}
	own := n.listeners[slices.IndexFunc(n.listeners, func(l *listener) bool { return l.interNode })]
	config.TLS = auth.NodeTLS(own.tlsConfig, peer.ID, peer.Certificate)
	return config
}

// fingerprint returns nil without TLS.
func (l *listener) fingerprint() []byte {
	if l.tlsConfig == nil {
		return nil
	}
	return auth.Fingerprint(l.tlsConfig.Certificates[0].Certificate[0])
}

func (n *node) isPeerCertificate(certificate *x509.Certificate) bool {
	presented := auth.Fingerprint(certificate.Raw)
	return slices.ContainsFunc(n.view.Brokers(), func(b controller.Broker) bool { return bytes.Equal(b.Certificate, presented) })
}

func (n *node) beginNodeLogin(context.Context) conversation {
	return auth.BeginNode(n.id, func(id int32) ed25519.PublicKey {
		_ = n.refresh() // the peer may have registered a moment ago
		peer, _ := n.view.Broker(id)
		return peer.Key
	})
}

// nodeLogin is the client's side of auth.NodeMechanism.
type nodeLogin struct {
	from *node
	to   int32
}

func (nodeLogin) Name() string { return auth.NodeMechanism }

func (l nodeLogin) Start(context.Context, string) (sasl.Exchange, error) {
	step := 0
	return func(_ context.Context, answer []byte) ([]byte, bool, error) {
		step++
		switch step {
		case 1:
			return []byte(strconv.Itoa(int(l.from.id))), false, nil
		case 2:
			return auth.NodeProof(l.from.key, l.to, answer), false, nil
		}
		return nil, true, nil
	}, nil
}
