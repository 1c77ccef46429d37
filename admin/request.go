package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// ErrMaybeApplied reports a request that may have reached its node, and has no answer.
var ErrMaybeApplied = errors.New("the request may have arrived, so it was not sent again")

// Target is the node that [Admin.RequestTo] asks. The zero value is any node.
type Target struct{ route router[none] }

// ToNode is the node with an id.
func ToNode(id int32) Target { return targetOf(toNodes, nodeID(id)) }

// ToController is the node that takes administrative requests.
func ToController() Target { return Target{toController[none]} }

// ToLeader is a partition's leader.
func ToLeader(partition metadata.TopicPartition) Target { return targetOf(toLeaders, partition) }

// ToGroupCoordinator is a group's coordinator.
func ToGroupCoordinator(group string) Target { return targetOf(toCoordinators(core.OfGroup), group) }

// ToTransactionCoordinator is a transactional id's coordinator.
func ToTransactionCoordinator(id string) Target {
	return targetOf(toCoordinators(core.OfTransaction), id)
}

func targetOf[K comparable](route router[K], key K) Target {
	return Target{func(ctx context.Context, a *Admin, _ []none) func(none) (metadata.Node, error) {
		nodeOf := route(ctx, a, []K{key})
		return func(none) (metadata.Node, error) { return nodeOf(key) }
	}}
}

// usualTarget returns the coordinator of the first group or transactional id that req
// names, the controller for a request that is meant for it, and otherwise any node.
func usualTarget(req kmsg.Request) Target {
	switch req := req.(type) {
	case kmsg.AdminRequest:
		return ToController()
	case *kmsg.OffsetFetchRequest:
		if len(req.Groups) > 0 {
			return ToGroupCoordinator(req.Groups[0].Group)
		}
		return ToGroupCoordinator(req.Group)
	case *kmsg.DescribeShareGroupOffsetsRequest:
		if len(req.Groups) > 0 {
			return ToGroupCoordinator(req.Groups[0].GroupID)
		}
	case kmsg.GroupCoordinatorRequest, *kmsg.ConsumerGroupDescribeRequest, *kmsg.StreamsGroupDescribeRequest:
		if group := firstText(req, "Group", "GroupID", "Groups", "GroupIDs"); group != "" {
			return ToGroupCoordinator(group)
		}
	case kmsg.TxnCoordinatorRequest, *kmsg.DescribeTransactionsRequest:
		if id := firstText(req, "TransactionalID", "TransactionalIDs"); id != "" {
			return ToTransactionCoordinator(id)
		}
	}
	return Target{}
}

// firstText returns the first string in any of req's fields with these names. The
// requests of kmsg say which kind of coordinator they are for, but not for which key.
func firstText(req kmsg.Request, fields ...string) (text string) {
	for _, name := range fields {
		field := reflect.ValueOf(req).Elem().FieldByName(name)
		if !field.IsValid() {
			continue
		}
		switch value := field.Interface().(type) {
		case string:
			text = cmp.Or(text, value)
		case *string:
			if value != nil {
				text = cmp.Or(text, *value)
			}
		case []string:
			text = cmp.Or(text, cmp.Or(value...))
		}
	}
	return text
}

// ownCopy returns a request whose version can be set without touching the caller's.
func ownCopy(req kmsg.Request) (kmsg.Request, error) {
	given := reflect.ValueOf(req)
	if given.Kind() != reflect.Pointer || given.IsNil() || given.Elem().Kind() != reflect.Struct {
		return nil, fmt.Errorf("the request must be a pointer to one of kmsg's: %w", protocol.ErrInvalidRequest)
	}
	copied := reflect.New(given.Type().Elem())
	copied.Elem().Set(given.Elem())
	req = copied.Interface().(kmsg.Request)
	switch req := req.(type) {
	case *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest:
		return nil, fmt.Errorf("the connection logs in by itself, with Config.SASL: %w", protocol.ErrInvalidRequest)
	case *kmsg.ProduceRequest:
		if req.Acks == 0 {
			return nil, fmt.Errorf("a Produce request with Acks 0 gets no response; set Acks to -1 or 1: %w", protocol.ErrInvalidRequest)
		}
	case *kmsg.ApiVersionsRequest:
		conn.NameSoftware(req)
		if req.ClusterID == nil {
			req.NodeID = -1 // Brokers refuse one of the two without the other.
		}
	}
	return req, nil
}

// parkedFor returns how long a broker may hold req before it answers.
func parkedFor(req kmsg.Request) time.Duration {
	var millis int32
	switch req := req.(type) {
	case kmsg.TimeoutRequest:
		millis = req.Timeout()
	case *kmsg.FetchRequest:
		millis = req.MaxWaitMillis
	case *kmsg.ShareFetchRequest:
		millis = req.MaxWaitMillis
	case *kmsg.JoinGroupRequest:
		millis = max(req.RebalanceTimeoutMillis, req.SessionTimeoutMillis)
	}
	return time.Duration(max(millis, 0)) * time.Millisecond
}

// sendOnce tries again only while nothing of req has been written.
func sendOnce(ctx context.Context, a *Admin, to Target, req kmsg.Request) (kmsg.Response, error) {
	newest := min(wire.LastVersionFor(req), cmp.Or(req.GetVersion(), math.MaxInt16))
	if to.route == nil {
		to.route = toAnyNode
	}
	return askOnce(ctx, a, "send "+kmsg.NameForKey(req.Key()), to.route, func(ctx context.Context, x *exchange[none, kmsg.Response]) (kmsg.Response, error) {
		c, err := a.pool.Conn(ctx, x.node)
		if err != nil {
			return nil, markRetriable(err)
		}
		version, err := c.NewestOffered(kmsg.Key(req.Key()), newest)
		if err != nil {
			return nil, err
		}
		req.SetVersion(version)
		resp, err := c.Do(ctx, req, conn.Options{KeepVersion: true, Wait: parkedFor(req)})
		switch {
		case err == nil:
			return resp, nil
		case errors.Is(err, conn.ErrNotSent):
			return nil, markRetriable(err)
		case c.Err() == nil && ctx.Err() == nil: // The request cannot be encoded.
			return nil, err
		}
		return nil, doubtError{err}
	})
}

// doubtError is the failure of a request that must not be repeated, whatever its cause.
type doubtError struct{ cause error }

func (e doubtError) Error() string   { return e.cause.Error() + "; " + ErrMaybeApplied.Error() }
func (e doubtError) Unwrap() []error { return []error{ErrMaybeApplied, e.cause} }
