package group

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

// coordinator remembers which node coordinates a group.
type coordinator struct {
	client *core.Client
	group  string
	node   atomic.Pointer[metadata.Node]
}

func (c *coordinator) find(ctx context.Context) (metadata.Node, error) {
	if node := c.node.Load(); node != nil {
		return *node, nil
	}
	node, err := c.client.FindCoordinator(ctx, c.group)
	if err != nil {
		return node, err
	}
	c.node.Store(&node)
	return node, nil
}

func (c *coordinator) forget() { c.node.Store(nil) }

// link is a connection of the member's own to its coordinator, wherever that is.
type link struct {
	coordinator *coordinator
	clientID    string

	mu     sync.Mutex
	pool   *core.Pool // nil until needed
	closed bool
}

// do makes one attempt at a request that the coordinator may hold for up to wait.
func (l *link) do(ctx context.Context, request kmsg.Request, wait time.Duration) (kmsg.Response, error) {
	node, err := l.coordinator.find(ctx)
	if err != nil {
		return nil, err
	}
	pool := l.open()
	if pool == nil {
		return nil, ottla.ErrClosed
	}
	response, err := pool.Do(ctx, node, request, conn.Options{Wait: wait})
	if err == nil || ctx.Err() != nil {
		return response, err
	}
	l.coordinator.forget()
	if errors.Is(err, ottla.ErrClosed) && l.coordinator.client.Err() == nil {
		return nil, fmt.Errorf("hung up on node %d, which had stopped answering", node.ID)
	}
	return nil, err
}

func (l *link) open() *core.Pool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pool == nil && !l.closed {
		l.pool = l.coordinator.client.NewPool(l.clientID)
	}
	return l.pool
}

// hangUp drops the connection. Requests on it fail, and the next one dials anew.
func (l *link) hangUp() {
	l.mu.Lock()
	pool := l.pool
	l.pool = nil
	l.mu.Unlock()
	if pool != nil {
		pool.Close()
	}
}

func (l *link) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.hangUp()
}
