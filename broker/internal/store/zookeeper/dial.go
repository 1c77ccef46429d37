package zookeeper

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// firstAttemptTimeout bounds a dial and its handshake until there is a session to time them by.
	firstAttemptTimeout = 5 * time.Second
	// roundPause separates rounds of the servers. The library's own second would use up a short session.
	roundPause = 50 * time.Millisecond
)

// dialer picks servers and connects to them for the library, whose one
// goroutine makes all the calls. It stops with the session, because the library
// would otherwise start a new session and send the old one's requests on it.
type dialer struct {
	ctx      context.Context
	servers  []string
	attempts int // attempts counts the dials since the last handshake.
	next     int
	// roundFailed receives each time that every server has failed in turn.
	roundFailed chan struct{}

	mu      sync.Mutex
	conn    net.Conn
	granted time.Duration // granted is the session timeout, once a server has granted one.
	lastErr error
}

func newDialer(ctx context.Context, servers []string) *dialer {
	return &dialer{ctx: ctx, servers: servers, next: rand.IntN(len(servers)), roundFailed: make(chan struct{}, 1)}
}

// Init leaves names unresolved, so that a server may come back at another IP address.
func (d *dialer) Init([]string) error { return nil }

func (d *dialer) Len() int { return len(d.servers) }

func (d *dialer) Connected() { d.attempts = 0 }

// Next reports a restart of the list only after the session has ended: that is
// where the library looks whether it has been closed.
func (d *dialer) Next() (server string, restart bool) {
	if d.attempts > 0 && d.attempts%len(d.servers) == 0 {
		signal(d.roundFailed)
		time.Sleep(roundPause)
	} else if d.ctx.Err() != nil {
		time.Sleep(roundPause) // The pause lets the library's Close queue the request that it would wait a second for.
	}
	d.attempts++
	d.next = (d.next + 1) % len(d.servers)
	return d.servers[d.next], d.ctx.Err() != nil
}

func (d *dialer) dial(network, address string, _ time.Duration) (net.Conn, error) {
	limit := firstAttemptTimeout
	if granted, _ := d.status(); granted > 0 {
		limit = granted / time.Duration(len(d.servers)+1) // A silent server leaves time for the others.
	}
	deadline := time.Now().Add(limit)
	conn, err := (&net.Dialer{Deadline: deadline}).DialContext(d.ctx, network, address)
	if err != nil {
		return nil, d.failed(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.ctx.Err(); err != nil { // The session may have ended, and disconnect run, during the dial.
		conn.Close()
		return nil, err
	}
	d.conn = conn
	return &handshakeConn{Conn: conn, dialer: d, deadline: deadline}, nil
}

func (d *dialer) failed(err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() == nil {
		d.lastErr = err
	}
	return err
}

func (d *dialer) status() (granted time.Duration, lastErr error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.granted, d.lastErr
}

func (d *dialer) disconnect() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn != nil {
		d.conn.Close()
	}
}

// handshakeConn reads the server's handshake ahead of the library, which neither
// tells the granted timeout nor checks that it is talking to ZooKeeper.
type handshakeConn struct {
	net.Conn
	dialer     *dialer
	deadline   time.Time
	shookHands bool
	unread     []byte
}

func (c *handshakeConn) Read(p []byte) (int, error) {
	if !c.shookHands {
		c.shookHands = true
		if err := c.readHandshake(); err != nil {
			return 0, c.dialer.failed(fmt.Errorf("%s did not answer as ZooKeeper does: %w", c.RemoteAddr(), err))
		}
	}
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// readHandshake reads a frame that starts with the protocol version and the timeout in milliseconds.
func (c *handshakeConn) readHandshake() error {
	const smallest, largest = 20, 256
	if err := c.SetReadDeadline(c.deadline); err != nil {
		return err
	}
	var prefix [4]byte
	if _, err := io.ReadFull(c.Conn, prefix[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size < smallest || size > largest {
		return errors.New("it speaks another protocol")
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c.Conn, body); err != nil {
		return err
	}
	c.unread = slices.Concat(prefix[:], body)
	c.dialer.mu.Lock()
	defer c.dialer.mu.Unlock()
	if millis := int32(binary.BigEndian.Uint32(body[4:])); millis > 0 {
		c.dialer.granted, c.dialer.lastErr = time.Duration(millis)*time.Millisecond, nil
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
