// Package cluster is the work that a node does for its cluster and that several APIs share: finding
// partitions, creating topics, giving out producer ids, and tying the coordinators to their topics.
//
// Package node builds one of each type here, and package api hands them to the handlers that need them.
package cluster

import (
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

// ErrNotJoined is for requests that need the store while the node has no session with it.
var ErrNotJoined = fmt.Errorf("this node is out of touch with its cluster: %w", protocol.ErrNotController)

// Membership is a node's tie to the cluster store. It is safe for concurrent use.
type Membership interface {
	// Joined reports whether the node runs and has a session, without which its view may be stale.
	Joined() bool
	// Editor returns the editor of the latest session. It fails with store.ErrExpired once that has ended.
	Editor() *controller.Editor
	// Applied takes the result of an edit, and returns it as clients are to get it once every live node of the process serves it.
	Applied(error) error
	// Refresh returns once the node's replicas and its view reflect every write to the store.
	Refresh() error
	// AwaitView reports whether a condition on the view came to hold in time.
	AwaitView(limit time.Duration, holds func() bool) bool
}
