package zookeeper

import (
	"context"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
)

// session runs one job at a time on its own goroutine, which alone changes the
// mirror. A caller that gives up leaves its job running, so whatever it does
// next sees the outcome.
type session struct {
	store  *Store
	link   *link
	paths  paths
	mirror *mirror
	jobs   chan func()
	// compact receives when it is this session's turn to take a snapshot.
	compact chan struct{}

	// Owned by the session's goroutine.
	opened      bool
	onWrite     <-chan zk.Event // nil unless the watch is set
	onEphemeral <-chan zk.Event // likewise
}

func newSession(s *Store, l *link) *session {
	c := &session{store: s, link: l, paths: pathsUnder(s.root), mirror: newMirror(), jobs: make(chan func()), compact: make(chan struct{}, 1)}
	l.running.Go(c.run)
	l.running.Go(c.compactWhenAsked)
	return c
}

func (c *session) run() {
	for {
		select {
		case job := <-c.jobs:
			job()
			continue
		case <-c.onWrite:
			c.onWrite = nil
		case <-c.onEphemeral:
			c.onEphemeral = nil
		case <-c.link.recheck:
		case <-c.link.ctx.Done():
			return
		}
		if !c.opened {
			continue
		}
		if err := c.catchUp(); err != nil {
			c.link.end(err) // a node must not go on with a view that has stopped
		}
	}
}

func (c *session) do(ctx context.Context, job func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	select {
	case c.jobs <- func() { result <- job() }:
	case <-c.link.ctx.Done():
		return context.Cause(c.link.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result: // the end of the session ends the job too
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refresh brings the mirror up to every write that anyone has completed.
func (c *session) refresh() error {
	err := c.link.sync()
	if err == nil {
		err = c.catchUp()
	}
	if err != nil {
		c.link.end(err)
		return context.Cause(c.link.ctx)
	}
	return nil
}

func (c *session) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := c.do(ctx, c.refresh); err != nil {
		return store.Entry{}, err
	}
	return c.mirror.get(key).Entry, nil
}

func (c *session) List(ctx context.Context, dir string) ([]store.Entry, error) {
	if err := c.do(ctx, c.refresh); err != nil {
		return nil, err
	}
	return c.mirror.list(dir), nil
}

func (c *session) Write(ctx context.Context, epoch store.Epoch, ops ...store.Op) error {
	ops, err := ownCopy(ops)
	if err != nil {
		return err
	}
	if err := c.do(ctx, func() error { return c.write(epoch, ops) }); err != nil {
		return fmt.Errorf("write to ZooKeeper: %w", err)
	}
	return nil
}

func (c *session) Watch(ctx context.Context, dirs ...string) (store.Watch, error) {
	if err := c.do(ctx, c.refresh); err != nil {
		return nil, err
	}
	return watch{c, c.mirror.follow(dirs)}, nil
}

func (c *session) Done() <-chan struct{} { return c.link.done() }

func (c *session) Close() { c.link.close() }

type watch struct {
	session *session
	changes *changes
}

func (w watch) Ready() <-chan struct{} { return w.changes.ready }

func (w watch) Take(ctx context.Context) ([]store.Entry, error) {
	if err := w.session.do(ctx, w.session.refresh); err != nil {
		return nil, err
	}
	return w.session.mirror.take(w.changes), nil
}
