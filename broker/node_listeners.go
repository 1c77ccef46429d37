package broker

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/keystore"
)

// listen comes before the logs load, so that a busy port or a wrong password is not found out after a long recovery.
func (n *node) listen() error {
	for i := range n.settings.listeners {
		l := &listener{listenerSettings: &n.settings.listeners[i]}
		var err error
		l.tlsConfig, err = n.serverTLS(l)
		if err == nil {
			l.mechanisms, err = n.serverSASL(l)
		}
		if err != nil {
			return fmt.Errorf("the listener %s: %w", l.name, err)
		}
		address := n.bindAddress(l)
		l.socket, err = n.bind(address)
		if err != nil {
			return fmt.Errorf("cannot serve on %s; free the port or choose another address: %w", address, err)
		}
		n.listeners = append(n.listeners, l)
		n.onStop(func() error {
			_ = l.socket.Close() // the server has closed it, if it got to run
			return nil
		})
	}
	return nil
}

// bindAddress gives a node that starts again, among others that went on, the free port that it took before.
func (n *node) bindAddress(l *listener) string {
	for _, before := range n.host.started() {
		if before.slot == n.slot && l.port == 0 {
			return before.listeners[len(n.listeners)].socket.Addr().String()
		}
	}
	return l.address()
}

func (n *node) bind(address string) (net.Listener, error) {
	if n.seams.Listen != nil {
		return n.seams.Listen(address)
	}
	return new(net.ListenConfig).Listen(n.ctx, "tcp", address)
}

// advertise describes the node as the others are to know it.
func (n *node) advertise() (err error) {
	var public ed25519.PublicKey
	public, n.key, err = ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	n.self = controller.Broker{ID: n.id, Rack: n.settings.rack, Listeners: map[string]controller.Address{}, Key: public}
	for i, l := range n.listeners {
		at, err := l.advertisedAddress()
		if err != nil {
			return fmt.Errorf("find the address to give to clients; set advertised.listeners: %w", err)
		}
		n.self.Listeners[l.name] = at
		if i == 0 {
			n.addr = at.String()
		}
		if l.interNode {
			n.self.Host, n.self.Port = at.Host, at.Port
			n.self.Certificate, n.self.WantsLogin = l.fingerprint(), l.hasSASL() || n.settings.access.authorizer != ""
		}
	}
	return nil
}

func (n *node) advertisedListeners() endpoints {
	return each(n.listeners, func(l *listener) endpoint {
		at := n.self.Listeners[l.name]
		return endpoint{l.name, at.Host, int(at.Port)}
	})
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
		options.Roots, err = keystore.TrustStore(get).Roots()
		if err != nil {
			return err
		}
	}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	err = errors.New("no node has the listener")
	for _, peer := range nodes[0].view.Brokers() {
		options.DNSName = peer.Listeners[l.name].Host
		if options.DNSName != "" {
			_, err = chain[0].Verify(options)
			if err == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("the certificate is no node's; give the listener %s a trust store with its issuer: %w", l.name, err)
}
