package brokertest

import (
	"context"
	"strconv"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/metadata"
)

// link is a node's reach to the rest of the world. Cluster.mu guards it.
type link struct {
	session store.Session
	healed  chan struct{} // nil unless the node is isolated
}

// StopNode stops a node cleanly, after its leaderships have moved to others.
// Nodes are numbered from 0. A hook must not call it.
func (c *Cluster) StopNode(node int32) {
	c.t.Helper()
	c.control(func(nodes seam.Nodes) { nodes.StopNode(int(node)) }, node)
}

// CrashNode ends nodes at one moment, as a kill would, and returns once the
// rest have elected new leaders. A hook must not call it.
func (c *Cluster) CrashNode(node int32, more ...int32) {
	c.t.Helper()
	all := append([]int32{node}, more...)
	slots := make([]int, len(all))
	for i, id := range all {
		slots[i] = int(id)
	}
	c.control(func(nodes seam.Nodes) { nodes.CrashNodes(slots...) }, all...)
}

// StartNode starts a node that was stopped or crashed, on the same address and
// data, and gives it up to two seconds to get back in sync. It ends any
// isolation of the node. A hook must not call it.
func (c *Cluster) StartNode(node int32) {
	c.t.Helper()
	c.Heal(node)
	c.control(func(nodes seam.Nodes) {
		if err := nodes.StartNode(int(node)); err != nil {
			c.t.Errorf("brokertest: start node %d: %v", node, err)
		}
	}, node)
}

// Isolate cuts a running node off until Heal: its session with the cluster ends,
// and any connection to or from it closes at its next request. It returns once
// the rest have elected new leaders. A hook must not call it.
func (c *Cluster) Isolate(node int32) {
	c.t.Helper()
	c.control(func(nodes seam.Nodes) {
		c.mu.Lock()
		l := &c.links[node]
		if l.healed == nil {
			l.healed = make(chan struct{})
		}
		session := l.session
		c.mu.Unlock()
		session.Close()
		nodes.Settle()
	}, node)
}

// Heal undoes Isolate. The node then rejoins the cluster by itself.
func (c *Cluster) Heal(node int32) {
	c.t.Helper()
	if !c.exist(node) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := &c.links[node]; l.healed != nil {
		close(l.healed)
		l.healed = nil
	}
}

// Partition returns a partition's leader and replicas, as every live node knows them now.
func (c *Cluster) Partition(topic string, index int32) metadata.Partition {
	c.t.Helper()
	p, ok := c.running().Partition(topic, index)
	if !ok {
		c.t.Errorf("brokertest: no live node knows of partition %d of %q", index, topic)
		p.Leader = -1
	}
	return p
}

// Controller returns the node that is the controller, or -1 if none is live.
func (c *Cluster) Controller() int32 { return c.running().Controller() }

func (c *Cluster) running() seam.Nodes {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes
}

func (c *Cluster) exist(nodes ...int32) bool {
	c.t.Helper()
	for _, node := range nodes {
		if node < 0 || int(node) >= len(c.ports) {
			c.t.Errorf("brokertest: there is no node %d; the nodes are 0 to %d", node, len(c.ports)-1)
			return false
		}
	}
	return true
}

// control runs one change to the nodes at a time.
func (c *Cluster) control(change func(seam.Nodes), named ...int32) {
	c.t.Helper()
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	if c.broker.Addrs() == nil {
		c.t.Errorf("brokertest: the cluster is stopped; call Restart first")
	} else if c.exist(named...) {
		change(c.running())
	}
}

// connect holds an isolated node back until it is healed.
func (c *Cluster) connect(ctx context.Context, slot int, to store.Store) (store.Session, error) {
	for {
		c.mu.Lock()
		l := &c.links[slot]
		healed := l.healed
		if healed == nil {
			session, err := to.Connect(ctx)
			if err == nil {
				l.session = session
			}
			c.mu.Unlock()
			return session, err
		}
		c.mu.Unlock()
		select {
		case <-healed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// isCut reports whether a request is to or from an isolated node.
func (c *Cluster) isCut(exchange seam.Exchange) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, l := range c.links {
		if l.healed != nil && (exchange.Node == int32(node) || exchange.ClientID == "ottla-replica-"+strconv.Itoa(node)) {
			return true
		}
	}
	return false
}
