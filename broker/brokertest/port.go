package brokertest

import (
	"errors"
	"net"
	"sync"
	"time"
)

// port keeps an address for as long as the test runs, and lends it to each life
// of the broker. If a stopped broker gave the port up, any process on the
// machine could take it before the restart.
type port struct {
	listener net.Listener
	ended    chan struct{}

	mu    sync.Mutex
	lease *lease // the latest
}

func holdPort(listener net.Listener) *port {
	p := &port{listener: listener, ended: make(chan struct{})}
	go p.forward()
	return p
}

func (p *port) forward() {
	defer close(p.ended)
	for {
		socket, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of file descriptors
			continue
		}
		p.mu.Lock()
		l := p.lease
		p.mu.Unlock()
		if l == nil || !l.offer(socket) {
			_ = socket.Close()
		}
	}
}

func (p *port) lend() (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease = &lease{addr: p.listener.Addr(), accepted: make(chan net.Conn), closed: make(chan struct{})}
	return p.lease, nil
}

func (p *port) close() {
	_ = p.listener.Close()
	<-p.ended
}

type lease struct {
	addr     net.Addr
	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *lease) offer(socket net.Conn) bool {
	select {
	case l.accepted <- socket:
		return true
	case <-l.closed:
		return false
	}
}

func (l *lease) Accept() (net.Conn, error) {
	select {
	case socket := <-l.accepted:
		return socket, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *lease) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *lease) Addr() net.Addr { return l.addr }
