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
	// heartbeats is how many times in a session timeout the link proves that it is alive.
	heartbeats = 6
	// maxResends ends a session in which one request keeps breaking the connection.
	maxResends = 20
	// maxSessionTimeout is the most that the protocol can ask for.
	maxSessionTimeout = math.MaxInt32 * time.Millisecond
)

// link is one ZooKeeper session, over any number of connections. Its calls wait
// out a lost connection, and fail with store.ErrExpired once the session ends.
type link struct {
	ctx    context.Context // ends with the session
	cancel context.CancelCauseFunc
	logger *slog.Logger
	dialer *dialer
	conn   *zk.Conn
	// recheck receives after each handshake and heartbeat. The library can miss
	// a watch event while it reconnects, so these are the times to look anyway.
	recheck chan struct{}
	running sync.WaitGroup
	expires atomic.Pointer[time.Time] // set before dial returns

	connected, interrupted bool // owned by the library's goroutine
}

func dial(ctx context.Context, servers []string, config Config) (*link, error) {
	l := &link{logger: config.Logger, recheck: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.dialer = newDialer(l.ctx, servers)
	conn, events, err := zk.Connect(servers, min(config.SessionTimeout, maxSessionTimeout),
		zk.WithHostProvider(l.dialer), zk.WithDialer(l.dialer.dial), zk.WithEventCallback(l.onEvent), zk.WithLogger(l))
	if err != nil {
		l.cancel(err)
		return nil, err
	}
	l.conn = conn
	l.running.Go(func() {
		<-l.ctx.Done()
		conn.Close() // frees the ephemeral znodes at once, if a server can be reached
		l.dialer.hangUp()
		for range events { // closed when the library's goroutine ends
		}
	})
	if err := l.awaitSession(ctx, config.ConnectTimeout); err != nil {
		l.close()
		return nil, err
	}
	timeout, _ := l.dialer.status()
	if timeout != config.SessionTimeout {
		l.logger.Warn("ZooKeeper granted another session timeout, which applies; see its minSessionTimeout and maxSessionTimeout",
			"asked", config.SessionTimeout, "granted", timeout)
	}
	l.expires.Store(new(time.Now().Add(timeout)))
	l.running.Go(func() { l.keepAlive(timeout) })
	return l, nil
}

func (l *link) awaitSession(ctx context.Context, patience time.Duration) error {
	var timeUp <-chan time.Time
	roundFailed := l.dialer.roundFailed
	if patience > 0 {
		timeUp, roundFailed = time.After(patience), nil
	}
	select {
	case <-l.recheck:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	case <-roundFailed:
	case <-timeUp:
	}
	if _, err := l.dialer.status(); err != nil {
		return err
	}
	return errors.New("it did not answer in time")
}

// keepAlive ends the session no later than ZooKeeper can: a timeout after the
// last answered heartbeat was sent. A heartbeat is a sync, which a server that
// is cut off from its ensemble does not answer.
func (l *link) keepAlive(timeout time.Duration) {
	expiry := time.AfterFunc(timeout, l.expire)
	defer expiry.Stop()
	ticker := time.NewTicker(timeout / heartbeats)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-l.ctx.Done():
			return
		}
		if sent := time.Now(); l.sync() == nil {
			l.expires.Store(new(sent.Add(timeout)))
			expiry.Reset(timeout - time.Since(sent))
			signal(l.recheck)
		}
	}
}

func (l *link) expire() {
	if timeout, err := l.dialer.status(); err != nil {
		l.end(fmt.Errorf("no answer for %v: %w", timeout, err))
	} else {
		l.end(fmt.Errorf("no answer for %v", timeout))
	}
}

// done reads the clock, because a process that was frozen may wake up and serve a request before its timers fire.
func (l *link) done() <-chan struct{} {
	if l.ctx.Err() == nil && time.Until(*l.expires.Load()) <= 0 {
		l.expire()
	}
	return l.ctx.Done()
}

func (l *link) onEvent(e zk.Event) {
	if e.Type != zk.EventSession || l.ctx.Err() != nil {
		return
	}
	switch e.State {
	case zk.StateExpired:
		l.end(errors.New("the server has expired it"))
	case zk.StateHasSession:
		if l.interrupted {
			l.logger.Info("connected to ZooKeeper again, in the same session", "server", e.Server)
		}
		l.connected = true
		signal(l.recheck)
	case zk.StateDisconnected:
		if l.connected {
			l.logger.Warn("lost the connection to ZooKeeper; reconnecting", "server", e.Server)
			l.connected, l.interrupted = false, true
		}
	}
}

// Printf takes the library's log, which has a line for every attempt to connect.
func (l *link) Printf(format string, args ...any) {
	if l.logger.Enabled(l.ctx, slog.LevelDebug) {
		l.logger.Debug("ZooKeeper client", "event", fmt.Sprintf(format, args...))
	}
}

// end gives the session up.
func (l *link) end(cause error) {
	if l.ctx.Err() == nil {
		l.logger.Warn("lost the ZooKeeper session", "cause", cause)
		l.cancel(fmt.Errorf("%w: ZooKeeper: %w", store.ErrExpired, cause))
	}
}

func (l *link) close() {
	l.cancel(store.ErrExpired)
	l.running.Wait()
}

// call sends a request until a server answers it. One that changes something
// may therefore fail because its own first copy succeeded.
func (l *link) call(request func() error) error {
	for sends := 1; l.ctx.Err() == nil; sends++ {
		switch err := request(); {
		case errors.Is(err, zk.ErrSessionExpired):
			l.end(err)
		case !unanswered(err):
			return err
		case sends > maxResends:
			l.end(fmt.Errorf("one request broke the connection %d times; is jute.maxbuffer below its default? %w", sends, err))
		}
	}
	return context.Cause(l.ctx)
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
func (l *link) sync() error {
	return l.call(func() error {
		_, err := l.conn.Sync("/")
		return err
	})
}

func (l *link) get(path string) (data []byte, stat *zk.Stat, err error) {
	err = l.call(func() (err error) {
		data, stat, err = l.conn.Get(path)
		return err
	})
	return data, stat, err
}

func (l *link) children(path string) (names []string, stat *zk.Stat, err error) {
	err = l.call(func() (err error) {
		names, stat, err = l.conn.Children(path)
		return err
	})
	return names, stat, err
}

func (l *link) multi(ops ...any) error {
	return l.call(func() error {
		_, err := l.conn.Multi(ops...)
		return err
	})
}

func create(path string, data []byte) *zk.CreateRequest {
	return &zk.CreateRequest{Path: path, Data: data, Acl: zk.WorldACL(zk.PermAll)}
}
