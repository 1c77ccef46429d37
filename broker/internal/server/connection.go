package server

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// One goroutine serves a connection: it reads a request, handles it and writes
// the response before it reads the next. That keeps responses in order, bounds a
// connection's memory to one request, and costs no hand-over between goroutines.
// Only while a request is parked does a second goroutine read ahead, to learn
// of a client that has gone. The exception is a Pending response: see pipeline.go.

const (
	readAhead = 16 << 10
	// A request that needs no more memory than this never waits for the shared budget.
	smallRequest = 2 << 20
	// largeRequestTimeout is how long a larger one may take to arrive, stay parked
	// or be answered, since a client must not hold a share of the budget for ever.
	largeRequestTimeout = time.Minute
)

type connection struct {
	server   *Server
	listener *Listener
	raw      net.Conn // This is the socket under any TLS. Closing it never waits.
	socket   net.Conn
	reader   *bufio.Reader
	ctx      context.Context
	hangUp   context.CancelFunc

	client     Client
	login      Login
	held       int64 // This is its share of the server's memory.
	queue      responseQueue
	mutedUntil time.Time // It is zero unless the client is being throttled.

	watcher     chan struct{} // It is closed when watchForHangUp's goroutine ends, and nil while there is none.
	nextRequest chan struct{}
	cross       func(reply bool) // It stands for a test's network, from the first request on.
}

func newConnection(s *Server, socket net.Conn, l *Listener, from netip.Addr) *connection {
	c := &connection{server: s, listener: l, raw: socket, socket: socket, nextRequest: make(chan struct{}, 1)}
	c.ctx, c.hangUp = context.WithCancel(s.ctx)
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	c.client = Client{Host: host, Subject: acl.Subject{Address: from}, conn: c}
	c.login = newLogin(&c.client, l, &s.settings.Access, s.config.BeginNodeLogin)
	return c
}

// run serves the connection to its end.
func (c *connection) run() {
	logger := c.server.config.Logger
	release := context.AfterFunc(c.server.ctx, func() { _ = c.raw.Close() })
	defer func() {
		if cause := recover(); cause != nil {
			logger.Error("a request panicked; closing its connection", "panic", cause, "stack", string(debug.Stack()))
		}
		release()
		c.hangUp()
		c.client.closeStates()
		c.server.removeConnection(c.client.Address)
		_ = c.raw.Close()
		c.queue.close()
	}()

	err := c.open()
	for err == nil {
		err = c.serveNext()
	}
	if errors.Is(err, ErrRefused) || errors.Is(err, protocol.ErrMalformed) || errors.Is(err, protocol.ErrKafkaStorageError) {
		client := fmt.Sprintf("%.200s", c.client.ID) // A stranger's id may have 32 KiB.
		logger.Warn("closing a connection", "remote", c.raw.RemoteAddr().String(), "client", client, "error", err)
		c.queue.drain() // The requests before this one were good.
	}
}

// open does what comes before a connection's first request.
func (c *connection) open() error {
	if c.listener.HasTLS() {
		if err := c.startTLS(); err != nil {
			return err
		}
	}
	if !c.listener.HasSASL() {
		c.login.complete(time.Time{})
	}
	c.reader = bufio.NewReaderSize(c.socket, readAhead)
	return nil
}

// serveNext serves what the connection's login has it expect.
func (c *connection) serveNext() error {
	switch c.login.state {
	case loginFailed:
		return fmt.Errorf("%w: %w", ErrRefused, c.login.failure)
	case exchangingBareTokens:
		return c.serveBareToken()
	}
	return c.serveRequest()
}

// serveBareToken serves a SASL message in a frame of its own, as clients of Kafka 0.10 send it.
func (c *connection) serveBareToken() error {
	_ = c.socket.SetDeadline(c.deadline())
	token, err := wire.ReadFrame(c.reader, nil, c.server.settings.Access.MaxTokenBytes)
	if err != nil {
		return err
	}
	answer := c.login.step(c.ctx, token)
	if c.login.state != loginFailed {
		_, err = c.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	}
	return err
}

