package broker

// ACLs are enforced around the handlers, which know nothing of them. Each API has
// a guard that passes on what the caller may do and answers the rest as Kafka
// does. Without an authorizer no guard is installed, and so none costs anything.

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/protocol"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite

	topicDenied       = int16(protocol.ErrTopicAuthorizationFailed)
	groupDenied       = int16(protocol.ErrGroupAuthorizationFailed)
	clusterDenied     = int16(protocol.ErrClusterAuthorizationFailed)
	transactionDenied = int16(protocol.ErrTransactionalIDAuthorizationFailed)
)

// identify records whom a connection has proved itself to be.
func (n *node) identify(from *caller, principal string, isNode bool) {
	from.Principal = principal
	from.unrestricted = isNode || slices.Contains(n.settings.access.superPrincipals(), principal)
}

// rights are what one caller may do, by the ACLs of one moment.
type rights struct {
	node  *node
	who   acl.Subject
	rules *acl.Set
	quiet bool // a refusal is no news: it only filters a list, or another right may yet do
}

func (n *node) rightsOf(who acl.Subject) rights {
	return rights{node: n, who: who, rules: &n.view.Access().Rules}
}

func (r rights) quietly() rights {
	r.quiet = true
	return r
}

func (r rights) may(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	verdict := r.rules.Decide(r.who, op, kind, name)
	if verdict == acl.Allowed || verdict == acl.Unruled && r.node.settings.access.allowUnruled {
		return true
	}
	if !r.quiet && r.node.denials.Allow() {
		r.node.logger.Warn("denied by the ACLs", "principal", r.who.Principal, "host", r.who.Address,
			"operation", op.String(), "type", kind.String(), "name", name[:min(len(name), 300)])
	}
	return false
}

func (r rights) topic(op kmsg.ACLOperation, name string) bool {
	return r.may(op, kmsg.ACLResourceTypeTopic, name)
}

func (r rights) group(op kmsg.ACLOperation, id string) bool {
	return r.may(op, kmsg.ACLResourceTypeGroup, id)
}

func (r rights) transaction(op kmsg.ACLOperation, id string) bool {
	return r.may(op, kmsg.ACLResourceTypeTransactionalId, id)
}

func (r rights) cluster(op kmsg.ACLOperation) bool {
	return r.may(op, kmsg.ACLResourceTypeCluster, acl.ClusterName)
}

// topicCode is 0 if the operation is allowed. An id that is not known is refused
// here, since the handler might know it a moment later.
func (r rights) topicCode(op kmsg.ACLOperation, ref topicRef) int16 {
	if ref = r.node.resolve(ref); ref.byID && ref.name == "" {
		return int16(protocol.ErrUnknownTopicID)
	}
	return unless(r.topic(op, ref.name), topicDenied)
}

func unless(allowed bool, code int16) int16 {
	if allowed {
		return 0
	}
	return code
}

// narrow takes what the caller may not do out of a handler's set of authorized operations.
func (r rights) narrow(operations *int32, kind kmsg.ACLResourceType, name string) {
	for op := opRead; op <= opIdempotentWrite && *operations > 0; op++ { // negative if they were not asked for
		if *operations&(1<<op) != 0 && !r.quietly().may(op, kind, name) {
			*operations &^= 1 << op
		}
	}
}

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
