package brokertest

import (
	"net"
	"sync"

	"github.com/ottla/ottla/internal/memnet"
)

// The faults here work on bytes and not on requests, so they need the network that is in memory.

func (f *Fault) bottleneck(rate int) *memnet.Bottleneck {
	return &memnet.Bottleneck{Rate: rate, OnWrite: func() { f.hit() }}
}

// narrowing is a fault on clients' connections to one node. clientConns.mu guards it.
type narrowing struct {
	node              int32
	replies, requests *memnet.Bottleneck
	takesNew          bool // It also applies to connections that are made later.
	undos             []func()
}

func (n *narrowing) apply(to *clientConn) {
	if to.node == n.node {
		n.undos = append(n.undos, memnet.Obstruct(to.Conn, n.replies, n.requests))
	}
}

// clientConns is the open connections of a cluster's clients.
type clientConns struct {
	mu         sync.Mutex
	open       map[*clientConn]struct{}
	narrowings []*narrowing
}

type clientConn struct {
	net.Conn
	node int32
	all  *clientConns
}

func (all *clientConns) add(socket net.Conn, node int32) net.Conn {
	added := &clientConn{socket, node, all}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open == nil {
		all.open = map[*clientConn]struct{}{}
	}
	all.open[added] = struct{}{}
	for _, n := range all.narrowings {
		if n.takesNew {
			n.apply(added)
		}
	}
	return added
}

func (c *clientConn) Close() error {
	c.all.mu.Lock()
	delete(c.all.open, c)
	c.all.mu.Unlock()
	return c.Conn.Close()
}

func (all *clientConns) narrow(n *narrowing) (remove func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for socket := range all.open {
		n.apply(socket)
	}
	if n.takesNew {
		all.narrowings = append(all.narrowings, n)
	}
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		n.takesNew = false
		for _, undo := range n.undos {
			undo()
		}
	}
}
