package broker

// The host's side of seam.Nodes, through which tests end and start single nodes.

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/metadata"
)

// errCrashed ends a node as a kill would: with no hand-over, and no word on its disk.
var errCrashed = errors.New("the node was crashed")

func (h *host) StopNode(slot int) {
	n := h.started()[slot]
	n.drain()
	h.end(n, ErrShutdown)
}

func (h *host) CrashNodes(slots ...int) {
	nodes := h.started()
	h.crashing.Lock()
	for _, slot := range slots {
		nodes[slot].halt(errCrashed)
	}
	h.crashing.Unlock()
	for _, slot := range slots {
		h.end(nodes[slot], errCrashed)
	}
}

func (h *host) end(n *node, cause error) {
	n.halt(cause)
	<-n.ended
	h.Settle()
}

func (h *host) StartNode(slot int) error {
	n := h.started()[slot]
	if n.ctx.Err() == nil {
		return nil
	}
	<-n.ended
	return h.startNodes([]int{slot}, func(bool, int, int) {})
}

func (h *host) Settle() {
	for _, n := range h.running() {
		if m := n.membership.Load(); m.live() {
			_ = n.govern(m, nil) // its own loop reports the failure, and tries again
		}
	}
	h.refreshAll()
}

func (h *host) Partition(topic string, index int32) (metadata.Partition, bool) {
	h.refreshAll()
	for _, n := range h.running() {
		if t := n.view.Topic(topic); n.membership.Load().live() && t != nil && index >= 0 && int(index) < len(t.Partitions) {
			p := t.Partitions[index]
			return metadata.Partition{
				TopicPartition: metadata.TopicPartition{Topic: topic, Partition: index}, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
				Replicas: slices.Clone(p.Replicas), InSync: slices.Clone(p.ISR), Offline: n.offlineReplicas(t, index),
			}, true
		}
	}
	return metadata.Partition{}, false
}

func (h *host) Controller() int32 {
	h.refreshAll()
	for _, n := range h.running() {
		if n.membership.Load().live() {
			return n.view.Controller()
		}
	}
	return controller.NoNode
}

func (h *host) Running(slot int) bool { return h.started()[slot].ctx.Err() == nil }

func (h *host) Ask(ctx context.Context, slot int, req kmsg.Request) kmsg.Response {
	return h.started()[slot].server.ask(ctx, req)
}

func (h *host) MoveLeader(ctx context.Context, partition metadata.TopicPartition) (int32, error) {
	for _, n := range h.running() {
		if n.membership.Load().live() {
			to, err := n.editor().RotateLeader(ctx, partition)
			h.refreshAll()
			return to, err
		}
	}
	return controller.NoNode, errors.New("no node is live")
}

func (h *host) describeNodes() []Node {
	var nodes []Node
	for _, n := range h.started() {
		running := n.ctx.Err() == nil
		nodes = append(nodes, Node{ID: n.id, Addr: n.addr, Running: running, Ready: running && n.membership.Load().live()})
	}
	return nodes
}

func (h *host) stopUnlessLast(id int32) error {
	n, err := h.nodeByID(id)
	if err != nil {
		return err
	}
	if running := h.running(); len(running) == 1 && running[0] == n {
		return errors.New("it is the last one that runs; start another first")
	}
	h.StopNode(n.slot)
	return nil
}

func (h *host) startAndSettle(id int32) error {
	n, err := h.nodeByID(id)
	if err != nil {
		return err
	}
	defer h.Settle() // so that partitions which waited for this node have their leader
	return h.StartNode(n.slot)
}

func (h *host) nodeByID(id int32) (*node, error) {
	for _, n := range h.started() {
		if n.id == id {
			return n, nil
		}
	}
	return nil, errors.New("this process has no such node")
}