// exchange is what a response needs to know of its request.
type exchange struct {
	api           *API
	correlationID int32
	began         time.Time // It is zero unless requests are timed.
}

func (c *connection) serveRequest() error {
	if err := c.awaitUnmute(); err != nil {
		return err
	}
	defer c.releaseMemory()
	api, size, err := c.admit()
	if err != nil {
		return err
	}
	x := exchange{api: api}
	if c.server.config.RequestTime != nil {
		x.began = time.Now()
	}
	hook := c.hookFor(api)
	frame := new([]byte)
	if api.ReusesFrame && hook == nil {
		frame = c.server.takeBuffer()
		defer c.server.returnBuffer(frame)
	}
	*frame, err = wire.ReadFrameBody(c.reader, *frame, size)
	if err != nil {
		return err
	}
	header, req, err := api.decode(*frame)
	c.client.ID, x.correlationID = header.ClientID, header.CorrelationID
	c.client.RequestSize = size
	if err := c.arrive(); err != nil {
		return err
	}
	if api.UnsupportedVersion != nil && errors.Is(err, protocol.ErrUnsupportedVersion) {
		c.queue.drain()
		return c.respond(x, api.UnsupportedVersion())
	} else if err != nil {
		return err
	}
	return c.answer(x, req, hook)
}

// awaitUnmute does not watch for the client to go, as requests with acks=0 that it sent before must
// still be served. So a muted connection counts as idle, which bounds how long a dead one stays.
func (c *connection) awaitUnmute() (err error) {
	until := c.mutedUntil
	if until.IsZero() {
		return nil
	}
	c.mutedUntil = time.Time{}
	if idle := c.idleDeadline(); !idle.IsZero() && idle.Before(until) {
		until, err = idle, os.ErrDeadlineExceeded
	}
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// answer handles a decoded request, and sends or queues its response.
func (c *connection) answer(x exchange, req kmsg.Request, hook seam.Interceptor) (err error) {
	pipelined := x.api.Pipelines != nil && x.api.Pipelines(req)
	if !pipelined {
		c.queue.drain()
	}
	resp := c.handle(x.api, req, hook, pipelined)
	silent := false
	if resp != nil && x.api.Silent != nil {
		silent, err = x.api.Silent(req, resp)
	}
	switch {
	case silent:
	case pipelined && resp != nil && c.queue.mustHold(resp):
		c.enqueue(x, resp)
		return nil
	default:
		err = c.respond(x, resp)
	}
	c.recordTime(x)
	return err
}

func (c *connection) recordTime(x exchange) {
	if !x.began.IsZero() {
		c.server.config.RequestTime.Record(x.api.Key.Name(), time.Since(x.began).Seconds())
	}
}

// admit reads as far as the next request's API, and waits until there is memory for it.
func (c *connection) admit() (*API, int, error) {
	_ = c.socket.SetReadDeadline(c.deadline())
	size, err := wire.ReadFrameSize(c.reader, c.login.frameLimit(c.server.settings.MaxRequestBytes))
	if err != nil {
		return nil, 0, err
	}
	if size < 2 {
		return nil, 0, fmt.Errorf("%w: a request of %d bytes", protocol.ErrMalformed, size)
	}
	prefix, err := c.reader.Peek(2)
	if err != nil {
		return nil, 0, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(prefix))
	api, ok := c.server.apis[key]
	if !ok {
		return nil, 0, fmt.Errorf("%w: this broker does not serve API %d (%s)", ErrRefused, key, key.Name())
	}
	if limit := api.sizeLimit(); size > limit {
		return nil, 0, fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d", ErrRefused, key.Name(), size, limit)
	}
	if err := c.login.allow(api, size); err != nil {
		return nil, 0, err
	}
	if cost := api.memoryCost(size); cost > smallRequest {
		cost = min(cost, c.server.memorySize)
		if err := c.server.memory.Acquire(c.ctx, cost); err != nil {
			return nil, 0, err
		}
		c.held = cost
		_ = c.socket.SetReadDeadline(c.deadline())
	}
	return api, size, nil
}

func (c *connection) releaseMemory() {
	if c.held > 0 {
		c.server.memory.Release(c.held)
		c.held = 0
	}
}

// deadline returns the one for the next read or write.
func (c *connection) deadline() time.Time {
	if c.held > 0 {
		return time.Now().Add(largeRequestTimeout)
	}
	idle := c.idleDeadline()
	if due := c.login.due; !due.IsZero() && (idle.IsZero() || due.Before(idle)) {
		return due
	}
	return idle
}

func (c *connection) idleDeadline() time.Time {
	if idle := c.server.settings.MaxIdle; idle > 0 {
		return time.Now().Add(idle)
	}
	return time.Time{}
}

func (c *connection) handle(api *API, req kmsg.Request, hook seam.Interceptor, pipelined bool) kmsg.Response {
	defer c.stopWatching()
	if api.Intercept != nil {
		hook = api.Intercept(&c.client, req, hook)
	}
	ctx := c.ctx
	switch {
	case api.Parking == ParksForOthers:
		c.releaseMemory()
	case api.Parking == LongPolls && c.held > 0:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, largeRequestTimeout)
		defer cancel()
	}
	if hook != nil || api.Parking == MayPark || api.Parking == ParksForOthers {
		c.watchForHangUp()
	}
	switch {
	case hook != nil:
		return c.serveThrough(ctx, hook, api, req, pipelined)
	case pipelined:
		return api.Serve(ctx, &c.client, req)
	}
	return c.serveToEnd(ctx, api, req)
}

