package brokertest

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// reach is how far a node is in touch with the rest of the world. Cluster.mu guards it.
type reach struct {
	session store.Session
	healed  chan struct{} // nil unless the node is isolated
}

// StopNode stops a node cleanly, after its leaderships have moved to others.
// Nodes are numbered from 0. A hook must not call it.
func (c *Cluster) StopNode(node int32) {
	c.t.Helper()
	c.control(func(nodes seam.Nodes) {
		if c.areRunning("StopNode", node) {
			c.faults.freeDisk(node)
			nodes.StopNode(int(node))
		}
	}, node)
}

// CrashNode ends nodes at one moment, as a kill would, and returns once the
// rest have elected new leaders. Their files keep all that was written: to lose
// some, see CutPower. A hook must not call it.
func (c *Cluster) CrashNode(node int32, more ...int32) {
	c.t.Helper()
	c.crash("CrashNode", append([]int32{node}, more...), func(*vfs.Faulty) error { return nil })
}

// CutPower is CrashNode, after which the nodes lose all that they had not synced
// to disk. By default a broker leaves syncing to the system, so that is most of their records.
func (c *Cluster) CutPower(node int32, more ...int32) {
	c.t.Helper()
	c.crash("CutPower", append([]int32{node}, more...), (*vfs.Faulty).LoseUnsynced)
}

func (c *Cluster) crash(call string, all []int32, damage func(*vfs.Faulty) error) {
	c.t.Helper()
	slots := make([]int, len(all))
	for i, id := range all {
		slots[i] = int(id)
	}
	c.control(func(nodes seam.Nodes) {
		if !c.areRunning(call, all...) {
			return
		}
		nodes.CrashNodes(slots...)
		for _, node := range all {
			if err := damage(c.disks[node]); err != nil {
				c.t.Errorf("brokertest: %s(%d): %v", call, node, err)
			}
		}
	}, all...)
}

// StartNode starts a node that was stopped or crashed, on the same address and
// data, and gives it up to two seconds to get back in sync. It ends any
// isolation of the node. A hook must not call it.
func (c *Cluster) StartNode(node int32) {
	c.t.Helper()
	c.Heal(node)
	c.control(func(nodes seam.Nodes) {
		c.faults.freeDisk(node)
		if err := nodes.StartNode(int(node)); err != nil {
			c.t.Errorf("brokertest: start node %d: %v", node, err)
		}
	}, node)
}

// Isolate cuts a running node off until Heal: its session with the cluster ends,
// it refuses connections, and those that it has close at their next request. It
// returns once the rest have elected new leaders. A hook must not call it.
func (c *Cluster) Isolate(node int32) {
	c.t.Helper()
	c.control(func(nodes seam.Nodes) {
		if !c.areRunning("Isolate", node) {
			return
		}
		_ = c.ports[node].block(true) // only opening can fail
		c.mu.Lock()
		l := &c.reach[node]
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
	if err := c.ports[node].block(false); err != nil {
		c.t.Errorf("brokertest: Heal(%d): %v", node, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := &c.reach[node]; l.healed != nil {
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

func (c *Cluster) checkNodes(nodes ...int32) error {
	for _, node := range nodes {
		if node < 0 || int(node) >= len(c.ports) {
			return fmt.Errorf("there is no node %d; the nodes are 0 to %d", node, len(c.ports)-1)
		}
	}
	return nil
}

func (c *Cluster) exist(nodes ...int32) bool {
	c.t.Helper()
	err := c.checkNodes(nodes...)
	if err != nil {
		c.t.Errorf("brokertest: %v", err)
	}
	return err == nil
}

// areRunning fails the test for a fault that would hit nothing.
func (c *Cluster) areRunning(call string, nodes ...int32) bool {
	c.t.Helper()
	for _, node := range nodes {
		if !c.running().Running(int(node)) {
			c.t.Errorf("brokertest: %s: node %d is not running; call StartNode first", call, node)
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
		l := &c.reach[slot]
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
	for node, l := range c.reach {
		if l.healed != nil && (exchange.Node == int32(node) || sender(exchange.ClientID) == int32(node)) {
			return true
		}
	}
	return false
}

// MoveLeader hands a partition to its next replica that is in sync, and returns
// that node. It waits for there to be one.
func (c *Cluster) MoveLeader(topic string, partition int32) (to int32) {
	c.t.Helper()
	c.should(fmt.Sprintf("MoveLeader(%q, %d)", topic, partition), func(ctx context.Context) (err error) {
		to, err = c.moveLeader(ctx, metadata.TopicPartition{Topic: topic, Partition: partition})
		return err
	})
	return to
}

// MoveCoordinator hands a group to another node, and returns that.
func (c *Cluster) MoveCoordinator(group string) (to int32) {
	c.t.Helper()
	return c.moveCoordinator(fmt.Sprintf("MoveCoordinator(%q)", group), ofGroup, coordinator.OffsetsTopic, group)
}

// MoveTransactionCoordinator hands a transactional id to another node, and returns that.
func (c *Cluster) MoveTransactionCoordinator(id string) (to int32) {
	c.t.Helper()
	return c.moveCoordinator(fmt.Sprintf("MoveTransactionCoordinator(%q)", id), ofTransaction, "__transaction_state", id)
}

func (c *Cluster) moveCoordinator(call string, kind int8, topic, key string) (to int32) {
	c.t.Helper()
	c.should(call, func(ctx context.Context) (err error) {
		to, err = findCoordinator(ctx, c, kind, key)
		if err != nil { // which creates the topic
			return err
		}
		partitions, err := c.partitions(topic)
		if err == nil {
			to, err = c.moveLeader(ctx, partitions[shard.PartitionFor(key, int32(len(partitions)))].TopicPartition)
		}
		return err
	})
	return to
}

func (c *Cluster) moveLeader(ctx context.Context, tp metadata.TopicPartition) (int32, error) {
	switch p, known := c.running().Partition(tp.Topic, tp.Partition); {
	case !known && c.Controller() >= 0:
		return -1, hopeless{errors.New("there is no such partition")}
	case len(p.Replicas) == 1:
		return p.Leader, hopeless{fmt.Errorf("%v has one replica; start the cluster with Config.Nodes of 2 or more", tp)}
	}
	return c.running().MoveLeader(ctx, tp)
}
