package main

import (
	"context"
	"net"
	"sync"
	"time"
)

const distantRoundTrip = 20 * time.Millisecond

// raceDistant writes and reads records of 1 KiB across a round trip. The times
// include connecting, and joining a group.
func raceDistant(partitions int) func(context.Context, *env, *heat) error {
	return func(ctx context.Context, e *env, h *heat) error {
		h.partitions, h.count = partitions, e.size(150_000, 500)
		h.values = [][]byte{letters(1 << 10)}
		h.dial = dialDistant
		h.byRate = true
		return h.repeat(ctx, e, (*heat).stream)
	}
}

// distantConn delivers what is written a whole round trip later. It does not limit the rate.
type distantConn struct {
	net.Conn
	underWay chan packet
	closed   <-chan struct{}
	close    context.CancelFunc
}

type packet struct {
	data *[]byte
	due  time.Time
}

var packetBuffers = sync.Pool{New: func() any { return new([]byte) }}

func dialDistant(ctx context.Context, network, addr string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c := &distantConn{Conn: socket, underWay: make(chan packet, 4096), closed: life.Done(), close: end}
	go c.deliver()
	return c, nil
}

func (c *distantConn) Write(data []byte) (int, error) {
	p := packet{packetBuffers.Get().(*[]byte), time.Now().Add(distantRoundTrip)}
	*p.data = append((*p.data)[:0], data...)
	select {
	case c.underWay <- p:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

// SetWriteDeadline does nothing, since a deadline is meant for Write and not for the later delivery.
func (c *distantConn) SetWriteDeadline(time.Time) error { return nil }

func (c *distantConn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (c *distantConn) Close() error {
	c.close()
	return c.Conn.Close()
}

func (c *distantConn) deliver() {
	defer c.Close()
	for {
		select {
		case p := <-c.underWay:
			time.Sleep(time.Until(p.due))
			if _, err := c.Conn.Write(*p.data); err != nil {
				return
			}
			packetBuffers.Put(p.data)
		case <-c.closed:
			return
		}
	}
}