func (c *connection) serveToEnd(ctx context.Context, api *API, req kmsg.Request) kmsg.Response {
	resp := api.Serve(ctx, &c.client, req)
	if pending, ok := resp.(Pending); ok {
		c.watchForHangUp()
		return pending.Await(ctx)
	}
	return resp
}

// watchForHangUp ends c.ctx if the client disconnects. It reads ahead without
// consuming, and so cannot see past a full buffer of pipelined requests.
func (c *connection) watchForHangUp() {
	if c.watcher != nil {
		return
	}
	ended := make(chan struct{})
	c.watcher = ended
	_ = c.socket.SetReadDeadline(time.Time{})
	go func() {
		defer close(ended)
		for {
			if c.reader.Buffered() > 0 && len(c.nextRequest) == 0 {
				c.nextRequest <- struct{}{}
			}
			if c.reader.Buffered() == readAhead {
				return
			}
			if _, err := c.reader.Peek(c.reader.Buffered() + 1); err != nil {
				if !errors.Is(err, os.ErrDeadlineExceeded) {
					c.hangUp()
				}
				return
			}
		}
	}()
}

func (c *connection) stopWatching() {
	if c.watcher != nil {
		_ = c.socket.SetReadDeadline(time.Unix(1, 0))
		<-c.watcher
		c.watcher = nil
		select {
		case <-c.nextRequest:
		default:
		}
	}
}

func (c *connection) respond(x exchange, resp kmsg.Response) error {
	if resp == nil {
		c.queue.drain()
		return ErrUnanswered
	}
	return c.write(x, resp, c.deadline())
}

func (c *connection) write(x exchange, resp kmsg.Response, deadline time.Time) error {
	if c.cross != nil {
		c.cross(true)
	}
	if x.api.Readdress != nil && !c.listener.InterBroker {
		x.api.Readdress(resp, c.listener.Name)
	}
	buffer := c.server.takeBuffer()
	defer c.server.returnBuffer(buffer)
	_ = c.socket.SetWriteDeadline(deadline)
	if streamed, ok := resp.(Streamed); ok {
		return streamed.WriteFrame(c.socket, buffer, x.correlationID)
	}
	frame, err := wire.AppendResponse((*buffer)[:0], resp, x.correlationID)
	if err != nil {
		return fmt.Errorf("%w: its reply cannot be encoded: %w", ErrRefused, err)
	}
	*buffer = frame
	_, err = c.socket.Write(frame)
	return err
}
