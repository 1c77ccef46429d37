package broker

import (
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

// listener is one of a node's open ports.
type listener struct {
	*listenerSettings
	socket     net.Listener
	tlsConfig  *tls.Config          // nil without TLS
	mechanisms map[string]mechanism // empty without SASL
}

// listen comes before the logs load, so that a busy port or a wrong password is not found out after a long recovery.
func (n *node) listen() error {
	for i := range n.settings.listeners {
		l := &listener{listenerSettings: &n.settings.listeners[i]}
		var err error
		if l.tlsConfig, err = n.serverTLS(l); err == nil {
			l.mechanisms, err = n.serverSASL(l)
		}
		if err != nil {
			return fmt.Errorf("the listener %s: %w", l.name, err)
		}
		address := n.bindAddress(l)
		if l.socket, err = n.bind(address); err != nil {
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
	if public, n.key, err = ed25519.GenerateKey(nil); err != nil {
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

// readdress gives a client the addresses of the listener that it came by.
// Handlers know only those by which nodes reach each other.
func (c *connection) readdress(resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		c.readdressMetadata(resp)
	case *kmsg.DescribeClusterResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.DescribeClusterResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.ProduceResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.ProduceResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *fetchReply:
		c.readdress(resp.FetchResponse)
	case *kmsg.FetchResponse:
		resp.Brokers = keep(resp.Brokers, func(b *kmsg.FetchResponseBroker) bool { return c.locate(b.NodeID, &b.Host, &b.Port) })
	case *kmsg.FindCoordinatorResponse:
		const unavailable = int16(protocol.ErrCoordinatorNotAvailable)
		if resp.Version < firstBatchedFindCoordinator && resp.ErrorCode == 0 && !c.locate(resp.NodeID, &resp.Host, &resp.Port) {
			resp.NodeID, resp.ErrorCode = controller.NoNode, unavailable
		}
		for i := range resp.Coordinators {
			if found := &resp.Coordinators[i]; found.ErrorCode == 0 && !c.locate(found.NodeID, &found.Host, &found.Port) {
				found.NodeID, found.ErrorCode = controller.NoNode, unavailable
			}
		}
	}
}

func (c *connection) readdressMetadata(resp *kmsg.MetadataResponse) {
	const firstWithListenerNotFound = 6
	var hidden []int32
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.MetadataResponseBroker) bool {
		found := c.locate(b.NodeID, &b.Host, &b.Port)
		if !found {
			hidden = append(hidden, b.NodeID)
		}
		return found
	})
	if hidden == nil {
		return
	}
	code := protocol.ErrListenerNotFound
	if resp.Version < firstWithListenerNotFound {
		code = protocol.ErrLeaderNotAvailable
	}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; slices.Contains(hidden, p.Leader) {
				p.Leader, p.ErrorCode = controller.NoNode, int16(code)
			}
		}
	}
	if slices.Contains(hidden, resp.ControllerID) {
		resp.ControllerID = c.node.id // any node takes a controller's requests
	}
}

// locate reports whether a live node has the connection's listener.
func (c *connection) locate(node int32, host *string, port *int32) bool {
	b, _ := c.node.view.Broker(node)
	at, ok := b.Listeners[c.from.listener.name]
	if *host, *port = at.Host, at.Port; !ok {
		*port = -1
	}
	return ok
}
