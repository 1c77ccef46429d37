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

// hostHandle is a *host. Go compiles all the generic code that it can reach from Broker's fields
// again in each package that imports this one, and an interface keeps the nodes out of that reach.
type hostHandle interface {
	describeNodes() []Node
	describeListeners() []Listener
	stopUnlessLast(id int32) error
	startAndSettle(id int32) error
}

// Nodes returns the nodes of this process, or nil unless the broker is Running.
func (b *Broker) Nodes() []Node {
	state, l := b.snapshot()
	if state != Running {
		return nil
	}
	return l.host.describeNodes()
}

// StopNode hands a node's leaderships to the others and stops it. It refuses
// to stop the last one that runs: that is for Shutdown. If ctx ends first, the
// stop may go on without the caller.
func (b *Broker) StopNode(ctx context.Context, id int32) error {
	return b.order(ctx, "stop", id, hostHandle.stopUnlessLast)
}

// StartNode starts a stopped node again, on the address that it had. If ctx
// ends first, the start may go on without the caller.
func (b *Broker) StartNode(ctx context.Context, id int32) error {
	return b.order(ctx, "start", id, hostHandle.startAndSettle)
}

// order has the broker's own goroutine change a node, so that changes overlap neither each other nor the shutdown.
func (b *Broker) order(ctx context.Context, verb string, id int32, change func(hostHandle, int32) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s node %d: %w", verb, id, err)
		}
	}()
	state, l := b.snapshot()
	if state != Running {
		return errNotRunning
	}
	done := make(chan error, 1)
	run := func() { done <- change(l.host, id) }
	for orders := l.orders; ; orders = nil {
		select {
		case orders <- run:
		case err := <-done:
			return err
		case <-l.ended:
			return errNotRunning
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// obey carries out orders until ctx ends.
func (l *life) obey(ctx context.Context) {
	for {
		select {
		case run := <-l.orders:
			run()
		case <-ctx.Done():
			return
		}
	}
}
