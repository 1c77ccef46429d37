package api

// ACLs are enforced around the handlers, which know nothing of them. Each API has
// a guard that passes on what the client may do and answers the rest as Kafka
// does. Without an authorizer no guard is installed, and so none costs anything.
// A guard must not modify its request, which a test's hook may hold.

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

// call is a request on its way through a guard.
type call struct {
	rights
	ctx     context.Context
	from    *server.Client
	handler server.Handler
}

// serve returns nil if the handler closes the connection.
func (c call) serve(req kmsg.Request) kmsg.Response { return c.handler(c.ctx, c.from, req) }

// amend serves a request, and lets edit change the response.
func amend[R kmsg.Response](c call, req kmsg.Request, edit func(R)) kmsg.Response {
	resp := c.serve(req)
	if resp != nil {
		edit(resp.(R))
	}
	return resp
}

// guarded returns a row's handler behind its guard.
func guarded(a *authorizer, r row) server.Handler {
	return func(ctx context.Context, from *server.Client, req kmsg.Request) kmsg.Response {
		if from.Unrestricted {
			return r.Serve(ctx, from, req)
		}
		return r.guard(call{a.rightsOf(from.Subject), ctx, from, r.Serve}, req)
	}
}

// allowAnyone is the guard of an API that needs no permission.
func allowAnyone[R kmsg.Request](c call, req R) kmsg.Response { return c.serve(req) }

// needsOnCluster returns the guard of an API that needs one permission on the cluster.
func needsOnCluster[R kmsg.Request](op kmsg.ACLOperation, refuse func(req R, why *string) kmsg.Response) func(call, R) kmsg.Response {
	return func(c call, req R) kmsg.Response {
		if c.cluster(op) {
			return c.serve(req)
		}
		resp := refuse(req, c.lacking(op, "the cluster"))
		resp.SetVersion(req.GetVersion())
		return resp
	}
}

// refused is an item of a request that does not reach the handler.
type refused[T any] struct {
	item T
	code int16
}

// splitRefused separates the items for which codeOf returns 0. If that is all, it
// allocates nothing. Otherwise allowed is not nil, which would often mean "all".
func splitRefused[T any](items []T, codeOf func(T) int16) (allowed []T, rest []refused[T]) {
	for i, item := range items {
		switch code := codeOf(item); {
		case code != 0 && rest == nil:
			allowed = append(make([]T, 0, i), items[:i]...)
			fallthrough
		case code != 0:
			rest = append(rest, refused[T]{item, code})
		case rest != nil:
			allowed = append(allowed, item)
		}
	}
	if rest == nil {
		return items, nil
	}
	return allowed, rest
}

// serveIf is for requests that are allowed or refused whole.
func (c call) serveIf(allowed bool, req kmsg.Request, refusal kmsg.Response) kmsg.Response {
	if allowed {
		return c.serve(req)
	}
	refusal.SetVersion(req.GetVersion())
	return refusal
}

func (c call) asMember(group string, req kmsg.Request, refusal kmsg.Response) kmsg.Response {
	return c.serveIf(c.group(opRead, group), req, refusal)
}

// named is the test of splitRefused for items that name a topic.
func named[T any](c call, op kmsg.ACLOperation, name func(T) string) func(T) int16 {
	return func(item T) int16 { return unless(c.topic(op, name(item)), topicDenied) }
}

func (c call) splitRefusedGroups(op kmsg.ACLOperation, ids []string) ([]string, []refused[string]) {
	return splitRefused(ids, func(id string) int16 { return unless(c.group(op, id), groupDenied) })
}
