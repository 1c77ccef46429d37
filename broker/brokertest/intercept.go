package brokertest

import (
	"context"
	"runtime/debug"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/protocol"
)

type hook struct {
	wants func(kmsg.Key) bool
	run   func(*Call)
}

// Intercept calls f with every request from now on, until remove is called. It
// is for the faults that have no call of their own, and sees none of the
// requests of Cluster's own methods.
//
// f runs on the connection's goroutine, so calls for different connections
// overlap. To delay a request or a reply it can block, which holds up the later
// requests of that connection; it must give up when Call.Context ends. If f does
// nothing, the request is served. Of several hooks the oldest runs first, and
// serving a request passes it through the newer ones.
func (c *Cluster) Intercept(f func(*Call)) (remove func()) {
	return c.addHook(&hook{wants: func(kmsg.Key) bool { return true }, run: f})
}

func (c *Cluster) addHook(added *hook) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hooks = append(slices.Clone(c.hooks), added)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hooks = slices.DeleteFunc(slices.Clone(c.hooks), func(h *hook) bool { return h == added })
	}
}

func (c *Cluster) interceptor(api kmsg.Key) seam.Interceptor {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[api]++
	var hooks []*hook
	for _, h := range c.hooks {
		if h.wants(api) {
			hooks = append(hooks, h)
		}
	}
	if len(hooks) == 0 && !slices.ContainsFunc(c.reach, func(l reach) bool { return l.healed != nil }) {
		return nil
	}
	return func(ctx context.Context, exchange seam.Exchange) kmsg.Response {
		defer func() {
			if cause := recover(); cause != nil {
				c.t.Errorf("brokertest: panic under a hook: %v\n%s", cause, debug.Stack())
			}
		}()
		if c.isCut(exchange) {
			return nil
		}
		if exchange.ClientID == ownClientID {
			return exchange.Pass(exchange.Request)
		}
		return runHooks(ctx, exchange, hooks)
	}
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
		c.reply = c.served
	}
	return c.served
}

// Reply answers with resp, in the request's version. Unless Serve was called,
// the broker never sees the request.
func (c *Call) Reply(resp kmsg.Response) {
	resp.SetVersion(c.Request.GetVersion())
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
