package core

import (
	"context"
	"fmt"

	"github.com/ottla/ottla/internal/conn"
)

// redialer holds a connection that is replaced when it fails. Callers that need
// it at the same time share one dial.
type redialer struct {
	ctx     context.Context // It ends with the redialer's owner.
	silence *silence

	lock Lock // It guards conn, and is held across a dial.
	conn *conn.Conn
}

func newRedialer(ctx context.Context, s *silence) *redialer {
	return &redialer{ctx: ctx, silence: s, lock: NewLock()}
}

func (r *redialer) get(ctx context.Context, usable func(*conn.Conn) bool, dial func(context.Context) (*conn.Conn, error)) (*conn.Conn, error) {
	if err := r.lock.Lock(ctx); err != nil {
		return nil, fmt.Errorf("waiting for a connection: %w", err)
	}
	defer r.lock.Unlock()
	if r.ctx.Err() != nil {
		return nil, errClientClosed
	}
	if c := r.conn; c != nil {
		if r.silence.suspects(c) {
			c.CloseIfIdle()
		}
		if c.Err() == nil && usable(c) {
			return c, nil
		}
		c.Close()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	var err error
	r.conn, err = dial(ctx)
	if r.ctx.Err() != nil {
		return nil, errClientClosed // The owner calls drop next, which closes the connection.
	}
	return r.conn, err
}

// drop closes the connection. It waits for a dial under way.
func (r *redialer) drop() {
	_ = r.lock.Lock(context.Background()) // That context never ends.
	defer r.lock.Unlock()
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}
