package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/vfs"
)

// catchUpWait bounds how long a start waits for replicas to rejoin their ISRs.
const catchUpWait = 2 * time.Second

var (
	// errStopped is the cause of a node's stop that is no failure.
	errStopped = errors.New("the node was stopped")
	// errCrashed ends a node as a kill would: with no hand-over, and no word on its disk.
	errCrashed = errors.New("the node was crashed")
)

// Config describes the nodes of one process.
type Config struct {
	Nodes int
	// Settings are those of the first node.
	Settings *config.Settings
	// Topics are created at the start, unless they exist.
	Topics []controller.TopicSpec
	// DataDir is empty for a temporary one.
	DataDir string
	Logger  *slog.Logger
	// Meters is nil if nothing is measured.
	Meters   metric.MeterProvider
	Progress Progress
	// AllFailed is called when a failure has ended the last node that ran.
	AllFailed func()
}

// Host runs the nodes of one process. Each node has a slot, as in
// DIR/node-0, and can end or start again without the others.
type Host struct {
	config Config
	seams  seam.Seams
	ctx    context.Context // It ends when all nodes are to stop at once.
	cancel context.CancelFunc
	dir    dataDir
	store  clusterStore

	// crashing is held while nodes that crash together are halted. No session ends
	// meanwhile, or the last of them would have time to drop the others from the ISRs.
	crashing sync.RWMutex

	mu       sync.Mutex
	nodes    []*node // Each slot has its latest node, or nil until one has started.
	failures error   // These are the errors of the nodes that have ended.
}

// Start returns once every node serves. If it fails, or ctx ends first, it undoes what it had done.
func Start(ctx context.Context, c Config) (*Host, error) {
	for _, warning := range c.Settings.Warnings {
		c.Logger.Warn(warning)
	}
	seams := seam.From(ctx)
	dir, err := openDataDir(cmp.Or(seams.Disk, vfs.OS()), c.DataDir, c.Settings.LogDirs, c.Logger)
	if err != nil {
		return nil, err
	}
	clusterStore, err := openStore(ctx, dir, c)
	if err != nil {
		return nil, errors.Join(err, dir.close())
	}
	hostCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	h := &Host{config: c, seams: seams, ctx: hostCtx, cancel: cancel, dir: dir, store: clusterStore, nodes: make([]*node, c.Nodes)}

	slots := make([]int, c.Nodes)
	for slot := range slots {
		slots[slot] = slot
	}
	defer context.AfterFunc(ctx, cancel)()
	if err := h.startNodes(slots, c.Progress); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	if err := h.ensureTopics(); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	if seams.Started != nil {
		seams.Started(testControl{h})
	}
	return h, nil
}

func (h *Host) ensureTopics() error {
	if len(h.config.Topics) == 0 {
		return nil
	}
	first := h.started()[0]
	defer h.refreshAll()
	return first.roles.topics.EnsureDeclared(first.ctx, !h.store.isEmbedded())
}

// Stop returns why nodes have failed, if any has. It keeps leaders and ISRs as they are, unless other processes can take over.
func (h *Host) Stop() error {
	if !h.store.isEmbedded() {
		for _, n := range h.running() {
			n.member.handOver()
		}
	}
	h.cancel()
	for _, n := range h.started() {
		<-n.ended
	}
	h.mu.Lock()
	failures := h.failures
	h.mu.Unlock()
	return errors.Join(failures, h.store.close(), h.dir.close())
}

func (h *Host) plan(slots []int) ([]planned, error) {
	var all []*config.Settings
	for _, slot := range slots {
		var overrides map[string]string
		if h.seams.Settings != nil {
			overrides = h.seams.Settings(slot)
		}
		settings, err := h.config.Settings.ForSlot(slot, overrides)
		if err != nil {
			return nil, err
		}
		all = append(all, settings)
	}
	plans := make([]planned, len(slots))
	for i, settings := range all {
		plans[i] = planned{newLifetime(h.ctx, settings.BackgroundThreads, h.config.Logger), slots[i], config.NewLive(settings)}
	}
	return plans, nil
}

// startNodes starts the nodes of some slots together.
func (h *Host) startNodes(slots []int, progress Progress) error {
	began := time.Now()
	plans, err := h.plan(slots)
	if err != nil {
		return err
	}
	nodes, err := h.startTogether(plans, progress)
	if err != nil {
		return abandon(plans, err)
	}
	h.mu.Lock()
	for _, n := range nodes {
		h.nodes[n.slot] = n
		go h.supervise(n)
	}
	h.mu.Unlock()
	h.refreshAll()
	for _, n := range nodes {
		if h.store.isEmbedded() {
			n.member.AwaitView(time.Until(began.Add(catchUpWait)), n.view.InSync)
		}
		n.logger.Info("broker started", "address", n.addr, "listeners", advertisedList(n.listeners), "cluster", n.ClusterID, "took", time.Since(began))
	}
	return nil
}

// abandon undoes a start that has failed with err, and returns the true cause.
func abandon(plans []planned, err error) error {
	for _, p := range plans {
		if cause := context.Cause(p.ctx); errors.Is(err, context.Canceled) && cause != nil {
			err = cause
		}
		p.halt(errStopped)
	}
	for _, p := range plans {
		err = errors.Join(err, p.close())
	}
	return err
}

// supervise stops a node once it is told to or fails.
func (h *Host) supervise(n *node) {
	<-n.ctx.Done()
	failure := context.Cause(n.ctx)
	if errors.Is(failure, context.Canceled) || errors.Is(failure, errStopped) || errors.Is(failure, errCrashed) {
		failure = nil
	}
	if failure != nil && len(h.running()) == 0 {
		h.config.AllFailed()
	}
	// The others should take over now, not after the logs have been flushed.
	h.crashing.RLock()
	n.member.closeSession()
	h.crashing.RUnlock()
	err := errors.Join(failure, n.close())
	n.logger.Info("broker stopped")

	h.mu.Lock()
	h.failures = errors.Join(h.failures, err)
	h.mu.Unlock()
	close(n.ended)
}

// started returns the latest node of each slot, whether or not it still runs.
func (h *Host) started() []*node {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n *node) bool { return n == nil })
}

func (h *Host) running() []*node {
	return slices.DeleteFunc(h.started(), func(n *node) bool { return n.ctx.Err() != nil })
}

func (h *Host) joined() []*node {
	return slices.DeleteFunc(h.started(), func(n *node) bool { return !n.member.Joined() })
}

// refreshAll returns once every live node of the process knows all that the store holds.
func (h *Host) refreshAll() {
	for _, n := range h.running() {
		_ = n.member.Refresh() // A node that cannot is no longer live.
	}
}

// ClusterID returns the id of the nodes' cluster.
func (h *Host) ClusterID() string { return h.started()[0].ClusterID }
