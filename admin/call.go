package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Every method is a call: some keys (topics, partitions, groups), a way to find
// the node for each, and an exchange with one node about its share of them. A
// call goes in rounds. Each round routes the keys that are left and asks their
// nodes side by side; a key is left for the next if its failure is retriable.

// maxKeys keeps one request, and the broker's work on it, small.
const maxKeys = 500

var (
	errClosed     = fmt.Errorf("admin: %w", conn.ErrClosed)
	errUnanswered = errors.New("the broker's answer leaves it out")
)

// none is the result of a change, and the key of a call that has only one.
type none = struct{}

type call[K comparable, V any] struct {
	route router[K]
	// ask sets the result of each of x.keys. Its error stands for those that have none.
	ask func(ctx context.Context, x *exchange[K, V]) error
	// applied, if set, says whether a refusal shows that an earlier attempt, whose answer was lost, took effect.
	applied func(K, error) bool
}

// exchange is one attempt at one node.
type exchange[K comparable, V any] struct {
	admin   *Admin
	node    metadata.Node
	keys    []K
	done    map[K]V
	failed  map[K]error
	inDoubt bool // It is set if a request may have arrived and has no answer.
}

// send makes one request of the exchange's node.
func send[R kmsg.Response, K comparable, V any](ctx context.Context, x *exchange[K, V], req kmsg.Request) (resp R, err error) {
	if timed, ok := req.(interface{ SetTimeout(int32) }); ok {
		// The timeout is below the connection's own, so that a slow broker answers before that ends.
		timed.SetTimeout(int32(min(x.admin.client.RequestTimeout().Milliseconds()*5/6+1, math.MaxInt32)))
	}
	to, err := x.admin.pool.Conn(ctx, x.node)
	if err != nil {
		return resp, markRetriable(err)
	}
	reply, err := x.admin.client.Do(ctx, to, req, conn.Options{})
	switch {
	case err == nil:
		return reply.(R), nil
	case to.Err() == nil && ctx.Err() == nil: // The request cannot be encoded.
		return resp, err
	}
	x.inDoubt = x.inDoubt || !errors.Is(err, conn.ErrNotSent)
	return resp, markRetriable(err)
}

// require fails unless the exchange's node takes a version of an API. An older one would leave out a field that matters.
func (x *exchange[K, V]) require(ctx context.Context, api kmsg.Key, version int16, why string) error {
	to, err := x.admin.pool.Conn(ctx, x.node)
	if err != nil {
		return markRetriable(err)
	}
	if newest, err := to.Version(api); err != nil || newest < version {
		return cmp.Or(err, error(messageError{protocol.ErrUnsupportedVersion, why}))
	}
	return nil
}

// setResult records a key's outcome: value if err is nil.
func (x *exchange[K, V]) setResult(key K, value V, err error) {
	if err != nil {
		x.failed[key] = err
	} else {
		x.done[key] = value
	}
}

// retriableError marks a failure that may not recur in another round.
type retriableError struct{ error }

func (p retriableError) Unwrap() error { return p.error }

// markRetriable marks the failure of a connection.
func markRetriable(err error) error {
	if !core.Retriable(err) {
		return err
	}
	return retriableError{err}
}

func isRetriable(err error) bool {
	if errors.Is(err, ErrMaybeApplied) {
		return false
	}
	if _, ok := errors.AsType[retriableError](err); ok {
		return true
	}
	code, _ := errors.AsType[protocol.Error](err)
	return core.RetriableForAdmin(code)
}

// mayHaveApplied reports whether a controller may answer with err for a change that is made all the same.
func mayHaveApplied(err error) bool {
	return errors.Is(err, protocol.ErrRequestTimedOut) || errors.Is(err, protocol.ErrNotController) || errors.Is(err, protocol.ErrKafkaStorageError)
}

