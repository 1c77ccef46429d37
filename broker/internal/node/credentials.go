package node

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"slices"
	"strconv"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/sasl"
)

// Nodes know each other by what they register in the store: the digest of a TLS
// certificate, and a key for logging in. So they need neither a shared secret nor
// a trust store, and a node's certificate need not be good for clients.

// credentials are what a node shows to the others.
type credentials struct {
	id       int32
	key      ed25519.PrivateKey
	listener *server.Listener // This is the inter-broker listener, whose certificate the node shows.
}

func newCredentials(id int32, listeners []*server.Listener) (credentials, error) {
	_, key, err := ed25519.GenerateKey(nil)
	at := slices.IndexFunc(listeners, func(l *server.Listener) bool { return l.InterBroker })
	return credentials{id: id, key: key, listener: listeners[at]}, err
}

// secure adds what a connection to another node needs.
func (c credentials) secure(peer controller.Broker, plain conn.Config) conn.Config {
	if peer.WantsLogin {
		plain.SASL = nodeLogin{c, peer.ID}
		plain.AllowSASLPlaintext = true // The operator chose the listener's protocol, and this login sends no secret.
	}
	plain.TLS = auth.NodeTLS(c.listener.NodeTLSConfig(), peer.ID, peer.Certificate)
	return plain
}

// nodeLogin is the client's side of auth.NodeMechanism.
type nodeLogin struct {
	from credentials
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

// accounts implements server.Accounts from a node's view.
type accounts struct{ view *controller.View }

func (a accounts) Credential(user, mechanism string) (auth.Credential, bool) {
	credential, ok := a.view.Access().User(user).Credentials[mechanism]
	return credential, ok
}

func (a accounts) IsNodeCertificate(certificate *x509.Certificate) bool {
	presented := auth.Fingerprint(certificate.Raw)
	return slices.ContainsFunc(a.view.Brokers(), func(b controller.Broker) bool { return bytes.Equal(b.Certificate, presented) })
}
