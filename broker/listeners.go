package broker

import "crypto/tls"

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
