package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
)

const (
	// dialStagger is how long one address has to answer before the next is tried beside it.
	dialStagger = 250 * time.Millisecond
	// mistakeGrace is how long silent addresses may hold up the news that another has refused the client's settings.
	mistakeGrace = 2 * time.Second
)

// anyNode is the connection for requests that any broker can answer. It stays
// with a broker for as long as that one works.
type anyNode struct {
	client   *Client
	redialer *redialer
	// suspect is the connection that last let a request down.
	suspect atomic.Pointer[conn.Conn]
	// seedsOnly is set when a broker has told the client to bootstrap again.
	seedsOnly atomic.Bool

	mu sync.Mutex // It guards avoided.
	// avoided holds the addresses to try last, the worst at the end, until a refresh
	// succeeds. With only the latest, two brokers that shake hands and
	// then fail would take turns, and no third be tried.
	avoided []string
}

func newAnyNode(c *Client) *anyNode {
	return &anyNode{client: c, redialer: newRedialer(c.ctx, &c.silence)}
}

func (a *anyNode) conn(ctx context.Context) (*conn.Conn, error) {
	return a.redialer.get(ctx, func(c *conn.Conn) bool { return c != a.suspect.Load() }, a.dial)
}

func (a *anyNode) close() { a.redialer.drop() }

// replace has the next request use a new connection, to another address if one answers.
func (a *anyNode) replace(c *conn.Conn) {
	a.avoid(c.Addr())
	a.suspect.Store(c)
}

// replaceIfIdle is replace for a connection that works, and so spares the calls on it.
func (a *anyNode) replaceIfIdle(from *conn.Conn) {
	if from.CloseIfIdle() {
		a.avoid(from.Addr())
	}
}

func (a *anyNode) avoid(addr string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.avoided = append(slices.DeleteFunc(a.avoided, func(other string) bool { return other == addr }), addr)
}

func (a *anyNode) countAvoided() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.avoided)
}

func (a *anyNode) clearAvoided() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.avoided = nil
}

// candidates lists the known nodes and then the seeds, whose names each dial
// resolves anew: that is how a cluster is found again after all its nodes have moved.
func (a *anyNode) candidates() []string {
	var addrs []string
	if !a.seedsOnly.Swap(false) {
		for _, node := range a.client.Cluster().Nodes() {
			addrs = append(addrs, node.Addr())
		}
		rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	}
	for _, seed := range a.client.cfg.Seeds {
		if !slices.Contains(addrs, seed) {
			addrs = append(addrs, seed)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, addr := range a.avoided {
		if i := slices.Index(addrs, addr); i >= 0 {
			addrs = append(slices.Delete(addrs, i, i+1), addr)
		}
	}
	return addrs
}

// dial returns the first candidate to finish a handshake.
func (a *anyNode) dial(ctx context.Context) (*conn.Conn, error) {
	type outcome struct {
		conn *conn.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addrs, cfg := a.candidates(), a.client.connConfig(a.client.cfg.ClientID)
	outcomes := make(chan outcome)
	var winner *conn.Conn
	var failures unreachableError
	var graceOver <-chan time.Time
	for running := 0; running > 0 || len(addrs) > 0; {
		var stagger <-chan time.Time
		if len(addrs) > 0 {
			go func(addr string) {
				c, err := conn.Dial(ctx, addr, cfg)
				outcomes <- outcome{c, err}
			}(addrs[0])
			running = running + 1
			addrs = addrs[1:]
			stagger = time.After(dialStagger)
		}
		select {
		case <-stagger:
		case <-graceOver:
			addrs = nil
			cancel()
		case o := <-outcomes:
			running--
			switch {
			case o.err != nil && graceOver != nil && errors.Is(o.err, context.Canceled):
			case o.err != nil:
				failures = append(failures, o.err)
				if graceOver == nil && conn.IsFatal(o.err) {
					graceOver = time.After(mistakeGrace)
				}
			case winner != nil:
				o.conn.Close()
			default:
				winner, addrs = o.conn, nil
				cancel()
			}
		}
	}
	if winner == nil {
		return nil, failures
	}
	return winner, nil
}

// unreachableError holds why each address failed.
type unreachableError []error

func (u unreachableError) Error() string {
	const shown = 10
	reasons := make([]string, 0, shown+1)
	for _, err := range u[:min(len(u), shown)] {
		reasons = append(reasons, err.Error())
	}
	if len(u) > shown {
		reasons = append(reasons, fmt.Sprintf("and %d more", len(u)-shown))
	}
	if conn.IsFatal(u) {
		return strings.Join(reasons, "; ")
	}
	return "no broker is reachable: " + strings.Join(reasons, "; ")
}

func (u unreachableError) Unwrap() []error { return u }

func (a *anyNode) do(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	to, err := a.conn(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := a.client.Do(ctx, to, req, conn.Options{})
	if err != nil && (to.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
		a.replace(to)
	}
	if err == nil && a.client.source.Load() == nil { // The reply may name a node before any metadata has.
		a.client.source.CompareAndSwap(nil, new(to.Addr()))
	}
	return resp, err
}

// askClusterID is for a client that has been sent to a node before it has metadata.
func (a *anyNode) askClusterID(ctx context.Context) (string, error) {
	to, err := a.conn(ctx)
	if err != nil {
		return "", err
	}
	id, _, err := ListNodes(ctx, to)
	return id, err
}
