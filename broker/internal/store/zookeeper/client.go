package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
)

const (
	// heartbeats is how many times in a session timeout the client proves that it is alive.
	heartbeats = 6
	// maxResends ends a session in which one request keeps breaking the connection.
	maxResends = 20
	// maxSessionTimeout is the most that the protocol can ask for.
	maxSessionTimeout = math.MaxInt32 * time.Millisecond
)

// client is one ZooKeeper session, over any number of connections. Its calls wait
// out a lost connection, and fail with store.ErrExpired once the session ends.
type client struct {
	ctx    context.Context // ctx ends with the session.
	cancel context.CancelCauseFunc
	logger *slog.Logger
	dialer *dialer
	conn   *zk.Conn
	acl    []zk.ACL // Every znode that the client makes gets this ACL.
	// recheck receives after each handshake and heartbeat. The library can miss
	// a watch event while it reconnects, so these are the times to look anyway.
	recheck chan struct{}
	running sync.WaitGroup
	expires atomic.Pointer[time.Time] // expires is set before dial returns.

	connected, interrupted bool // The library's goroutine owns these.
}

func dial(ctx context.Context, servers []string, config Config) (*client, error) {
	c := &client{logger: config.Logger, acl: config.acl(), recheck: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.dialer = newDialer(c.ctx, servers)
	conn, events, err := zk.Connect(servers, min(config.SessionTimeout, maxSessionTimeout),
		zk.WithHostProvider(c.dialer), zk.WithDialer(c.dialer.dial), zk.WithEventCallback(c.onEvent), zk.WithLogger(c))
	if err != nil {
		c.cancel(err)
		return nil, err
	}
	c.conn = conn
	c.running.Go(func() {
		<-c.ctx.Done()
		conn.Close() // Closing frees the ephemeral znodes at once, if a server can be reached.
		c.dialer.disconnect()
		for range events { // The library closes the channel when its goroutine ends.
		}
	})
	if err := c.awaitSession(ctx, config.ConnectTimeout); err != nil {
		c.close()
		return nil, err
	}
	timeout, _ := c.dialer.status()
	if timeout != config.SessionTimeout {
		c.logger.Warn("ZooKeeper granted another session timeout, which applies; see its minSessionTimeout and maxSessionTimeout",
			"asked", config.SessionTimeout, "granted", timeout)
	}
	c.expires.Store(new(time.Now().Add(timeout)))
	c.running.Go(func() { c.keepAlive(timeout) })
	return c, nil
}

// logIn needs doing only once, as the library repeats it on each new connection.
func (c *client) logIn(user, password string) error {
	return c.call(func() error { return c.conn.AddAuth("digest", []byte(user+":"+password)) })
}

func (c *client) awaitSession(ctx context.Context, limit time.Duration) error {
	var timeUp <-chan time.Time
	roundFailed := c.dialer.roundFailed
	if limit > 0 {
		timeUp, roundFailed = time.After(limit), nil
	}
	select {
	case <-c.recheck:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	case <-roundFailed:
	case <-timeUp:
	}
	if _, err := c.dialer.status(); err != nil {
		return err
	}
	return errors.New("it did not answer in time")
}

// keepAlive ends the session no later than ZooKeeper can: a timeout after the
// last answered heartbeat was sent. A heartbeat is a sync, which a server that
// is cut off from its ensemble does not answer.
func (c *client) keepAlive(timeout time.Duration) {
	expiry := time.AfterFunc(timeout, c.expire)
	defer expiry.Stop()
	ticker := time.NewTicker(timeout / heartbeats)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
			return
		}
		if sent := time.Now(); c.sync() == nil {
			c.expires.Store(new(sent.Add(timeout)))
			expiry.Reset(timeout - time.Since(sent))
			signal(c.recheck)
		}
	}
}

func (c *client) expire() {
	if timeout, err := c.dialer.status(); err != nil {
		c.end(fmt.Errorf("no answer for %v: %w", timeout, err))
	} else {
		c.end(fmt.Errorf("no answer for %v", timeout))
	}
}

// done reads the clock, because a process that was frozen may wake up and serve a request before its timers fire.
func (c *client) done() <-chan struct{} {
	if c.ctx.Err() == nil && time.Until(*c.expires.Load()) <= 0 {
		c.expire()
	}
	return c.ctx.Done()
}

func (c *client) onEvent(e zk.Event) {
	if e.Type != zk.EventSession || c.ctx.Err() != nil {
		return
	}
	switch e.State {
	case zk.StateExpired:
		c.end(errors.New("the server has expired it"))
	case zk.StateHasSession:
		if c.interrupted {
			c.logger.Info("connected to ZooKeeper again, in the same session", "server", e.Server)
		}
		c.connected = true
		signal(c.recheck)
	case zk.StateDisconnected:
		if c.connected {
			c.logger.Warn("lost the connection to ZooKeeper; reconnecting", "server", e.Server)
			c.connected, c.interrupted = false, true
		}
	}
}

// Printf takes the library's log, which has a line for every attempt to connect.
func (c *client) Printf(format string, args ...any) {
	if c.logger.Enabled(c.ctx, slog.LevelDebug) {
		c.logger.Debug("ZooKeeper client", "event", fmt.Sprintf(format, args...))
	}
}

// end gives the session up.
func (c *client) end(cause error) {
	if c.ctx.Err() == nil {
		c.logger.Warn("lost the ZooKeeper session", "cause", cause)
		c.cancel(fmt.Errorf("%w: ZooKeeper: %w", store.ErrExpired, cause))
	}
}

func (c *client) close() {
	c.cancel(store.ErrExpired)
	c.running.Wait()
}

// call sends a request until a server answers it. One that changes something
// may therefore fail because its own first copy succeeded.
func (c *client) call(request func() error) error {
	for sends := 1; c.ctx.Err() == nil; sends++ {
		switch err := request(); {
		case errors.Is(err, zk.ErrSessionExpired):
			c.end(err)
		case !unanswered(err):
			return err
		case sends > maxResends:
			c.end(fmt.Errorf("one request broke the connection %d times; is jute.maxbuffer below its default? %w", sends, err))
		}
	}
	return context.Cause(c.ctx)
}

func unanswered(err error) bool {
	if err == nil {
		return false
	}
	switch err {
	case zk.ErrConnectionClosed, zk.ErrNoServer, zk.ErrClosing, zk.ErrSessionMoved:
		return true
	}
	// The library has no names for the server's ConnectionLoss and OperationTimeout.
	_, broken := errors.AsType[net.Error](err)
	return broken || err.Error() == "unknown error: -4" || err.Error() == "unknown error: -7"
}

// sync brings the server that we read from up to date with its ensemble.
func (c *client) sync() error {
	return c.call(func() error {
		_, err := c.conn.Sync("/")
		return err
	})
}

func (c *client) get(path string) (data []byte, stat *zk.Stat, err error) {
	err = c.call(func() (err error) {
		data, stat, err = c.conn.Get(path)
		return err
	})
	return data, stat, err
}

func (c *client) children(path string) (names []string, stat *zk.Stat, err error) {
	err = c.call(func() (err error) {
		names, stat, err = c.conn.Children(path)
		return err
	})
	return names, stat, err
}

func (c *client) multi(ops ...any) error {
	return c.call(func() error {
		_, err := c.conn.Multi(ops...)
		return err
	})
}

func (c *client) create(path string, data []byte) *zk.CreateRequest {
	return &zk.CreateRequest{Path: path, Data: data, Acl: c.acl}
}
