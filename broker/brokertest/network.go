package brokertest

// A cut here is silent, as a real one is: connections stay open, and requests
// and replies wait at the cut. When it ends they go on, even those whose sender
// has long given up. A node keeps its session with the cluster all along.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// aClient stands for any sender that is not a node.
const aClient int32 = -1

// sender returns the node that a client id belongs to, or aClient.
func sender(clientID string) int32 {
	if number, ok := strings.CutPrefix(clientID, "ottla-replica-"); ok {
		if node, err := strconv.ParseInt(number, 10, 32); err == nil {
			return int32(node)
		}
	}
	return aClient
}

// obstacle holds up the traffic of some connections.
type obstacle struct {
	*Fault
	affects func(from, to int32) bool // The first argument is who opened the connection.
	delay   time.Duration             // Each reply waits this long. At 0, everything waits until the fault ends.
}

// CutLink silences the network between two nodes, in both directions. Both stay
// in the cluster and serve clients, but neither can copy from the other.
func (c *Cluster) CutLink(a, b int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("CutLink(%d, %d)", a, b), 0, func(f *Fault) (func(), error) {
		if a == b {
			return nil, errors.New("it takes two different nodes")
		}
		return c.obstruct(&obstacle{Fault: f, affects: func(from, to int32) bool { return from == a && to == b || from == b && to == a }}, a, b)
	})
}

// CutClients silences the network between a node and every client. The node goes
// on leading, so its clients time out. To have others take over, use Isolate.
func (c *Cluster) CutClients(node int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("CutClients(%d)", node), 0, func(f *Fault) (func(), error) {
		return c.obstruct(&obstacle{Fault: f, affects: func(from, to int32) bool { return from == aClient && to == node }}, node)
	})
}

// HoldFollower keeps a node from copying from any leader. Writes with acks=all
// wait for it, until it leaves the in-sync replicas after replica.lag.time.max.ms.
func (c *Cluster) HoldFollower(node int32) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("HoldFollower(%d)", node), 0, func(f *Fault) (func(), error) {
		return c.obstruct(&obstacle{Fault: f, affects: func(from, _ int32) bool { return from == node }}, node)
	})
}

// Delay holds up each reply of a node, to clients and to other nodes.
func (c *Cluster) Delay(node int32, delay time.Duration) *Fault {
	c.t.Helper()
	return c.newFault(fmt.Sprintf("Delay(%d, %v)", node, delay), 0, func(f *Fault) (func(), error) {
		if delay <= 0 {
			return nil, errors.New("the delay must be above zero")
		}
		return c.obstruct(&obstacle{Fault: f, delay: delay, affects: func(_, to int32) bool { return to == node }}, node)
	})
}

func (c *Cluster) obstruct(added *obstacle, named ...int32) (remove func(), err error) {
	if err := c.checkNodes(named...); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.obstacles = append(slices.Clone(c.obstacles), added)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.obstacles = slices.DeleteFunc(slices.Clone(c.obstacles), func(o *obstacle) bool { return o == added })
	}, nil
}

// cross takes a request or a reply past each obstacle in its way, those too that appear while it waits.
func (c *Cluster) cross(ctx context.Context, node int32, clientID string, reply bool) {
	from := sender(clientID)
	var passed []*obstacle
	for clientID != ownClientID && ctx.Err() == nil {
		c.mu.Lock()
		obstacles := c.obstacles
		c.mu.Unlock()
		next := slices.IndexFunc(obstacles, func(o *obstacle) bool {
			return o.affects(from, node) && (reply || o.delay == 0) && !slices.Contains(passed, o)
		})
		if next < 0 {
			return
		}
		obstacles[next].hold(ctx)
		passed = append(passed, obstacles[next])
	}
}

func (o *obstacle) hold(ctx context.Context) {
	o.hit()
	var over <-chan time.Time
	if o.delay > 0 {
		over = time.After(o.delay)
	}
	select {
	case <-over:
	case <-o.ended:
	case <-ctx.Done():
	}
}
