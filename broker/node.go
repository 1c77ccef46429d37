package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/scheduler"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/vfs"
)

// slot is the node's place in the data directory, as in DIR/node-0.
const slot = 0

// progressInterval is how often a long start reports on itself.
const progressInterval = time.Second

// node is one member of the cluster, for one life. start sets its fields in
// the order below, and nothing replaces them afterwards.
type node struct {
	ctx      context.Context // ends when the node begins to stop
	halt     context.CancelCauseFunc
	logger   *slog.Logger
	settings *settings
	meters   *sdkmetric.MeterProvider
	seams    seam.Seams
	undo     []func() error // what stop does, last first

	scheduler  *scheduler.Scheduler
	disk       vfs.FS
	dataDir    string
	session    store.Session
	logs       *logdir.Manager
	id         int32
	clusterID  string
	listener   net.Listener
	addr       string
	controller *controller.Controller
	replicas   *replica.Manager
	view       *controller.View
	metrics    nodeMetrics
	groups     groups

	rolesTaken    chan struct{}            // closed once the replicas are set up
	refreshing    turn                     // held while a change to the view is applied
	configuring   turn                     // held from the check of a setting against the others until it is applied
	current       atomic.Pointer[settings] // settings, under the dynamic ones
	producerIDs   producerIDs
	storageErrors throttle
	connections   atomic.Int64
	filesLeft     atomic.Bool // a deletion failed, and waits for the next start
}

func newNode(ctx context.Context, b *Broker, halt context.CancelCauseFunc) *node {
	return &node{
		ctx: ctx, halt: halt, logger: b.logger, settings: b.settings, meters: b.meters, seams: seam.From(ctx),
		dataDir: b.dataDir, rolesTaken: make(chan struct{}),
		refreshing: newTurn(), configuring: newTurn(), producerIDs: producerIDs{turn: newTurn()},
	}
}

// start leaves it to stop to undo its work, also when it fails.
func (n *node) start(progress func(recovering bool, loaded, found int)) error {
	began := time.Now()
	n.scheduler = scheduler.New(n.settings.backgroundThreads, n.logger)
	for _, step := range []func() error{
		n.openDisk, n.openStore, n.openLogDirs, n.listen, n.settleIdentity,
		func() error { return n.loadLogs(progress) },
		n.join, n.startMetrics, n.takeRoles, n.scheduleUpkeep, n.serve,
	} {
		if err := cmp.Or(step(), n.ctx.Err()); err != nil {
			return err
		}
	}
	n.logger.Info("broker started", "address", n.addr, "node", n.id, "cluster", n.clusterID, "took", time.Since(began))
	return nil
}

// stop must be called after n.ctx has ended.
func (n *node) stop() (err error) {
	n.scheduler.Close()
	for _, undo := range slices.Backward(n.undo) {
		err = errors.Join(err, undo())
	}
	if n.clusterID != "" {
		n.logger.Info("broker stopped", "node", n.id)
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
		n.logger.Error("the broker cannot go on, and stops", "error", cause)
		n.halt(cause)
	}
}

func (n *node) openDisk() error {
	n.disk = cmp.Or(n.seams.Disk, vfs.OS())
	if n.dataDir != "" {
		return nil
	}
	dir, err := os.MkdirTemp("", "ottla-")
	if err != nil {
		return fmt.Errorf("make a temporary data directory: %w", err)
	}
	n.onStop(func() error { return os.RemoveAll(dir) })
	n.dataDir, n.disk = dir, vfs.NoSync(n.disk)
	return nil
}

func (n *node) openStore() error {
	embedded, err := store.OpenEmbedded(n.disk, filepath.Join(n.dataDir, "store"), n.logger)
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("another broker is using the data directory %s; stop it or choose another: %w", n.dataDir, err)
	} else if err != nil {
		return err
	}
	n.onStop(embedded.Close)
	n.session, err = embedded.Connect(n.ctx)
	return err
}

func (n *node) openLogDirs() (err error) {
	dirs := n.settings.logDirs
	if dirs == nil {
		dirs = []string{filepath.Join(n.dataDir, "node-"+strconv.Itoa(slot))}
	}
	n.logs, err = logdir.Open(logdir.Options{
		FS: n.disk, Dirs: dirs, Logger: n.logger,
		CleanerBufferBytes: n.settings.cleanerBufferBytes, ProducerExpiry: n.settings.producerExpiry,
		OnOffline: n.dirFailed,
		Schedule: func(name string, delay time.Duration, task func()) {
			n.scheduler.Once(name, delay, func(context.Context) { task() })
		},
	})
	if err == nil {
		n.onStop(n.logs.Close)
	}
	return err
}

