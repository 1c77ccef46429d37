package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
)

// This file is where a connection gives way to what a test has put in package seam.

// hookFor returns nil unless a test wants to see the API's next request.
func (c *connection) hookFor(api *API) seam.Interceptor {
	if interceptor := c.server.config.Seams.Interceptor; interceptor != nil {
		return interceptor(api.Key)
	}
	return nil
}

// arrive takes a request across the test's network. It fails if the connection ends on the way.
func (c *connection) arrive() error {
	cross := c.server.config.Seams.Cross
	if cross == nil {
		return nil
	}
	if c.cross == nil {
		clientID := c.client.ID // Responses may be sent while the next request changes it.
		c.cross = func(reply bool) { cross(c.ctx, c.server.config.NodeID, clientID, reply) }
	}
	c.cross(false)
	return c.ctx.Err()
}

func (c *connection) serveThrough(ctx context.Context, hook seam.Interceptor, api *API, req kmsg.Request, pipelined bool) kmsg.Response {
	serve := func(req kmsg.Request) kmsg.Response { return inMemory(c.serveToEnd(ctx, api, req)) }
	offered := seam.Exchange{Node: c.server.config.NodeID, ClientID: c.client.ID, Request: req, Serve: serve, Pass: serve}
	if pipelined {
		offered.Pass = func(req kmsg.Request) kmsg.Response { return api.Serve(ctx, &c.client, req) }
	}
	return hook(c.ctx, offered)
}
