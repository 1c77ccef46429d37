package broker

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
)

// Listener says how a client in the same program reaches one of a Broker's listeners.
type Listener struct {
	Name string
	// Addrs has each node's advertised address.
	Addrs []string
	// Bound has the address on which each node's port was opened, in the order of Addrs.
	Bound []string
	// TLS is a client's configuration that trusts the cluster's nodes, or nil
	// for a listener without TLS. It holds no certificate of its own.
	TLS *tls.Config
	// NeedsCertificate says that clients must present one.
	NeedsCertificate bool
	// Mechanisms are the SASL mechanisms with which clients must log in, if any.
	Mechanisms []string
}

// Dial is for ottla.Config.Dial. It reaches this process's nodes at their bound
// addresses, since those that they advertise may work only from elsewhere, as
// behind a container's port mapping. Any other address is dialled as it is.
func (l Listener) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if i := slices.Index(l.Addrs, addr); i >= 0 {
		addr = l.Bound[i]
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// Listeners returns the listeners in the order of their setting, or nil unless the broker is Running.
func (b *Broker) Listeners() []Listener {
	state, r := b.snapshot()
	if state != Running {
		return nil
	}
	var listeners []Listener
	for _, described := range r.host.Listeners() {
		listeners = append(listeners, Listener(described))
	}
	return listeners
}
