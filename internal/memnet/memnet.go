// Package memnet is a network in memory, for tests.
//
// Unlike net.Pipe its connections are buffered, so a client can pipeline
// requests. Every wait is on a channel or a timer made by the waiter, so a
// network made inside a testing/synctest bubble runs on the bubble's clock.
package memnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
)

const (
	firstFreePort = 32768
	backlog       = 128
)

// The failures of a real network that this one has too.
var (
	ErrRefused   = errors.New("connection refused")
	ErrAddrInUse = errors.New("address already in use")
	ErrReset     = errors.New("connection reset by peer")
)

// Network connects dialers to listeners by address. The zero value is ready
// to use. Host names are compared as text and never resolved.
type Network struct {
	mu        sync.Mutex
	listeners map[addr]*listener
	portsUsed int
}

type addr string

func (addr) Network() string  { return "tcp" }
func (a addr) String() string { return string(a) }

// Listen accepts connections to address, a host and a port. Port 0 picks a free one.
func (n *Network) Listen(address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	at := addr(address)
	if port == "0" {
		at = n.freeAddr(host)
	}
	if n.listeners[at] != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: at, Err: ErrAddrInUse}
	}
	if n.listeners == nil {
		n.listeners = map[addr]*listener{}
	}
	l := &listener{network: n, addr: at, pending: make(chan *conn, backlog), closed: make(chan struct{})}
	n.listeners[at] = l
	return l, nil
}

func (n *Network) freeAddr(host string) addr {
	for {
		at := addr(net.JoinHostPort(host, strconv.Itoa(firstFreePort+n.portsUsed)))
		n.portsUsed++
		if n.listeners[at] == nil {
			return at
		}
	}
}

// Dial connects to the listener at address. It has the shape of net.Dialer.DialContext.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[addr(address)]
	local := n.freeAddr("127.0.0.1")
	n.mu.Unlock()

	fail := func(err error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: addr(address), Err: err}
	}
	if err := ctx.Err(); err != nil {
		return fail(err)
	}
	if l == nil {
		return fail(ErrRefused)
	}
	client, server := newPair(local, l.addr)
	select {
	case l.pending <- server:
	case <-l.closed:
		return fail(ErrRefused)
	case <-ctx.Done():
		return fail(ctx.Err())
	}
	select {
	case <-l.closed:
		l.resetPending() // Close may have emptied the backlog before we joined it.
	default:
	}
	return client, nil
}

type listener struct {
	network *Network
	addr    addr
	pending chan *conn
	closed  chan struct{}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.pending:
		return c, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.addr, Err: net.ErrClosed}
	}
}

func (l *listener) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.network.listeners[l.addr] != l {
		return net.ErrClosed
	}
	delete(l.network.listeners, l.addr)
	close(l.closed)
	l.resetPending()
	return nil
}

func (l *listener) resetPending() {
	for {
		select {
		case c := <-l.pending:
			_ = c.Close()
		default:
			return
		}
	}
}
