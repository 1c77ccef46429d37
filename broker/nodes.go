package broker

import (
	"context"
	"errors"
	"fmt"
)

var errNotRunning = errors.New("the broker is not running")

// Node describes one of the nodes that a Broker runs.
type Node struct {
	ID   int32
	Addr string
	// Running is false after StopNode, and after a failure has ended the node.
	Running bool
	// Ready says that it runs and is a member of its cluster. A node that has lost ZooKeeper is not.
	Ready bool
}

// Nodes returns the nodes of this process, or nil unless the broker is Running.
func (b *Broker) Nodes() []Node {
	state, r := b.snapshot()
	if state != Running {
		return nil
	}
	var nodes []Node
	for _, status := range r.host.Nodes() {
		nodes = append(nodes, Node(status))
	}
	return nodes
}

// StopNode hands a node's leaderships to the others and stops it. It refuses
// to stop the last one that runs: that is for Shutdown. If ctx ends first, the
// stop may go on without the caller.
func (b *Broker) StopNode(ctx context.Context, id int32) error {
	return b.changeNode(ctx, "stop", id, host.StopNode)
}

// StartNode starts a stopped node again, on the address that it had. If ctx
// ends first, the start may go on without the caller.
func (b *Broker) StartNode(ctx context.Context, id int32) error {
	return b.changeNode(ctx, "start", id, host.StartNode)
}

// changeNode has the broker's own goroutine change a node, so that changes overlap neither each other nor the shutdown.
func (b *Broker) changeNode(ctx context.Context, verb string, id int32, change func(host, int32) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s node %d: %w", verb, id, err)
		}
	}()
	state, r := b.snapshot()
	if state != Running {
		return errNotRunning
	}
	done := make(chan error, 1)
	command := func() { done <- change(r.host, id) }
	for commands := r.commands; ; commands = nil {
		select {
		case commands <- command:
		case err := <-done:
			return err
		case <-r.ended:
			return errNotRunning
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serveCommands runs each command that arrives until ctx ends.
func (r *run) serveCommands(ctx context.Context) {
	for {
		select {
		case command := <-r.commands:
			command()
		case <-ctx.Done():
			return
		}
	}
}
