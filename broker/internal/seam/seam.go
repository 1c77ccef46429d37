// Package seam lets tests replace a broker's disk and network, and step in
// between a request and its handler. The replacements travel in the context
// given to Start, which keeps them out of the broker's public API.
package seam

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/metadata"
)

// Seams holds the replacements. A nil field leaves the real thing in place.
type Seams struct {
	Disk vfs.FS
	// NodeDisk replaces Disk for the log directories of the node in a slot.
	NodeDisk func(slot int) vfs.FS
	Listen   func(address string) (net.Listener, error)
	// Dial is for connections between nodes.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Connect opens the store session of the node in a slot.
	Connect func(ctx context.Context, slot int, to store.Store) (store.Session, error)
	// Settings gives the node in a slot settings of its own.
	Settings func(slot int) map[string]string
	// Started receives control of the nodes once they serve.
	Started func(Nodes)
	// Interceptor is asked before each request, and returns nil to let it pass.
	Interceptor func(kmsg.Key) Interceptor
	// Cross stands for the network between a node and a client. It is called when
	// a request has been read and before a reply is written, and may block until ctx ends.
	Cross func(ctx context.Context, node int32, clientID string, reply bool)
}

// Nodes ends and starts single nodes of a running broker, by slot. Calls that
// end or start them must overlap neither each other nor the broker's shutdown.
type Nodes interface {
	StopNode(slot int)
	CrashNodes(slots ...int)
	StartNode(slot int) error
	// Settle returns once the controller has dealt with the nodes that are away, and every live node knows.
	Settle()
	Partition(topic string, index int32) (metadata.Partition, bool)
	Controller() int32
	Running(slot int) bool
	// Ask gives a request straight to its handler, as a super user. It returns nil if the node is not running.
	Ask(ctx context.Context, slot int, req kmsg.Request) kmsg.Response
	// MoveLeader hands a partition to the next replica that is in sync.
	MoveLeader(ctx context.Context, partition metadata.TopicPartition) (to int32, err error)
}

// Interceptor returns the response to send, or nil to close the connection.
type Interceptor func(context.Context, Exchange) kmsg.Response

// Exchange is a decoded request that has not been served yet.
type Exchange struct {
	Node     int32
	ClientID string
	Request  kmsg.Request
	// Serve runs the real handler. It returns nil if that would close the connection.
	Serve func(kmsg.Request) kmsg.Response
	// Pass is Serve for a response that goes back unread, and so need not be complete yet.
	Pass func(kmsg.Request) kmsg.Response
}

type contextKey struct{}

// With returns a context that carries seams.
func With(ctx context.Context, seams Seams) context.Context {
	return context.WithValue(ctx, contextKey{}, seams)
}

// From returns the seams that ctx carries, if any.
func From(ctx context.Context) Seams {
	seams, _ := ctx.Value(contextKey{}).(Seams)
	return seams
}
