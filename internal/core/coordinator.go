package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// CoordinatorType is what a coordinator coordinates, with Kafka's numbers.
type CoordinatorType int8

// The types of coordinator.
const (
	OfGroup CoordinatorType = iota
	OfTransaction
)

func (t CoordinatorType) String() string {
	if t == OfTransaction {
		return "transactional id"
	}
	return "group"
}

// FindCoordinators asks once about keys, and returns how many of them it has asked
// about: brokers before 3.0 take one at a time. An answer without a node has an error code.
func (c *Client) FindCoordinators(ctx context.Context, of CoordinatorType, keys []string) (answers []kmsg.FindCoordinatorResponseCoordinator, asked int, err error) {
	reply, err := c.DoAny(ctx, &kmsg.FindCoordinatorRequest{CoordinatorType: int8(of), CoordinatorKey: keys[0], CoordinatorKeys: keys})
	if err != nil {
		return nil, 0, err
	}
	resp := reply.(*kmsg.FindCoordinatorResponse)
	answers, asked = resp.Coordinators, len(keys)
	if len(answers) == 0 {
		asked = 1
		answers = append(answers, kmsg.FindCoordinatorResponseCoordinator{
			Key: keys[0], NodeID: resp.NodeID, Host: resp.Host, Port: resp.Port, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage,
		})
	}
	for i, answer := range answers {
		if answer.ErrorCode == 0 && answer.Host == "" {
			answers[i].ErrorCode = int16(protocol.ErrCoordinatorNotAvailable)
		}
	}
	return answers, asked, nil
}

// Coordinator remembers which node coordinates one group or transactional id. It is safe for concurrent use.
type Coordinator struct {
	client *Client
	of     CoordinatorType
	key    string
	node   atomic.Pointer[metadata.Node]
}

// Coordinator returns one that has done no I/O.
func (c *Client) Coordinator(of CoordinatorType, key string) *Coordinator {
	return &Coordinator{client: c, of: of, key: key}
}

// Node returns the coordinator, and asks once for it if it is not known.
func (c *Coordinator) Node(ctx context.Context) (metadata.Node, error) {
	if node := c.node.Load(); node != nil {
		return *node, nil
	}
	answers, _, err := c.client.FindCoordinators(ctx, c.of, []string{c.key})
	if err != nil {
		return metadata.Node{}, err
	}
	found := answers[0]
	if found.ErrorCode != 0 {
		return metadata.Node{}, fmt.Errorf("find the coordinator of %v %.300q: %w", c.of, c.key, protocol.Error(found.ErrorCode))
	}
	node := metadata.Node{ID: found.NodeID, Host: found.Host, Port: found.Port}
	c.node.Store(&node)
	return node, nil
}

// Forget has the next request look the coordinator up again.
func (c *Coordinator) Forget() { c.node.Store(nil) }

// Conn returns pool's connection to the coordinator.
func (c *Coordinator) Conn(ctx context.Context, pool *Pool) (*conn.Conn, error) {
	node, err := c.Node(ctx)
	if err != nil {
		return nil, err
	}
	return pool.Conn(ctx, node)
}

// Do makes one attempt at a request, on pool's connection. If no answer comes, it forgets the coordinator.
func (c *Coordinator) Do(ctx context.Context, pool *Pool, req kmsg.Request, opts conn.Options) (kmsg.Response, error) {
	node, err := c.Node(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := pool.Do(ctx, node, req, opts)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.Forget()
	}
	return resp, err
}

// CoordinatorMoved reports whether a request's failure suggests that another node may now be the coordinator.
func CoordinatorMoved(err error) bool {
	code, answered := errors.AsType[protocol.Error](err)
	return !answered || code == protocol.ErrNotCoordinator || code == protocol.ErrCoordinatorNotAvailable ||
		code == protocol.ErrRequestTimedOut || code == protocol.ErrBrokerNotAvailable
}
