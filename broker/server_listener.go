package broker

import (
	"crypto/tls"
	"net"
	"os"

	"github.com/ottla/ottla/broker/internal/controller"
)

// listener is one of a node's open ports.
type listener struct {
	*listenerSettings
	socket     net.Listener
	tlsConfig  *tls.Config          // nil without TLS
	mechanisms map[string]mechanism // empty without SASL
}

func (l *listener) advertisedAddress() (_ controller.Address, err error) {
	at := l.advertised
	if at.port == 0 {
		var bound endpoint
		bound, err = parseAddress(l.socket.Addr().String())
		at.port = bound.port
	}
	if err == nil && (at.host == "" || net.ParseIP(at.host).IsUnspecified()) {
		at.host, err = os.Hostname()
	}
	return controller.Address{Host: at.host, Port: int32(at.port)}, err
}
