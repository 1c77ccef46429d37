package brokertest

// The faults here work on bytes and not on requests, so they need the network that is in memory.

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/ottla/ottla/internal/memnet"
)

// SlowClients lets only so many bytes a second pass each way between a node and
// its clients, whose connections share that rate. It needs Config.InMemory.
func (c *Cluster) SlowClients(node int32, bytesPerSecond int) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("SlowClients(%d, %d)", node, bytesPerSecond), 0, func(f *Fault) (func(), error) {
		if bytesPerSecond <= 0 {
			return nil, errors.New("the rate must be above zero; to let nothing pass, use CutClients")
		}
		return c.narrow(&narrowing{node: node, replies: f.bottleneck(bytesPerSecond), requests: f.bottleneck(bytesPerSecond), takesNew: true})
	})
}

// SilenceConnections lets nothing more pass on the connections that clients have
// to a node now, not even a close. New connections work. A firewall that has
// forgotten its connections does this. It needs Config.InMemory.
func (c *Cluster) SilenceConnections(node int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("SilenceConnections(%d)", node), 0, func(f *Fault) (func(), error) {
		return c.narrow(&narrowing{node: node, replies: f.bottleneck(0), requests: f.bottleneck(0)})
	})
}

// HalfCloseConnections is SilenceConnections in one direction: the node goes on
// serving requests, and their replies do not arrive. It needs Config.InMemory.
func (c *Cluster) HalfCloseConnections(node int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("HalfCloseConnections(%d)", node), 0, func(f *Fault) (func(), error) {
		return c.narrow(&narrowing{node: node, replies: f.bottleneck(0)})
	})
}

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

func (c *Cluster) narrow(n *narrowing) (remove func(), err error) {
	if c.network == nil {
		return nil, errors.New("it needs Config.InMemory")
	}
	if err := c.checkNodes(n.node); err != nil {
		return nil, err
	}
	all := &c.clients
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
	}, nil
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
