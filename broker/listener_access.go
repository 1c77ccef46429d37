package broker

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/internal/keystore"
)

// Listener says how a client in the same program reaches one of a Broker's listeners.
type Listener struct {
	Name string
	// Addrs has each node's advertised address.
	Addrs []string
	// TLS is a client's configuration that trusts the cluster's nodes, or nil
	// for a listener without TLS. It holds no certificate of its own.
	TLS *tls.Config
	// NeedsCertificate says that clients must present one.
	NeedsCertificate bool
	// Mechanisms are the SASL mechanisms with which clients must log in, if any.
	Mechanisms []string
}

// Listeners returns the listeners in the order of their setting, or nil unless the broker is Running.
func (b *Broker) Listeners() []Listener {
	state, life := b.snapshot()
	if state != Running {
		return nil
	}
	return life.host.describeListeners()
}

func (h *host) describeListeners() []Listener {
	var listeners []Listener
	nodes := h.started()
	for i, l := range nodes[0].listeners {
		described := Listener{Name: l.name, Mechanisms: slices.Sorted(maps.Keys(l.mechanisms))}
		for _, n := range nodes {
			if at, err := n.listeners[i].advertisedAddress(); err == nil { // the node would not have started otherwise
				described.Addrs = append(described.Addrs, at.String())
			}
		}
		if l.tlsConfig != nil {
			described.NeedsCertificate = l.tls.clientAuth == "required"
			described.TLS = &tls.Config{
				MinVersion: l.tlsConfig.MinVersion, CipherSuites: l.tlsConfig.CipherSuites,
				InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it
				VerifyConnection:   func(state tls.ConnectionState) error { return h.verifyNode(i, state.PeerCertificates) },
			}
		}
		listeners = append(listeners, described)
	}
	return listeners
}

// verifyNode accepts a certificate that a node of this process serves, that another has
// registered, or that the listener's trust store, or else the system's, vouches for under a node's name.
func (h *host) verifyNode(index int, chain []*x509.Certificate) (err error) {
	presented, nodes := auth.Fingerprint(chain[0].Raw), h.running()
	for _, n := range nodes {
		if bytes.Equal(presented, n.listeners[index].fingerprint()) || n.isPeerCertificate(chain[0]) {
			return nil
		}
	}
	if len(nodes) == 0 {
		return errNotRunning
	}
	l := nodes[0].listeners[index]
	get := func(name string) string { return l.tls.given[name] }
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	if get("ssl.truststore.location")+get("ssl.truststore.certificates") != "" {
		if options.Roots, err = keystore.TrustStore(get).Roots(); err != nil {
			return err
		}
	}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	err = errors.New("no node has the listener")
	for _, peer := range nodes[0].view.Brokers() {
		if options.DNSName = peer.Listeners[l.name].Host; options.DNSName != "" {
			if _, err = chain[0].Verify(options); err == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("the certificate is no node's; give the listener %s a trust store with its issuer: %w", l.name, err)
}