// run returns each key in one of its two maps.
func (c call[K, V]) run(ctx context.Context, a *Admin, keys []K) (done map[K]V, failed map[K]error) {
	ctx, cancel := a.withDeadline(ctx)
	defer cancel()
	done, failed = map[K]V{}, map[K]error{}
	inDoubt := map[K]bool{}
	left := core.Distinct(keys)
	_ = core.Retry{Rule: isRetriable}.Do(ctx, func(ctx context.Context) error { // Each key keeps its own error.
		if len(left) == 0 || a.lifetime.Err() != nil {
			return nil
		}
		for _, x := range c.round(ctx, a, left) {
			for _, key := range x.keys {
				err := x.failed[key]
				switch {
				case err == nil || inDoubt[key] && c.applied != nil && c.applied(key, err):
					done[key] = x.done[key]
					delete(failed, key)
				case failed[key] == nil || ctx.Err() == nil || !isRetriable(err): // An ended context must not hide the real cause.
					failed[key] = err
				}
				inDoubt[key] = inDoubt[key] || x.inDoubt || mayHaveApplied(err)
			}
		}
		left = slices.DeleteFunc(left, func(key K) bool { return !isRetriable(failed[key]) })
		if len(left) == 0 {
			return nil
		}
		a.client.RequestRefresh() // Refreshes without news move the client off a broker that is cut off.
		return failed[left[0]]
	})
	for _, key := range left {
		failed[key] = a.finalError(ctx, failed[key])
	}
	return done, failed
}

// round returns exchanges that between them have a result for every key.
func (c call[K, V]) round(ctx context.Context, a *Admin, keys []K) []*exchange[K, V] {
	unrouted := &exchange[K, V]{failed: map[K]error{}}
	shares := map[metadata.Node][]K{}
	nodeOf := c.route(ctx, a, keys)
	for _, key := range keys {
		if node, err := nodeOf(key); err != nil {
			unrouted.keys, unrouted.failed[key] = append(unrouted.keys, key), err
		} else {
			shares[node] = append(shares[node], key)
		}
	}
	exchanges := []*exchange[K, V]{unrouted}
	var asking sync.WaitGroup
	for node, share := range shares {
		first := len(exchanges)
		for chunk := range slices.Chunk(share, maxKeys) {
			exchanges = append(exchanges, &exchange[K, V]{admin: a, node: node, keys: chunk, done: map[K]V{}, failed: map[K]error{}})
		}
		inTurn := exchanges[first:]
		asking.Go(func() {
			for _, x := range inTurn {
				x.failRest(c.ask(ctx, x))
			}
		})
	}
	asking.Wait()
	return exchanges
}

func (x *exchange[K, V]) failRest(err error) {
	if err == nil {
		err = errUnanswered
	}
	for _, key := range x.keys {
		if _, ok := x.done[key]; !ok && x.failed[key] == nil {
			x.failed[key] = err
		}
	}
}

// change runs a call that has no results.
func (c call[K, V]) change(ctx context.Context, a *Admin, op string, keys []K) error {
	_, failed := c.run(ctx, a, keys)
	return errorOf(op, failed)
}

// askOnce is a call with one key, whose failure is the call's.
func askOnce[V any](ctx context.Context, a *Admin, op string, route router[none], ask func(context.Context, *exchange[none, V]) (V, error)) (V, error) {
	done, failed := call[none, V]{route: route, ask: func(ctx context.Context, x *exchange[none, V]) error {
		value, err := ask(ctx, x)
		x.setResult(none{}, value, err)
		return nil
	}}.run(ctx, a, []none{{}})
	if err := failed[none{}]; err != nil {
		return done[none{}], fmt.Errorf("%s: %w", op, err)
	}
	return done[none{}], nil
}

func keysOf[K comparable, V any](m map[K]V) []K { return slices.Collect(maps.Keys(m)) }

// inOrder returns the values that m has for keys.
func inOrder[K comparable, V any](m map[K]V, keys []K) (values []V) {
	for _, key := range core.Distinct(keys) {
		if value, ok := m[key]; ok {
			values = append(values, value)
		}
	}
	return values
}
