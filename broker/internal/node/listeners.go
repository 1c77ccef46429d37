package node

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
	"strings"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/keystore"
)

// listen opens a node's ports, in the order of their setting.
func (h *Host) listen(p planned, known accounts) ([]*server.Listener, error) {
	var listeners []*server.Listener
	for i := range p.settings.Static.Listeners {
		l, err := server.Listen(p.ctx, &p.settings.Static.Listeners[i], known, func() (net.Listener, error) { return h.bind(p, i) }, p.logger)
		if err != nil {
			return nil, err
		}
		p.onStop(l.Close)
		listeners = append(listeners, l)
	}
	return listeners, nil
}

// bind gives a node that starts again, among others that went on, the free port that it took before.
func (h *Host) bind(p planned, index int) (socket net.Listener, err error) {
	wanted := p.settings.Static.Listeners[index]
	address := wanted.Address()
	for _, before := range h.started() {
		if before.slot == p.slot && wanted.Port == 0 {
			address = before.listeners[index].BoundAddress()
		}
	}
	if h.seams.Listen != nil {
		socket, err = h.seams.Listen(address)
	} else {
		socket, err = new(net.ListenConfig).Listen(p.ctx, "tcp", address)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot serve on %s; free the port or choose another address: %w", address, err)
	}
	return socket, nil
}

// describeSelf returns a node as the others are to know it, but for its epoch.
func describeSelf(o opened, c credentials) (controller.Broker, error) {
	settings := o.settings.Static
	addresses := map[string]controller.Address{}
	for _, l := range o.listeners {
		at, err := l.AdvertisedEndpoint()
		if err != nil {
			return controller.Broker{}, fmt.Errorf("find the address to give to clients; set advertised.listeners: %w", err)
		}
		addresses[l.Name] = controller.Address{Host: at.Host, Port: int32(at.Port)}
	}
	own := addresses[c.listener.Name]
	return controller.Broker{
		ID: c.id, Host: own.Host, Port: own.Port, Rack: settings.Rack, Listeners: addresses,
		Key: c.key.Public().(ed25519.PublicKey), Certificate: auth.OwnFingerprint(c.listener.NodeTLSConfig()),
		WantsLogin: c.listener.HasSASL() || settings.Access.HasAuthorizer(),
	}, nil
}

// advertised returns a started node's endpoint. The node would not have started without one.
func advertised(l *server.Listener) config.Endpoint {
	at, _ := l.AdvertisedEndpoint()
	return at
}

func advertisedList(listeners []*server.Listener) string {
	var texts []string
	for _, l := range listeners {
		texts = append(texts, advertised(l).String())
	}
	return strings.Join(texts, ",")
}

// Listener says how a client in the same program reaches a listener. It has the fields of broker.Listener.
type Listener struct {
	Name             string
	Addrs            []string
	Bound            []string
	TLS              *tls.Config
	NeedsCertificate bool
	Mechanisms       []string
}

// Listeners returns them in the order of their setting.
func (h *Host) Listeners() []Listener {
	var listeners []Listener
	nodes := h.started()
	for i, l := range nodes[0].listeners {
		described := Listener{Name: l.Name, Mechanisms: slices.Sorted(maps.Keys(l.SASL.Mechanisms))}
		for _, n := range nodes {
			described.Addrs = append(described.Addrs, advertised(n.listeners[i]).Address())
			described.Bound = append(described.Bound, n.listeners[i].BoundAddress())
		}
		if own := l.TLSConfig(); own != nil {
			described.NeedsCertificate = l.TLS.ClientAuth == "required"
			described.TLS = &tls.Config{
				NextProtos: []string{auth.NodeProtocol},
				MinVersion: own.MinVersion, CipherSuites: own.CipherSuites,
				InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it.
				VerifyConnection:   func(state tls.ConnectionState) error { return h.verifyNode(i, state.PeerCertificates) },
			}
		}
		listeners = append(listeners, described)
	}
	return listeners
}

// verifyNode accepts a certificate that a node of this process serves, that another has
// registered, or that the listener's trust store, or else the system's, vouches for under a node's name.
func (h *Host) verifyNode(index int, chain []*x509.Certificate) (err error) {
	presented, nodes := auth.Fingerprint(chain[0].Raw), h.running()
	for _, n := range nodes {
		if bytes.Equal(presented, auth.OwnFingerprint(n.listeners[index].TLSConfig())) || (accounts{n.view}).IsNodeCertificate(chain[0]) {
			return nil
		}
	}
	if len(nodes) == 0 {
		return errors.New("the broker is not running")
	}
	l := nodes[0].listeners[index]
	get := func(name string) string { return l.TLS.Given[name] }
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
		options.DNSName = peer.Listeners[l.Name].Host
		if options.DNSName != "" {
			_, err = chain[0].Verify(options)
			if err == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("the certificate is no node's; give the listener %s a trust store with its issuer: %w", l.Name, err)
}
