package broker

// Where a node and its connections give way to what a test has put in package seam.

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
)

// arrive takes a request across the test's network. It fails if the connection ends on the way.
func (c *connection) arrive() error {
	cross := c.node.seams.Cross
	if cross == nil {
		return nil
	}
	if c.cross == nil {
		clientID := c.from.clientID // replies may be sent while the next request changes it
		c.cross = func(reply bool) { cross(c.ctx, c.node.id, clientID, reply) }
	}
	c.cross(false)
	return c.ctx.Err()
}

func (c *connection) exchange(ctx context.Context, api api, req kmsg.Request, pipelined bool) seam.Exchange {
	serve := func(req kmsg.Request) kmsg.Response { return materialised(c.serveToEnd(ctx, api, req)) }
	exchange := seam.Exchange{Node: c.node.id, ClientID: c.from.clientID, Request: req, Serve: serve, Pass: serve}
	if pipelined {
		exchange.Pass = func(req kmsg.Request) kmsg.Response { return api.serve(ctx, &c.from, req) }
	}
	return exchange
}

func materialised(resp kmsg.Response) kmsg.Response {
	if reply, ok := resp.(*fetchReply); ok {
		return reply.materialise()
	}
	return resp
}

// ask serves a request, other than Produce, that has no connection.
func (s *server) ask(ctx context.Context, req kmsg.Request) kmsg.Response {
	s.asking.RLock()
	defer s.asking.RUnlock()
	api, ok := s.apis[kmsg.Key(req.Key())]
	if !ok || s.node.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.node.ctx, cancel)()
	return materialised(api.serve(ctx, &caller{clientID: "brokertest", host: "127.0.0.1", unrestricted: true, parking: func() {}}, req))
}

// awaitAsks must be called after the node's context has ended.
func (s *server) awaitAsks() {
	s.asking.Lock()
	defer s.asking.Unlock()
}
