package broker

// One goroutine serves a connection: it reads a request, handles it and writes
// the reply before it reads the next. That keeps replies in order, bounds a
// connection's memory to one request, and costs no hand-over between goroutines.
// Only while a request is parked does a second goroutine read ahead, to learn
// of a client that has gone. The exception is a Produce that waits for
// followers: see pipeline.go.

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

const (
	readAhead = 16 << 10
	// A request that needs no more memory than this never waits for the shared budget.
	smallRequest = 2 << 20
	// largeRequestTimeout is how long a larger one may take to arrive, stay parked
	// or be answered, since a client must not hold a share of the budget for ever.
	largeRequestTimeout = time.Minute
)

// errRefused marks the reasons to close a connection that are worth a warning.
var errRefused = errors.New("request refused")

// errUnanswered closes a connection in place of a reply.
var errUnanswered = errors.New("the request is answered by closing the connection")

// caller is who sent a request.
type caller struct {
	clientID string
	host     string
	acl.Subject
	unrestricted bool // by ACLs: a super user or a node
	listener     *listener
	login        login
	// askedMetadata says that the connection has had an answer to Metadata.
	askedMetadata  bool
	fetchSession   *fetchSession // nil if it has none
	mayKeepSession bool
	// refuseFetch, if not nil, returns the error code for a topic that the caller may not read.
	refuseFetch func(topicRef) int16
	// parking must be called before a wait that should end if the client goes.
	parking func()
	// nextRequest receives, after parking, once the client has begun to send another request.
	nextRequest chan struct{}
}

type connection struct {
	*server
	raw     net.Conn // under any TLS. Closing it never waits.
	socket  net.Conn
	reader  *bufio.Reader
	ctx     context.Context
	hangUp  context.CancelFunc
	from    caller
	watcher chan struct{} // closed when watchForHangUp's goroutine ends; nil if there is none
	held    int64         // of server.memory
	queue   replyQueue
	cross   func(reply bool) // a test's network; set at the first request
}

func (s *server) serve(socket net.Conn, l *listener, from netip.Addr) {
	c := &connection{server: s, raw: socket, socket: socket}
	c.from.listener, c.from.Address = l, from
	c.ctx, c.hangUp = context.WithCancel(s.node.ctx)
	c.from.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	c.from.parking, c.from.nextRequest = c.watchForHangUp, make(chan struct{}, 1)
	release := context.AfterFunc(s.node.ctx, func() { _ = socket.Close() })
	defer func() {
		if cause := recover(); cause != nil {
			s.node.logger.Error("a request panicked; closing its connection", "panic", cause, "stack", string(debug.Stack()))
		}
		release()
		c.hangUp()
		s.node.endSession(&c.from)
		s.leave(from)
		_ = socket.Close()
		c.queue.close()
	}()

	err := c.open()
	for err == nil {
		err = c.serveNext()
	}
	if errors.Is(err, errRefused) || errors.Is(err, protocol.ErrMalformed) || errors.Is(err, protocol.ErrKafkaStorageError) {
		client := fmt.Sprintf("%.200s", c.from.clientID) // a stranger's may be 32 KiB
		s.node.logger.Warn("closing a connection", "remote", socket.RemoteAddr().String(), "client", client, "error", err)
		c.queue.drain() // the requests before this one were good
	}
}

func (c *connection) serveRequest() error {
	defer c.releaseMemory()
	api, size, err := c.admit()
	if err != nil {
		return err
	}
	var began time.Time
	if c.node.metrics.requestTime != nil {
		began = time.Now()
	}
	var intercept seam.Interceptor
	if c.node.seams.Interceptor != nil {
		intercept = c.node.seams.Interceptor(api.key)
	}
	// Requests alias their frame. Only Produce is known to keep none of it.
	frame := new([]byte)
	if api.key == kmsg.Produce && intercept == nil {
		frame = c.takeBuffer()
		defer c.returnBuffer(frame)
	}
	*frame, err = wire.ReadFrameBody(c.reader, *frame, size)
	if err != nil {
		return err
	}
	header, req, err := api.decode(*frame)
	c.from.clientID = header.ClientID
	if err := c.arrive(); err != nil {
		return err
	}
	if errors.Is(err, protocol.ErrUnsupportedVersion) && api.key == kmsg.ApiVersions {
		c.queue.drain()
		return c.reply(api.refuseVersion(), header.CorrelationID)
	} else if err != nil {
		return err
	}

	produce, isProduce := req.(*kmsg.ProduceRequest)
	pipelined := isProduce && mayPipeline(produce)
	if !pipelined {
		c.queue.drain()
	}
	resp := c.handle(api, req, intercept, pipelined)
	switch {
	case isProduce && produce.Acks == 0 && resp != nil:
		err = checkUnacknowledged(resp)
	case pipelined && resp != nil && c.enqueue(queuedReply{resp, header.CorrelationID, began}):
		return nil
	default:
		err = c.reply(resp, header.CorrelationID)
	}
	c.recordTime(api.key, began)
	return err
}

