package broker

// ACLs are enforced around the handlers, which know nothing of them. Each API has
// a guard that passes on what the caller may do and answers the rest as Kafka
// does. Without an authorizer no guard is installed, and so none costs anything.

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// call is a request on its way through a guard.
type call struct {
	rights
	ctx     context.Context
	from    *caller
	handler func(context.Context, *caller, kmsg.Request) kmsg.Response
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

// A guard must not modify its request, which a test's hook may hold.
type guard func(call, kmsg.Request) kmsg.Response

type guards map[kmsg.Key]guard

func addGuard[R kmsg.Request](to guards, g func(call, R) kmsg.Response) {
	var none R // Key does not read its receiver
	to[kmsg.Key(none.Key())] = func(c call, req kmsg.Request) kmsg.Response { return g(c, req.(R)) }
}

func allGuards() guards {
	all := guards{kmsg.ApiVersions: call.serve, kmsg.SASLHandshake: call.serve, kmsg.SASLAuthenticate: call.serve}
	for _, more := range []guards{recordGuards(), groupGuards(), transactionGuards(), topicGuards(), clusterGuards()} {
		maps.Copy(all, more)
	}
	return all
}

// guardAPIs puts each handler behind its guard. One without a guard is for super users alone.
func (n *node) guardAPIs(table map[kmsg.Key]api) {
	if n.settings.access.authorizer == "" {
		return
	}
	all := allGuards()
	for key, row := range table {
		handler, guard := row.serve, all[key]
		row.serve = func(ctx context.Context, from *caller, req kmsg.Request) kmsg.Response {
			switch {
			case from.unrestricted:
				return handler(ctx, from, req)
			case guard == nil:
				return nil
			}
			return guard(call{n.rightsOf(from.Subject), ctx, from, handler}, req)
		}
		table[key] = row
	}
}

// refused is an item of a request that does not reach the handler.
type refused[T any] struct {
	item T
	code int16
}

// screen separates the items for which codeOf returns 0. If that is all, it
// allocates nothing. Otherwise allowed is not nil, which would often mean "all".
func screen[T any](items []T, codeOf func(T) int16) (allowed []T, rest []refused[T]) {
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

// named is screen's test for items that name a topic.
func named[T any](c call, op kmsg.ACLOperation, name func(T) string) func(T) int16 {
	return func(item T) int16 { return unless(c.topic(op, name(item)), topicDenied) }
}

func (c call) screenGroups(op kmsg.ACLOperation, ids []string) ([]string, []refused[string]) {
	return screen(ids, func(id string) int16 { return unless(c.group(op, id), groupDenied) })
}

// addClusterGuard is for requests that need one permission on the cluster.
func addClusterGuard[R kmsg.Request](to guards, op kmsg.ACLOperation, refuse func(req R, why *string) kmsg.Response) {
	addGuard(to, func(c call, req R) kmsg.Response {
		if c.cluster(op) {
			return c.serve(req)
		}
		resp := refuse(req, c.lacking(op, "the cluster"))
		resp.SetVersion(req.GetVersion())
		return resp
	})
}
