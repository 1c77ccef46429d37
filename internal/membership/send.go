package membership

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
)

// firstTwoStepJoinVersion is the first JoinGroup that gives a new member its id before it parks.
const firstTwoStepJoinVersion = 4

// send makes one attempt at a call. If the machine moves on meanwhile, the
// membership connection is closed, so that the next call does not queue behind
// this one. A probe's connection is left open, since commits are on it too.
func (m *Member) send(ctx context.Context, pool *core.Pool, c *call) (kmsg.Response, error) {
	if c.finish != nil {
		if err := c.finish(); err != nil {
			return nil, fatalError{err}
		}
	}
	if c.parked {
		return m.sendParked(ctx, pool, c)
	}
	// A coordinator that has gone silent is given up while there is still time to find its successor.
	limit := m.cfg.SessionTimeout/3 + m.client.ConnectTimeout()
	if c.leaves {
		limit = min(limit, leaveTimeout)
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	response, err := m.coordinator.Do(limited, pool, c.request, conn.Options{CloseOnCancel: pool == m.membership})
	if err != nil && limited.Err() != nil {
		return nil, fmt.Errorf("gave up after %v: %w", limit, err)
	}
	return response, err
}

// sendParked sends a join or a sync, which the coordinator may hold for a whole
// rebalance. Nothing tells that from a request or a reply that was lost, so the
// same bytes are sent again from time to time, on a new connection to the same
// node. The coordinator takes the second copy for the first, and starts no rebalance.
func (m *Member) sendParked(ctx context.Context, pool *core.Pool, c *call) (kmsg.Response, error) {
	node, err := m.coordinator.Node(ctx)
	if err != nil {
		return nil, err
	}
	sent, longest := time.Now(), m.cfg.RebalanceTimeout+m.client.RequestTimeout()
	options := conn.Options{Timeout: m.resendInterval(), CloseOnCancel: true}
	for {
		var response kmsg.Response
		to, err := pool.Conn(ctx, node)
		if err == nil {
			if version, _ := to.Version(kmsg.JoinGroup); c.createsMember && version < firstTwoStepJoinVersion {
				options.Timeout = longest // Each copy would add a member.
			}
			response, err = pool.Do(ctx, node, c.request, options)
		}
		silent, ok := errors.AsType[*conn.SilenceError](err)
		if !ok || silent.API != kmsg.Key(c.request.Key()) || time.Since(sent) >= longest {
			if err != nil && ctx.Err() == nil {
				m.coordinator.Forget()
			}
			return response, err
		}
		overdue := fmt.Errorf("%s to %s: no answer for %v: another member is slow to rejoin, or the connection has gone silent",
			c.name(), node.Addr(), time.Since(sent).Round(time.Second))
		m.update(func(time.Time) { m.machine.noteOverdue(c, overdue) })
		m.client.Faults().Warn("still waiting for a rebalance; asking again on a new connection", telemetry.Subject{Group: m.name}, "error", overdue)
	}
}

// resendInterval leaves time for a second copy before the coordinator gives the member up.
func (m *Member) resendInterval() time.Duration {
	const shortest, longest = time.Second, 15 * time.Second
	return max(shortest, min(m.cfg.SessionTimeout/3, m.cfg.RebalanceTimeout/3, longest))
}
