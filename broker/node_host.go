package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// catchUpWait bounds how long a start waits for replicas to rejoin their ISRs.
const catchUpWait = 2 * time.Second

// host runs the nodes of one process, for one life of a Broker. Each node has
// a slot, as in DIR/node-0, and can end or start again without the others.
type host struct {
	ctx      context.Context // ends when all nodes are to stop at once
	cancel   context.CancelFunc
	halt     context.CancelCauseFunc // ends the Broker's life
	logger   *slog.Logger
	settings *settings
	meters   metric.MeterProvider
	seams    seam.Seams
	undo     []func() error // what stop does once the nodes have ended, last first

	// crashing is held while nodes that crash together are halted. No session ends
	// meanwhile, or the last of them would have time to drop the others from the ISRs.
	crashing sync.RWMutex

	disk      vfs.FS
	dataDir   string
	store     store.Store
	embedded  *store.Embedded  // nil unless every node of the cluster is in this process
	zookeeper *zookeeper.Store // nil otherwise

	mu       sync.Mutex
	nodes    []*node // the latest in each slot; nil until it has started
	failures error   // of the nodes that have ended
}

// loadProgress is told how many partitions have been loaded, of those found so far.
type loadProgress func(recovering bool, loaded, found int)

func newHost(ctx context.Context, b *Broker, halt context.CancelCauseFunc) *host {
	h := &host{
		halt: halt, logger: b.logger, settings: b.settings, meters: b.meters, seams: seam.From(ctx),
		dataDir: b.dataDir, nodes: make([]*node, b.settings.nodes),
	}
	h.ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return h
}

// start gives up when ctx ends. It leaves it to stop to undo its work, also when it fails.
func (h *host) start(ctx context.Context, progress loadProgress) error {
	defer context.AfterFunc(ctx, h.cancel)()
	for _, warning := range h.settings.warnings {
		h.logger.Warn(warning)
	}
	if err := h.openDisk(); err != nil {
		return err
	}
	if err := h.openStore(); err != nil {
		return err
	}
	slots := make([]int, len(h.nodes))
	for slot := range slots {
		slots[slot] = slot
	}
	if err := h.startNodes(slots, progress); err != nil {
		return err
	}
	if h.seams.Started != nil {
		h.seams.Started(h)
	}
	return nil
}

