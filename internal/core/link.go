package core

import (
	"context"
	"fmt"

	"github.com/ottla/ottla/internal/conn"
)

// link is a connection that is replaced when it fails. Callers that need it at
// the same time share one dial.
type link struct {
	ctx context.Context // its owner's life
	// holder has the connection, or nil, whenever nobody is checking or replacing it.
	holder chan *conn.Conn
}

func newLink(ctx context.Context) *link {
	l := &link{ctx: ctx, holder: make(chan *conn.Conn, 1)}
	l.holder <- nil
	return l
}

func (l *link) get(ctx context.Context, usable func(*conn.Conn) bool, dial func(context.Context) (*conn.Conn, error)) (*conn.Conn, error) {
	var c *conn.Conn
	select {
	case c = <-l.holder:
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for a connection: %w", ctx.Err())
	}
	defer func() { l.holder <- c }()
	if l.ctx.Err() != nil {
		return nil, errClientClosed
	}
	if c != nil {
		if c.Err() == nil && usable(c) {
			return c, nil
		}
		c.Close()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	var err error
	c, err = dial(ctx)
	if l.ctx.Err() != nil {
		return nil, errClientClosed // drop comes next, and closes c
	}
	return c, err
}

// drop closes the connection. It waits for a dial under way.
func (l *link) drop() {
	if c := <-l.holder; c != nil {
		c.Close()
	}
	l.holder <- nil
}
