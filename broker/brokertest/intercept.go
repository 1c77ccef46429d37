package brokertest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

type hook struct {
	wants func(kmsg.Key) bool
	run   func(*Call)
}

// hookList is the hooks that are in place, with a count of the requests that have come by.
type hookList struct {
	mu       sync.Mutex
	all      []*hook // It is replaced, and never modified.
	requests map[kmsg.Key]int
}

func (l *hookList) add(added *hook) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(slices.Clone(l.all), added)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.all = slices.DeleteFunc(slices.Clone(l.all), func(h *hook) bool { return h == added })
	}
}

// forRequest counts a request, and returns the hooks that want it.
func (l *hookList) forRequest(api kmsg.Key) (hooks []*hook) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests[api]++
	for _, h := range l.all {
		if h.wants(api) {
			hooks = append(hooks, h)
		}
	}
	return hooks
}

// traffic says what the nodes have been asked, for a test that waited for something else.
func (l *hookList) traffic() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.requests) == 0 {
		return "the cluster has had no request"
	}
	var counts []string
	for _, key := range slices.Sorted(maps.Keys(l.requests)) {
		counts = append(counts, fmt.Sprintf("%d %s", l.requests[key], key.Name()))
	}
	return "the cluster's requests, its own included, were " + strings.Join(counts, ", ")
}

func runHooks(ctx context.Context, exchange seam.Exchange, hooks []*hook) kmsg.Response {
	if len(hooks) == 0 {
		return exchange.Pass(withOwnRecords(exchange.Request))
	}
	call := &Call{Request: exchange.Request, ClientID: exchange.ClientID, Node: exchange.Node, ctx: ctx, exchange: exchange, later: hooks[1:]}
	hooks[0].run(call)
	if !call.dropped && call.reply == nil {
		exchange.Request = call.Request
		return runHooks(ctx, exchange, hooks[1:])
	}
	if call.dropped {
		return nil
	}
	return call.reply
}

// withOwnRecords keeps the offsets that the log writes into a batch out of the request that hooks see.
func withOwnRecords(req kmsg.Request) kmsg.Request {
	original, ok := req.(*kmsg.ProduceRequest)
	if !ok {
		return req
	}
	produce := *original
	produce.Topics = slices.Clone(produce.Topics)
	for i := range produce.Topics {
		partitions := slices.Clone(produce.Topics[i].Partitions)
		for j := range partitions {
			partitions[j].Records = slices.Clone(partitions[j].Records)
		}
		produce.Topics[i].Partitions = partitions
	}
	return &produce
}

// Call is one request on its way through a hook. Its methods are for the hook's
// own goroutine, until the hook returns.
type Call struct {
	// Request may be edited before it is served, and kept afterwards.
	Request  kmsg.Request
	ClientID string
	// Node is the id of the node that received the request.
	Node int32

	ctx      context.Context
	exchange seam.Exchange
	later    []*hook
	served   kmsg.Response
	reply    kmsg.Response
	dropped  bool
}

// Context ends when the client disconnects or the broker stops.
func (c *Call) Context() context.Context { return c.ctx }

// Serve has the broker handle the request now, if it has not yet. The client
// gets the response, with any edits, when the hook returns.
func (c *Call) Serve() kmsg.Response {
	if c.served == nil {
		c.exchange.Request, c.exchange.Pass = c.Request, c.exchange.Serve
		c.served = runHooks(c.ctx, c.exchange, c.later)
		if c.served == nil {
			c.served, c.dropped = c.Request.ResponseKind(), true
		}
		wire.CompleteTopics(c.Request, c.served)
		c.reply = c.served
	}
	return c.served
}

// Reply answers with resp, in the request's version. Unless Serve was called,
// the broker never sees the request.
func (c *Call) Reply(resp kmsg.Response) {
	resp.SetVersion(c.Request.GetVersion())
	wire.CompleteTopics(c.Request, resp)
	c.reply = resp
}

// Fail answers with code for the request and for each topic, partition or group
// in it. After Serve, it reports a failure for work that was done.
func (c *Call) Fail(code protocol.Error) {
	if req, ok := c.Request.(*kmsg.MetadataRequest); ok {
		c.failMetadata(*req, code)
		return
	}
	c.Reply(failure(c.Request, code))
}

// Drop closes the connection without a reply. After Serve, the work is done and
// the client cannot know it.
func (c *Call) Drop() { c.dropped = true }

// failMetadata starts from the real answer, because clients ignore one without brokers.
func (c *Call) failMetadata(req kmsg.MetadataRequest, code protocol.Error) {
	req.Version, req.AllowAutoTopicCreation = max(req.Version, 4), false
	resp, ok := c.exchange.Serve(&req).(*kmsg.MetadataResponse)
	if !ok { // the node has left the cluster
		c.Drop()
		return
	}
	if code == protocol.ErrRebootstrapRequired {
		resp.ErrorCode = int16(code)
	}
	for i := range resp.Topics {
		resp.Topics[i].ErrorCode, resp.Topics[i].Partitions = int16(code), nil
	}
	c.Reply(resp)
}
