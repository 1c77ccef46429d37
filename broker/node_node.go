package broker

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/scheduler"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/backoff"
)

// progressInterval is how often a long start reports on itself.
const progressInterval = time.Second

// node is one member of the cluster, for one life. The steps of its start set
// its fields in the order below, and nothing replaces them afterwards.
type node struct {
	host     *host
	slot     int
	ctx      context.Context // ends when the node begins to stop
	halt     context.CancelCauseFunc
	ended    chan struct{}
	logger   *slog.Logger
	settings *settings
	seams    seam.Seams
	undo     []func() error // what stop does, last first

	scheduler *scheduler.Scheduler
	view      *controller.View
	logs      *logdir.Manager
	listeners []*listener
	key       ed25519.PrivateKey // for logging in to other nodes
	id        int32
	clusterID string
	replicas  *replica.Manager
	addr      string
	metrics   nodeMetrics
	groups    groups

	transactions transactions
	server       *server

	// Owned by whoever joins the cluster: the start, and then stayJoined.
	session store.Session
	self    controller.Broker
	suspect bool // its logs may have lost their ends, and the ISRs do not show it yet

	membership      atomic.Pointer[membership] // the latest session in which it took its roles
	brokerEpoch     atomic.Int64
	duties          duties
	reportedOffline bool                     // the store may list some of its replicas as offline; owned by attendAlways
	rolesTaken      chan struct{}            // closed once the replicas are set up
	refreshing      turn                     // held while a change to the view is applied
	viewChanged     broadcast                // fires after that
	configuring     turn                     // held from the check of a setting against the others until it is applied
	current         atomic.Pointer[settings] // settings, under the dynamic ones
	producerIDs     producerIDs
	sessionRoom     sessionRoom
	storageErrors   backoff.Throttle
	denials         backoff.Throttle
	missingTopics   backoff.Throttle
	connections     atomic.Int64
	filesLeft       atomic.Bool // a deletion failed, and waits for the next start
}

func newNode(h *host, slot int, settings *settings) *node {
	n := &node{
		host: h, slot: slot, ended: make(chan struct{}), logger: h.logger, settings: settings, seams: h.seams,
		scheduler: scheduler.New(settings.backgroundThreads, h.logger), view: controller.NewView(),
		duties: duties{ready: make(chan struct{}, 1)}, rolesTaken: make(chan struct{}),
		refreshing: newTurn(), configuring: newTurn(), producerIDs: producerIDs{turn: newTurn()},
	}
	n.ctx, n.halt = context.WithCancelCause(h.ctx)
	return n
}

// stop must be called after n.ctx has ended.
func (n *node) stop() (err error) {
	// The others should take over now, not after the logs have been flushed.
	if m := n.membership.Load(); m != nil {
		n.host.crashing.RLock()
		m.session.Close()
		n.host.crashing.RUnlock()
	}
	n.scheduler.Close()
	for _, undo := range slices.Backward(n.undo) {
		err = errors.Join(err, undo())
	}
	if n.session != nil {
		n.session.Close()
	}
	if n.clusterID != "" {
		n.logger.Info("broker stopped")
	}
	return err
}

func (n *node) onStop(undo func() error) { n.undo = append(n.undo, undo) }

// background runs a loop that ends with n.ctx.
func (n *node) background(loop func()) {
	var running sync.WaitGroup
	running.Go(loop)
	n.onStop(func() error { running.Wait(); return nil })
}

// fail stops a node that cannot go on. Wait returns the cause.
func (n *node) fail(cause error) {
	if n.ctx.Err() == nil {
		n.logger.Error("the node cannot go on, and stops", "error", cause)
		n.halt(cause)
	}
}

// dial connects to another node.
func (n *node) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if n.seams.Dial != nil {
		return n.seams.Dial(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (n *node) takeRoles() error {
	n.startGroups()
	n.startTransactions()
	if err := n.follow(); err != nil {
		return err
	}
	close(n.rolesTaken)
	return nil
}

func (n *node) scheduleUpkeep() error {
	s := n.settings
	n.scheduler.Every("retention", s.firstTaskDelay, s.retentionInterval, func(context.Context) { n.replicas.EnforceRetention() })
	n.scheduler.Every("checkpoint", s.firstTaskDelay, s.checkpointInterval, func(context.Context) { n.logs.Checkpoint() })
	if s.cleanerEnabled {
		n.scheduler.Every("compaction", s.firstTaskDelay, s.cleanerInterval, func(ctx context.Context) { n.logs.Compact(ctx) })
	}
	return nil
}

func (n *node) serve() error {
	n.server = newServer(n)
	n.background(n.server.run)
	return nil
}

func (n *node) startReplication() {
	cluster := replica.Cluster{Dial: n.dial, Secure: n.secured, BrokerEpoch: n.brokerEpoch.Load, AlterISR: n.alterISR}
	n.replicas = replica.NewManager(n.ctx, n.id, n.logs, cluster, n.settings.replication, n.logger)
	n.onStop(func() error { n.replicas.Close(); return nil })
}
