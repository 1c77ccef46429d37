package membership

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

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
	pool        *core.Pool
}

// do makes one attempt at a request that the coordinator may hold for up to wait.
func (l link) do(ctx context.Context, request kmsg.Request, wait time.Duration) (kmsg.Response, error) {
	node, err := l.coordinator.find(ctx)
	if err != nil {
		return nil, err
	}
	response, err := l.pool.Do(ctx, node, request, conn.Options{Wait: wait})
	if err != nil && ctx.Err() == nil {
		l.coordinator.forget()
	}
	return response, err
}

// doWithin is do for a request that must not wait out the request timeout: a
// coordinator that has gone silent is given up while there is still time to find
// its successor.
func (l link) doWithin(ctx context.Context, request kmsg.Request, patience time.Duration) (kmsg.Response, error) {
	impatient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := l.do(impatient, request, 0)
	if err == nil || impatient.Err() == nil || ctx.Err() != nil {
		return response, err
	}
	if node := l.coordinator.node.Swap(nil); node != nil {
		l.pool.Drop(node.ID)
	}
	return nil, fmt.Errorf("gave up after %v: %w", patience, err)
}
