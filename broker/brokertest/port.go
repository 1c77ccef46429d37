package brokertest

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// port keeps an address for as long as the test runs, and lends it to each life of a node.
//
// While the node is away it does not listen, so that clients are refused as by a
// dead machine: some take a connection that closes at once for missing TLS or SASL,
// and give up. A connection that it accepted from itself keeps the system from
// giving the number to another process meanwhile.
type port struct {
	addr       net.Addr
	listen     func(address string) (net.Listener, error)
	keeper     []net.Conn
	forwarding sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener // nil while connections are refused
	lease    *lease       // nil while the node is away
	blocked  bool
}

func holdPort(listen func(string) (net.Listener, error)) (*port, error) {
	listener, err := listen("127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &port{addr: listener.Addr(), listen: listen}
	if _, isTCP := listener.(*net.TCPListener); isTCP {
		p.keeper, err = connectToSelf(listener)
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	p.open(listener)
	return p, nil
}

func connectToSelf(listener net.Listener) ([]net.Conn, error) {
	out, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	for {
		in, err := listener.Accept()
		if err != nil {
			return nil, errors.Join(err, out.Close())
		}
		if in.RemoteAddr().String() == out.LocalAddr().String() {
			return []net.Conn{out, in}, nil
		}
		_ = in.Close() // a client of the number's last owner
	}
}

func (p *port) open(listener net.Listener) {
	p.listener = listener
	p.forwarding.Go(func() { p.forward(listener) })
}

func (p *port) forward(listener net.Listener) {
	for {
		socket, err := listener.Accept()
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

// update makes a change, and then listens or not as the port's state asks.
func (p *port) update(change func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	switch wanted := p.lease != nil && !p.blocked; {
	case wanted && p.listener == nil:
		return p.reopen()
	case !wanted && p.listener != nil:
		_ = p.listener.Close()
		p.listener = nil
	}
	return nil
}

// reopen may have to wait: a child process that is being started has a copy of the old listener until its exec.
func (p *port) reopen() error {
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		listener, err := p.listen(p.addr.String())
		if err == nil {
			p.open(listener)
			return nil
		}
		if time.Since(began) > 10*time.Second {
			return fmt.Errorf("take the node's port back: %w", err)
		}
	}
}

func (p *port) block(blocked bool) error { return p.update(func() { p.blocked = blocked }) }

func (p *port) lend() (net.Listener, error) {
	l := &lease{port: p, accepted: make(chan net.Conn), closed: make(chan struct{})}
	return l, p.update(func() { p.lease = l })
}

func (p *port) close() {
	_ = p.update(func() { p.lease = nil })
	p.forwarding.Wait()
	for _, end := range p.keeper {
		_ = end.Close()
	}
}

type lease struct {
	port     *port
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
	l.once.Do(func() {
		_ = l.port.update(func() { l.port.lease = nil }) // only opening can fail
		close(l.closed)
	})
	return nil
}

func (l *lease) Addr() net.Addr { return l.port.addr }
