// Package distant puts a round trip between a client and its brokers, for tests and benchmarks.
package distant

import (
	"context"
	"net"
	"sync"
	"time"
)

// DialFunc opens a connection.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// Dial adds a round trip to the connections of dial, or to those of the network if dial is nil.
func Dial(dial DialFunc, roundTrip time.Duration) DialFunc {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		life, end := context.WithCancel(context.Background())
		c := &conn{Conn: socket, roundTrip: roundTrip, underWay: make(chan packet, 4096), closed: life.Done(), close: end}
		c.buffers.New = func() any { return new([]byte) }
		go c.deliver()
		return c, nil
	}
}

// conn delivers what is written a whole round trip later. It does not limit the rate.
type conn struct {
	net.Conn
	roundTrip time.Duration
	underWay  chan packet
	buffers   sync.Pool
	closed    <-chan struct{}
	close     context.CancelFunc
}

type packet struct {
	data *[]byte
	due  time.Time
}

func (c *conn) Write(data []byte) (int, error) {
	p := packet{c.buffers.Get().(*[]byte), time.Now().Add(c.roundTrip)}
	*p.data = append((*p.data)[:0], data...)
	select {
	case c.underWay <- p:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

// SetWriteDeadline does nothing, since a deadline is meant for Write and not for the later delivery.
func (c *conn) SetWriteDeadline(time.Time) error { return nil }

func (c *conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (c *conn) Close() error {
	c.close()
	return c.Conn.Close()
}

func (c *conn) deliver() {
	defer c.Close()
	for {
		select {
		case p := <-c.underWay:
			select {
			case <-time.After(time.Until(p.due)):
			case <-c.closed:
				return
			}
			if _, err := c.Conn.Write(*p.data); err != nil {
				return
			}
			c.buffers.Put(p.data)
		case <-c.closed:
			return
		}
	}
}