// listen comes before the logs load, so that a busy port is not found out after a long recovery.
func (n *node) listen() (err error) {
	if n.seams.Listen != nil {
		n.listener, err = n.seams.Listen(n.settings.listen)
	} else {
		n.listener, err = new(net.ListenConfig).Listen(n.ctx, "tcp", n.settings.listen)
	}
	if err != nil {
		return fmt.Errorf("cannot serve on %s; free the port or choose another address: %w", n.settings.listen, err)
	}
	n.onStop(func() error {
		_ = n.listener.Close() // the server has closed it, if it got to run
		return nil
	})
	return nil
}

// settleIdentity makes the settings, the log directories and the store agree on both ids.
func (n *node) settleIdentity() error {
	known, err := controller.ReadIdentity(n.ctx, n.session, slot)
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
	}{{"the settings", n.settings.nodeID}, {"meta.properties", dirsNode}, {"the cluster store in " + n.dataDir, known.NodeID}} {
		if settled.NodeID == controller.NoNode {
			settled.NodeID, source = claim.id, claim.source
		} else if claim.id != controller.NoNode && claim.id != settled.NodeID {
			return fmt.Errorf("the broker id is %d in %s but %d in %s; correct node.id or use another data directory",
				settled.NodeID, source, claim.id, claim.source)
		}
	}
	if settled.NodeID == controller.NoNode {
		settled.NodeID = slot
	}
	if err := n.logs.SetIdentity(settled.ClusterID, settled.NodeID); err != nil {
		return err
	}
	n.id, n.clusterID = settled.NodeID, settled.ClusterID
	return controller.SaveIdentity(n.ctx, n.session, slot, known, settled)
}

func (n *node) loadLogs(progress func(recovering bool, loaded, found int)) error {
	n.replicas = replica.NewManager(n.id, n.logs, n.logger)
	recovering, message := n.logs.NeedsRecovery(), "loading logs"
	if recovering {
		message = "recovering logs"
		n.logger.Warn("the last stop was not clean; checking the ends of the logs")
	}
	progress(recovering, 0, 0)
	var mu sync.Mutex
	reported := time.Now()
	return n.logs.Load(n.ctx, func(p logdir.Progress) {
		mu.Lock()
		defer mu.Unlock()
		progress(recovering, p.Done, p.Total)
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			n.logger.Info(message, "done", p.Done, "partitions", p.Total)
		}
	})
}

func (n *node) join() error {
	self, err := n.advertised()
	if err != nil {
		return err
	}
	n.addr = net.JoinHostPort(self.Host, strconv.Itoa(int(self.Port)))
	if err := controller.Register(n.ctx, n.session, self); err != nil {
		return err
	}
	if n.controller, err = controller.Elect(n.ctx, n.session, n.id); err != nil {
		return err
	}
	n.view, err = controller.Follow(n.ctx, n.session)
	return err
}

// advertised returns the node as clients are told of it.
func (n *node) advertised() (controller.Broker, error) {
	host, port, err := net.SplitHostPort(cmp.Or(n.settings.advertise, n.settings.listen))
	if err == nil && port == "0" {
		_, port, err = net.SplitHostPort(n.listener.Addr().String())
	}
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		host, err = os.Hostname()
	}
	if err != nil {
		return controller.Broker{}, fmt.Errorf("find the address to give to clients; set advertised.listeners: %w", err)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return controller.Broker{ID: n.id, Host: host, Port: int32(number), Rack: n.settings.rack}, err
}

func (n *node) takeRoles() error {
	if err := n.reconcileDisk(); err != nil {
		return err
	}
	if err := n.startGroups(); err != nil {
		return err
	}
	n.onStop(func() error { n.stopGroups(); return nil })
	if err := n.refresh(); err != nil {
		return err
	}
	n.finishDeletions()
	close(n.rolesTaken)
	n.background(n.followStore)
	return nil
}

func (n *node) scheduleUpkeep() error {
	s := n.settings
	n.scheduler.Every("retention", s.firstTaskDelay, s.retentionInterval, func(context.Context) { n.logs.EnforceRetention() })
	n.scheduler.Every("checkpoint", s.firstTaskDelay, s.checkpointInterval, func(context.Context) { n.logs.Checkpoint() })
	if s.cleanerEnabled {
		n.scheduler.Every("compaction", s.firstTaskDelay, s.cleanerInterval, func(ctx context.Context) { n.logs.Compact(ctx) })
	}
	return nil
}

func (n *node) serve() error {
	n.background(newServer(n).run)
	return nil
}
