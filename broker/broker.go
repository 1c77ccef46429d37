// Package broker is a Kafka broker that runs inside a Go program.
//
//	b, err := broker.New(broker.Config{Listen: "127.0.0.1:0"})
//	err = b.Start(ctx)
//	defer b.Shutdown(ctx)
//	client, err := ottla.Connect(ctx, ottla.Config{Brokers: b.Addrs()})
//
// Tests will find package brokertest shorter.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/metric"
)

// Config describes a broker. The zero value listens on 127.0.0.1:9092 and
// keeps nothing after it stops.
type Config struct {
	// Listen is the host and port to serve on. Port 0 picks a free one. It
	// replaces the address of the first of the setting listeners, which keeps its security.
	Listen string
	// DataDir keeps topics, records and committed offsets across restarts.
	// Without it they live in a temporary directory that Shutdown removes.
	DataDir string
	// Nodes is how many nodes to run, on consecutive ports from Listen's. Zero
	// means 1. A DataDir can gain nodes from one start to the next, but not lose any.
	Nodes int
	// Settings are broker settings under Kafka's names, such as
	// "log.retention.hours". One of Kafka's that this broker lacks is logged and
	// ignored, unless that would weaken security or durability. Any other is an error.
	Settings map[string]string
	// Logger defaults to slog.Default().
	Logger *slog.Logger `json:"-"`
	// MeterProvider gets the broker's metrics. Nil means that nothing is measured,
	// not the global provider. Shutdown flushes it, if it has ForceFlush, and leaves
	// it running. Series differ only by node id, so give each cluster its own.
	MeterProvider metric.MeterProvider `json:"-"`
}

// maxNodes is how many nodes one process runs at most. Each has a connection to every other.
const maxNodes = 64

// State is a stage in a broker's life.
type State int

// The states, in the order that a broker passes through them.
const (
	NotRunning State = iota
	Starting
	// Recovering is part of a start that follows an unclean stop.
	Recovering
	Running
	ShuttingDown
)

// String returns the state in lower-case words, such as "shutting down".
func (s State) String() string {
	if s < NotRunning || s > ShuttingDown {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return [...]string{"not running", "starting", "recovering", "running", "shutting down"}[s]
}

// ErrShutdown is what Start returns when Shutdown interrupts it.
var ErrShutdown = errors.New("the broker was shut down")

// Broker is safe for concurrent use. It can be started again after it has stopped.
type Broker struct {
	dataDir  string
	settings *settings
	logger   *slog.Logger
	meters   metric.MeterProvider // nil if nothing is measured

	mu    sync.Mutex
	state State
	life  *life // the present or the last one; nil before the first Start
}

// life lasts from a Start to the end of the shutdown.
type life struct {
	stop    context.CancelCauseFunc
	serving chan struct{} // closed once the start has succeeded
	ended   chan struct{}
	orders  chan func()
	host    hostHandle // set before the state is Running
	err     error      // set before ended is closed

	// Guarded by Broker.mu.
	addrs         []string
	clusterID     string
	loaded, found int
}

// New checks a configuration. It does no I/O.
func New(config Config) (*Broker, error) {
	if config.Nodes < 0 || config.Nodes > maxNodes {
		return nil, fmt.Errorf("cannot run %d nodes in one process: ask for 1 to %d", config.Nodes, maxNodes)
	}
	settings, err := newSettings(config)
	if err != nil {
		return nil, err
	}
	return &Broker{dataDir: config.DataDir, settings: settings, logger: cmp.Or(config.Logger, slog.Default()), meters: config.MeterProvider}, nil
}

// Start returns once the broker serves, at once if it already does. If it
// fails, or ctx ends first, it undoes what it had done. Once it has returned,
// ctx has no effect on the broker.
func (b *Broker) Start(ctx context.Context) error {
	l, ours, err := b.begin(ctx)
	if err != nil {
		return err
	}
	select {
	case <-l.serving:
		return nil
	case <-l.ended:
		return cmp.Or(l.err, ErrShutdown)
	case <-ctx.Done():
		if ours {
			b.askToStop(l)
			<-l.ended
		}
		return fmt.Errorf("start the broker: %w", ctx.Err())
	}
}

// begin returns the life that is starting or running, and whether this call began it.
func (b *Broker) begin(ctx context.Context) (l *life, ours bool, err error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, false, fmt.Errorf("start the broker: %w", err)
		}
		b.mu.Lock()
		state := b.state
		if state == NotRunning {
			lifeCtx, stop := context.WithCancelCause(context.WithoutCancel(ctx))
			b.state, b.life = Starting, &life{stop: stop, serving: make(chan struct{}), ended: make(chan struct{}), orders: make(chan func())}
			go b.live(lifeCtx, b.life)
		}
		l = b.life
		b.mu.Unlock()
		if state != ShuttingDown {
			return l, state == NotRunning, nil
		}
		select {
		case <-l.ended:
		case <-ctx.Done():
		}
	}
}