// stop keeps leaders and ISRs as they are, unless other processes can take over.
func (h *host) stop() error {
	if h.embedded == nil {
		for _, n := range h.running() {
			n.drain()
		}
	}
	h.cancel()
	for _, n := range h.started() {
		<-n.ended
	}
	h.mu.Lock()
	err := h.failures
	h.mu.Unlock()
	for _, undo := range slices.Backward(h.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func (h *host) openDisk() error {
	h.disk = cmp.Or(h.seams.Disk, vfs.OS())
	if h.dataDir != "" || h.settings.logDirs != nil {
		return nil
	}
	dir, err := os.MkdirTemp("", "ottla-")
	if err != nil {
		return fmt.Errorf("make a temporary data directory: %w", err)
	}
	h.undo = append(h.undo, func() error { return os.RemoveAll(dir) })
	h.dataDir, h.disk = dir, vfs.NoSync(h.disk)
	return nil
}

func (h *host) openStore() (err error) {
	if h.settings.zookeeper.Connect != "" {
		return h.openZooKeeper()
	}
	if err := h.refuseZooKeeperData(); err != nil {
		return err
	}
	dir, err := h.storeDir()
	if err != nil {
		return err
	}
	h.embedded, err = store.OpenEmbedded(h.disk, dir, h.logger)
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("another broker is using the data directory %s; stop it or choose another: %w", filepath.Dir(dir), err)
	} else if err != nil {
		return err
	}
	h.store, h.undo = h.embedded, append(h.undo, h.embedded.Close)
	return h.checkSlots()
}

// storeDir is in the first log directory if there is no data directory, as Kafka's metadata log is.
func (h *host) storeDir() (string, error) {
	if h.settings.logDirs == nil {
		return filepath.Join(h.dataDir, "store"), nil
	}
	amongLogs := filepath.Join(h.settings.logDirs[0], "store")
	for _, logDir := range h.settings.logDirs {
		dir := filepath.Join(logDir, "store")
		if _, err := h.disk.ReadDir(dir); err != nil {
			continue
		}
		if h.dataDir != "" && filepath.Clean(h.dataDir) != filepath.Clean(logDir) {
			return "", fmt.Errorf("the cluster store is in %s, where a start without a data directory put it; leave out --data, or move it into %s", dir, h.dataDir)
		}
		amongLogs = dir
	}
	if h.dataDir != "" {
		return filepath.Join(h.dataDir, "store"), nil
	}
	return amongLogs, nil
}

// checkSlots refuses to leave out a node, whose partitions would have no leader or too few replicas.
func (h *host) checkSlots() error {
	session, err := h.store.Connect(h.ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	slots, err := controller.Slots(h.ctx, session)
	if err == nil && slots > len(h.nodes) {
		return fmt.Errorf("the data directory %s holds a cluster of %d nodes, and cannot start with %d; pass --nodes %d or set Config.Nodes",
			h.dataDir, slots, len(h.nodes), slots)
	}
	return err
}

// startNodes starts nodes together: none registers before all have loaded their
// logs, so that leaders stay where they were, or go to the longest log.
func (h *host) startNodes(slots []int, progress loadProgress) error {
	began := time.Now()
	var group []*node
	for _, slot := range slots {
		settings, err := h.settings.forSlot(slot, h.seams.Settings)
		if err != nil {
			return err
		}
		group = append(group, newNode(h, slot, settings))
	}
	if err := h.bringUp(group, progress); err != nil {
		for _, n := range group {
			if cause := context.Cause(n.ctx); errors.Is(err, context.Canceled) && cause != nil {
				err = cause
			}
			n.halt(ErrShutdown)
		}
		for _, n := range group {
			err = errors.Join(err, n.stop())
		}
		return err
	}
	h.mu.Lock()
	for _, n := range group {
		h.nodes[n.slot] = n
		go h.supervise(n)
	}
	h.mu.Unlock()
	h.refreshAll()
	for _, n := range group {
		if h.embedded != nil {
			n.awaitView(time.Until(began.Add(catchUpWait)), n.view.InSync)
		}
		n.logger.Info("broker started", "address", n.addr, "listeners", n.advertisedListeners().String(), "cluster", n.clusterID, "took", time.Since(began))
	}
	return nil
}

func (h *host) bringUp(group []*node, progress loadProgress) error {
	var recovered bool
	var before, found int
	load := func(n *node) error {
		before = found
		return n.loadLogs(func(recovering bool, done, total int) {
			recovered, found = recovered || recovering, before+total
			progress(recovered, before+done, found)
		})
	}
	together := func(step func([]*node) error) func(*node) error {
		return func(n *node) error {
			if n != group[0] {
				return nil
			}
			return step(group)
		}
	}
	for _, step := range []func(*node) error{
		(*node).openLogDirs, (*node).listen, (*node).connect, (*node).settleIdentity, load, (*node).advertise,
		(*node).enlist, together(importTopics), together(returnTogether), (*node).register,
		(*node).startMetrics, (*node).takeRoles, (*node).addInitialUsers, (*node).scheduleUpkeep, (*node).serve, (*node).startDuties,
	} {
		for _, n := range group {
			if err := cmp.Or(step(n), n.ctx.Err()); err != nil {
				return err
			}
		}
	}
	return nil
}

// supervise stops a node once it is told to or fails. The broker ends when a failure leaves it none.
func (h *host) supervise(n *node) {
	<-n.ctx.Done()
	failure := context.Cause(n.ctx)
	if errors.Is(failure, context.Canceled) || errors.Is(failure, ErrShutdown) || errors.Is(failure, errCrashed) {
		failure = nil
	}
	if failure != nil && len(h.running()) == 0 {
		h.halt(ErrShutdown)
	}
	err := errors.Join(failure, n.stop())
	h.mu.Lock()
	h.failures = errors.Join(h.failures, err)
	h.mu.Unlock()
	close(n.ended)
}

func (h *host) started() []*node {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n *node) bool { return n == nil })
}

func (h *host) running() []*node {
	return slices.DeleteFunc(h.started(), func(n *node) bool { return n.ctx.Err() != nil })
}

// refreshAll returns once every live node of the process knows all that the store holds.
func (h *host) refreshAll() {
	for _, n := range h.running() {
		_ = n.refresh() // a node that cannot is no longer live
	}
}

func (h *host) addrs() (addrs []string) {
	for _, n := range h.started() {
		addrs = append(addrs, n.addr)
	}
	return addrs
}
