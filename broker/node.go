package broker

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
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

func (n *node) openLogDirs() (err error) {
	dirs := n.settings.logDirs
	if dirs == nil {
		dirs = []string{filepath.Join(n.host.dataDir, "node-"+strconv.Itoa(n.slot))}
	}
	n.logs, err = logdir.Open(logdir.Options{
		FS: n.disk(), Dirs: dirs, Logger: n.logger,
		CleanerBufferBytes: n.settings.cleanerBufferBytes, ProducerExpiry: n.settings.producerExpiry,
		OnOffline: n.dirFailed,
		Schedule: func(name string, delay time.Duration, task func()) {
			n.scheduler.Once(name, delay, func(context.Context) { task() })
		},
	})
	if err != nil {
		return err
	}
	n.suspect = n.logs.NeedsRecovery()
	n.onStop(func() error {
		// A clean close would hide from the next start what the ISRs have yet to learn.
		if n.suspect || errors.Is(context.Cause(n.ctx), errCrashed) {
			return n.logs.Abandon()
		}
		return n.logs.Close()
	})
	return nil
}

// settleIdentity makes the settings, the log directories and the store agree on both ids.
func (n *node) settleIdentity() error {
	if n.host.zookeeper != nil {
		return n.settleZooKeeperIdentity()
	}
	known, err := controller.ReadIdentity(n.ctx, n.session, n.slot)
	if err != nil {
		return err
	}
	dirsCluster, dirsNode := n.logs.Identity()
	settled := controller.Identity{ClusterID: cmp.Or(known.ClusterID, dirsCluster, n.settings.clusterID, logdir.NewID()), NodeID: controller.NoNode}
	if wanted := n.settings.clusterID; wanted != "" && wanted != settled.ClusterID {
		return fmt.Errorf("the cluster id is %q in the settings but %q in the stored data; correct cluster.id or use another data directory", wanted, settled.ClusterID)
	}
	var source string
	for _, claim := range []struct {
		source string
		id     int32
	}{{"the settings", n.settings.nodeID}, {"meta.properties", dirsNode}, {"the cluster store in " + n.host.dataDir, known.NodeID}} {
		if settled.NodeID == controller.NoNode {
			settled.NodeID, source = claim.id, claim.source
		} else if claim.id != controller.NoNode && claim.id != settled.NodeID {
			return fmt.Errorf("the broker id is %d in %s but %d in %s; correct node.id or use another data directory",
				settled.NodeID, source, claim.id, claim.source)
		}
	}
	if settled.NodeID == controller.NoNode {
		settled.NodeID = int32(n.slot)
	}
	if err := n.logs.SetIdentity(settled.ClusterID, settled.NodeID); err != nil {
		return err
	}
	n.id, n.clusterID = settled.NodeID, settled.ClusterID
	n.logger = n.logger.With("node", n.id)
	return controller.SaveIdentity(n.ctx, n.session, n.slot, known, settled)
}

func (n *node) loadLogs(progress loadProgress) error {
	n.startReplication()
	recovering, message := n.logs.NeedsRecovery(), "loading logs"
	if recovering {
		message = "recovering logs"
		n.logger.Warn("the last stop was not clean; checking the ends of the logs")
	}
	progress(recovering, 0, 0)
	var mu sync.Mutex
	reported := time.Now()
	err := n.logs.Load(n.ctx, func(p logdir.Progress) {
		mu.Lock()
		defer mu.Unlock()
		progress(recovering, p.Done, p.Total)
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			n.logger.Info(message, "done", p.Done, "partitions", p.Total)
		}
	})
	// A clean stop vouches for nothing on a disk that has lost records since.
	n.suspect = n.suspect || slices.ContainsFunc(n.logs.Partitions(), func(p logdir.Partition) bool { return p.Log != nil && p.Log.CutShort() })
	return err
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