// live runs the nodes from start to stop, so that nothing else has to order the two.
func (b *Broker) live(ctx context.Context, l *life) {
	h := newHost(ctx, b, l.stop)
	l.host = h
	err := h.start(ctx, func(recovering bool, loaded, found int) {
		b.advance(func() {
			l.loaded, l.found = loaded, found
			if recovering {
				b.state = Recovering
			}
		})
	})
	if err == nil {
		b.advance(func() {
			b.state, l.addrs, l.clusterID = Running, h.addrs(), h.started()[0].clusterID
			close(l.serving)
		})
		l.obey(ctx)
	}
	if cause := context.Cause(ctx); cause != nil && (err == nil || errors.Is(err, context.Canceled)) {
		err = cause
	}
	if errors.Is(err, ErrShutdown) {
		err = nil
	}
	b.askToStop(l)
	err = errors.Join(err, h.stop())

	b.mu.Lock()
	defer b.mu.Unlock()
	b.state, l.err = NotRunning, err
	close(l.ended)
}

// advance makes a change unless a shutdown has begun.
func (b *Broker) advance(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != ShuttingDown {
		change()
	}
}

func (b *Broker) askToStop(l *life) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life == l && b.state != NotRunning {
		b.state = ShuttingDown
	}
	l.stop(ErrShutdown)
}

// Shutdown closes the connections, writes everything to disk and releases the
// port and the directories. If ctx ends first, the shutdown goes on without the
// caller. On a broker that is not running it does nothing.
func (b *Broker) Shutdown(ctx context.Context) error {
	state, l := b.snapshot()
	if state == NotRunning {
		return nil
	}
	b.askToStop(l)
	return l.wait(ctx)
}

// Wait returns once the broker is not running. Its error says why, if the
// broker failed to start, stopped by itself or could not stop cleanly.
func (b *Broker) Wait(ctx context.Context) error {
	if _, l := b.snapshot(); l != nil {
		return l.wait(ctx)
	}
	return nil
}

func (l *life) wait(ctx context.Context) error {
	select {
	case <-l.ended:
		return l.err
	case <-ctx.Done():
		return fmt.Errorf("wait for the broker to stop: %w", ctx.Err())
	}
}

func (b *Broker) snapshot() (State, *life) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state, b.life
}

// State returns the stage that the broker is in.
func (b *Broker) State() State {
	state, _ := b.snapshot()
	return state
}

// Progress returns how many of the partitions on disk the last Start has loaded
// or recovered so far. Nodes load one after another, and total grows with each.
func (b *Broker) Progress() (done, total int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life == nil {
		return 0, 0
	}
	return b.life.loaded, b.life.found
}

// Addrs returns the address of each node on the first listener, or nil unless the broker is Running.
func (b *Broker) Addrs() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != Running {
		return nil
	}
	return slices.Clone(b.life.addrs)
}

// ClusterID returns the cluster's id, or "" unless the broker is Running.
func (b *Broker) ClusterID() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != Running {
		return ""
	}
	return b.life.clusterID
}