func (c *connection) recordTime(key kmsg.Key, began time.Time) {
	if !began.IsZero() {
		c.node.metrics.requestTime.Record(key.Name(), time.Since(began).Seconds())
	}
}

// admit reads as far as the next request's API, and waits until there is memory for it.
func (c *connection) admit() (api, int, error) {
	_ = c.socket.SetReadDeadline(c.deadline())
	size, err := wire.ReadFrameSize(c.reader, c.frameLimit())
	if err != nil {
		return api{}, 0, err
	}
	if size < 2 {
		return api{}, 0, fmt.Errorf("%w: a request of %d bytes", protocol.ErrMalformed, size)
	}
	prefix, err := c.reader.Peek(2)
	if err != nil {
		return api{}, 0, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(prefix))
	found, ok := c.apis[key]
	if !ok {
		return api{}, 0, fmt.Errorf("%w: this broker does not serve API %d (%s)", errRefused, key, key.Name())
	}
	if limit := found.sizeLimit(); size > limit {
		return api{}, 0, fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d", errRefused, key.Name(), size, limit)
	}
	if err := c.checkSession(key, size); err != nil {
		return api{}, 0, err
	}
	if cost := found.memoryCost(size); cost > smallRequest {
		cost = min(cost, c.memorySize)
		if err := c.memory.Acquire(c.ctx, cost); err != nil {
			return api{}, 0, err
		}
		c.held = cost
		_ = c.socket.SetReadDeadline(c.deadline())
	}
	return found, size, nil
}

func (c *connection) releaseMemory() {
	if c.held > 0 {
		c.memory.Release(c.held)
		c.held = 0
	}
}

// deadline is for the next read or write.
func (c *connection) deadline() time.Time {
	if c.held > 0 {
		return time.Now().Add(largeRequestTimeout)
	}
	idle := c.idleDeadline()
	if due := c.from.login.due; !due.IsZero() && (idle.IsZero() || due.Before(idle)) {
		return due
	}
	return idle
}

func (c *connection) idleDeadline() time.Time {
	if idle := c.node.settings.maxIdle; idle > 0 {
		return time.Now().Add(idle)
	}
	return time.Time{}
}

func (c *connection) handle(api api, req kmsg.Request, intercept seam.Interceptor, pipelined bool) kmsg.Response {
	defer c.stopWatching()
	if api.key == kmsg.JoinGroup || api.key == kmsg.SyncGroup {
		c.releaseMemory() // they wait for other members' requests, which may need it
	}
	if fetch, ok := req.(*kmsg.FetchRequest); ok {
		intercept = c.interceptFetch(fetch, intercept)
	}
	ctx := c.ctx
	if c.held > 0 && api.key == kmsg.Fetch {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, largeRequestTimeout)
		defer cancel()
	}
	// The two hot handlers say when they park. Any other may at any time.
	if intercept != nil || api.key != kmsg.Produce && api.key != kmsg.Fetch {
		c.watchForHangUp()
	}
	switch {
	case intercept != nil:
		return intercept(c.ctx, c.exchange(ctx, api, req, pipelined))
	case pipelined:
		return api.serve(ctx, &c.from, req)
	}
	return c.serveToEnd(ctx, api, req)
}

func (c *connection) serveToEnd(ctx context.Context, api api, req kmsg.Request) kmsg.Response {
	resp := api.serve(ctx, &c.from, req)
	if reply, ok := resp.(*produceReply); ok {
		c.watchForHangUp()
		return reply.await(ctx)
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
			if c.reader.Buffered() > 0 && len(c.from.nextRequest) == 0 {
				c.from.nextRequest <- struct{}{}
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
		case <-c.from.nextRequest:
		default:
		}
	}
}

func (c *connection) reply(resp kmsg.Response, correlationID int32) error {
	if resp == nil {
		c.queue.drain()
		return errUnanswered
	}
	return c.write(resp, correlationID, c.deadline())
}

func (c *connection) write(resp kmsg.Response, correlationID int32, deadline time.Time) error {
	if c.cross != nil {
		c.cross(true)
	}
	if !c.from.listener.interNode {
		c.readdress(resp)
	}
	buffer := c.takeBuffer()
	defer c.returnBuffer(buffer)
	_ = c.socket.SetWriteDeadline(deadline)
	if fetched, ok := resp.(*fetchReply); ok {
		defer fetched.release()
		return fetched.writeTo(c.socket, buffer, correlationID)
	}
	frame, err := wire.AppendResponse((*buffer)[:0], resp, correlationID)
	if err != nil {
		return fmt.Errorf("%w: its reply cannot be encoded: %w", errRefused, err)
	}
	*buffer = frame
	_, err = c.socket.Write(frame)
	return err
}
