package cluster

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// maxPeerConnections is how many requests of one kind a node has under way at another.
const maxPeerConnections = 32

// peers sends requests to other nodes. Each request has a connection to itself, as
// a node answers a connection's requests in order and any of them may have to wait.
type peers struct {
	ctx      context.Context
	clientID string
	view     *controller.View
	replicas *replica.Manager

	mu     sync.Mutex
	byID   map[int32]*peer
	closed bool
}

func newPeers(ctx context.Context, env Env) *peers {
	return &peers{ctx: ctx, clientID: fmt.Sprint("ottla-replica-", env.NodeID), view: env.View, replicas: env.Replicas, byID: map[int32]*peer{}}
}

// peer is one registration of another node.
type peer struct {
	broker controller.Broker
	ctx    context.Context // It ends with the registration, as the connections may never fail by themselves.
	end    context.CancelFunc
	slots  chan struct{}
	idle   []*conn.Conn // It is guarded by peers.mu.
}

// do sends a request at the version that it has, and decodes the reply into resp.
func (ps *peers) do(ctx context.Context, id int32, req kmsg.Request, resp kmsg.Response) error {
	p := ps.find(id)
	if p == nil {
		return protocol.ErrBrokerNotAvailable
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c, err := ps.take(ctx, p)
	if err != nil {
		return err
	}
	err = ps.exchange(ctx, c, req, resp)
	if err != nil || !ps.keep(p, c) {
		c.Close()
	}
	return err
}

func (ps *peers) exchange(ctx context.Context, c *conn.Conn, req kmsg.Request, resp kmsg.Response) error {
	frame, err := wire.AppendRequest(make([]byte, 0, 256), req, 0, ps.clientID)
	if err != nil {
		return err
	}
	answered := make(chan error, 1)
	if err := c.Send(ctx, net.Buffers{frame}, resp, func(err error) { answered <- err }); err != nil {
		return err
	}
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// find returns nil for a node that is not live.
func (ps *peers) find(id int32) *peer {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byID[id]; p != nil || ps.closed {
		return p
	}
	broker, live := ps.view.Broker(id)
	if !live {
		return nil
	}
	p := &peer{broker: broker, slots: make(chan struct{}, maxPeerConnections)}
	p.ctx, p.end = context.WithCancel(ps.ctx)
	ps.byID[id] = p
	return p
}

func (ps *peers) take(ctx context.Context, p *peer) (*conn.Conn, error) {
	for {
		ps.mu.Lock()
		n := len(p.idle)
		if n == 0 {
			ps.mu.Unlock()
			return ps.replicas.Connect(ctx, p.broker)
		}
		c := p.idle[n-1]
		p.idle = p.idle[:n-1]
		ps.mu.Unlock()
		if c.Err() == nil {
			return c, nil
		}
		c.Close()
	}
}

func (ps *peers) keep(p *peer, c *conn.Conn) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.idle = append(p.idle, c)
	return true
}

// dropDeparted must follow each change to the live nodes.
func (ps *peers) dropDeparted() {
	var idle []*conn.Conn
	ps.mu.Lock()
	for id, p := range ps.byID {
		if now, live := ps.view.Broker(id); ps.closed || !live || now.Epoch != p.broker.Epoch {
			p.end()
			idle, p.idle = append(idle, p.idle...), nil
			delete(ps.byID, id)
		}
	}
	ps.mu.Unlock()
	for _, c := range idle {
		c.Close()
	}
}

func (ps *peers) close() {
	ps.mu.Lock()
	ps.closed = true
	ps.mu.Unlock()
	ps.dropDeparted()
}
