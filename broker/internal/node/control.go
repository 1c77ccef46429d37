package node

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/metadata"
)

// This file ends and starts single nodes, for the broker's users and for tests.
// Such calls must overlap neither each other nor the host's Stop.

// Status describes a node. It has the fields of broker.Node.
type Status struct {
	ID      int32
	Addr    string
	Running bool
	Ready   bool
}

// Nodes describes the node of each slot.
func (h *Host) Nodes() []Status {
	var all []Status
	for _, n := range h.started() {
		all = append(all, Status{ID: n.NodeID, Addr: n.addr, Running: n.ctx.Err() == nil, Ready: n.member.Joined()})
	}
	return all
}

// StopNode hands a node's leaderships over and stops it, unless it is the last one that runs.
func (h *Host) StopNode(id int32) error {
	n, err := h.nodeByID(id)
	if err != nil {
		return err
	}
	if running := h.running(); len(running) == 1 && running[0] == n {
		return errors.New("it is the last one that runs; start another first")
	}
	h.stopGracefully(n)
	return nil
}

// StartNode starts a stopped node again.
func (h *Host) StartNode(id int32) error {
	n, err := h.nodeByID(id)
	if err != nil {
		return err
	}
	defer h.settle() // Partitions that waited for this node get their leader.
	return h.restart(n)
}

func (h *Host) nodeByID(id int32) (*node, error) {
	for _, n := range h.started() {
		if n.NodeID == id {
			return n, nil
		}
	}
	return nil, errors.New("this process has no such node")
}

func (h *Host) stopGracefully(n *node) {
	n.member.handOver()
	h.end(n, errStopped)
}

func (h *Host) end(n *node, cause error) {
	n.halt(cause)
	<-n.ended
	h.settle()
}

func (h *Host) restart(n *node) error {
	if n.ctx.Err() == nil {
		return nil
	}
	<-n.ended
	return h.startNodes([]int{n.slot}, func(bool, int, int) {})
}

// settle returns once the controller has dealt with the nodes that are away, and every live node knows.
func (h *Host) settle() {
	for _, n := range h.joined() {
		_ = n.reconciler.actAsController(n.member.latest.Load(), nil) // Its own loop reports a failure, and tries again.
	}
	h.refreshAll()
}

// testControl implements seam.Nodes.
type testControl struct{ host *Host }

func (c testControl) node(slot int) *node { return c.host.started()[slot] }

func (c testControl) StopNode(slot int)        { c.host.stopGracefully(c.node(slot)) }
func (c testControl) StartNode(slot int) error { return c.host.restart(c.node(slot)) }
func (c testControl) Running(slot int) bool    { return c.node(slot).ctx.Err() == nil }
func (c testControl) Settle()                  { c.host.settle() }

func (c testControl) CrashNodes(slots ...int) {
	c.host.crashing.Lock()
	for _, slot := range slots {
		c.node(slot).halt(errCrashed)
	}
	c.host.crashing.Unlock()
	for _, slot := range slots {
		c.host.end(c.node(slot), errCrashed)
	}
}

func (c testControl) Partition(topic string, index int32) (metadata.Partition, bool) {
	c.host.refreshAll()
	for _, n := range c.host.joined() {
		if t := n.view.Topic(topic); t != nil && index >= 0 && int(index) < len(t.Partitions) {
			p := t.Partitions[index]
			return metadata.Partition{
				TopicPartition: metadata.TopicPartition{Topic: topic, Partition: index}, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
				Replicas: slices.Clone(p.Replicas), InSync: slices.Clone(p.ISR), Offline: n.partitions.OfflineReplicas(t, index),
			}, true
		}
	}
	return metadata.Partition{}, false
}

func (c testControl) Controller() int32 {
	c.host.refreshAll()
	if joined := c.host.joined(); len(joined) > 0 {
		return joined[0].view.Controller()
	}
	return controller.NoNode
}

func (c testControl) Ask(ctx context.Context, slot int, req kmsg.Request) kmsg.Response {
	return c.node(slot).server.Ask(ctx, req)
}

func (c testControl) MoveLeader(ctx context.Context, partition metadata.TopicPartition) (int32, error) {
	joined := c.host.joined()
	if len(joined) == 0 {
		return controller.NoNode, errors.New("no node is live")
	}
	defer c.host.refreshAll()
	return joined[0].member.Editor().RotateLeader(ctx, partition)
}
