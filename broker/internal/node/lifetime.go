package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/internal/scheduler"
)

// lifetime is one run of a node, from the first step of its start to the end of its stop. Copies share the run.
type lifetime struct {
	// ctx ends when the node begins to stop, and halt ends it.
	ctx       context.Context
	halt      context.CancelCauseFunc
	hostCtx   context.Context // It is the parent of ctx, and ends a moment sooner when all nodes stop.
	logger    *slog.Logger
	scheduler *scheduler.Scheduler
	cleanups  *cleanups
}

func newLifetime(hostCtx context.Context, backgroundThreads int, logger *slog.Logger) lifetime {
	ctx, halt := context.WithCancelCause(hostCtx)
	return lifetime{ctx: ctx, halt: halt, hostCtx: hostCtx, logger: logger, scheduler: scheduler.New(backgroundThreads, logger), cleanups: &cleanups{}}
}

// withID returns a copy whose log lines name the node.
func (l lifetime) withID(id int32) lifetime {
	l.logger = l.logger.With("node", id)
	return l
}

// stopping returns nil while the node runs.
func (l lifetime) stopping() error { return cmp.Or(l.ctx.Err(), l.hostCtx.Err()) }

// onStop adds to what close does.
func (l lifetime) onStop(cleanup func()) { l.cleanups.add(func() error { cleanup(); return nil }) }

// background runs a loop that ends with ctx.
func (l lifetime) background(loop func()) {
	var running sync.WaitGroup
	running.Go(loop)
	l.onStop(running.Wait)
}

// fail stops a node that cannot go on. Broker.Wait returns the cause.
func (l lifetime) fail(cause error) {
	if l.ctx.Err() == nil {
		l.logger.Error("the node cannot go on, and stops", "error", cause)
		l.halt(cause)
	}
}

func (l lifetime) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
	}
}

// close undoes the start, as far as that got. It must be called after ctx has ended.
func (l lifetime) close() error {
	l.scheduler.Close()
	return l.cleanups.run()
}

// cleanups are run last first, like deferred calls.
type cleanups struct{ list []func() error }

func (c *cleanups) add(cleanup func() error) { c.list = append(c.list, cleanup) }

func (c *cleanups) run() (err error) {
	for _, cleanup := range slices.Backward(c.list) {
		err = errors.Join(err, cleanup())
	}
	return err
}
