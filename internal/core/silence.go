package core

// A connection can die without a word, and only a new one tells that from a
// broker that is slow. A request that is safe to repeat therefore does not wait
// out the request timeout. It gets a few seconds, and twice as long each time
// that they prove too few for that API at that broker. The time shrinks again as
// quick replies come.
//
// Connections tend to go silent together, as when a firewall restarts. So after
// one has, each idle connection that has heard nothing since is replaced before it is used.

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/telemetry"
)

const (
	firstTimeout = 5 * time.Second
	// shortestTimeout is the least that a caller's deadline can bring firstTimeout down to.
	shortestTimeout = 2 * time.Second
	// maxSlowAPIs bounds what is remembered of addresses that have gone away.
	maxSlowAPIs = 1024
)

// repeatable reports whether a request does no harm if it is served twice, and is one that a healthy broker answers quickly.
func repeatable(api kmsg.Key) bool {
	switch api {
	case kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.Metadata, kmsg.FindCoordinator,
		kmsg.OffsetFetch, kmsg.OffsetCommit, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ShareGroupHeartbeat, kmsg.LeaveGroup,
		kmsg.DescribeCluster, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.ListGroups, kmsg.DescribeConfigs:
		return true
	}
	return false
}

// silence is what a client has learnt from requests that went unanswered.
type silence struct {
	mu       sync.Mutex
	timeouts map[brokerAPI]time.Duration // Those that have not run out have no entry.
	lastAt   time.Time
}

type brokerAPI struct {
	addr string
	api  kmsg.Key
}

// timeout leaves a caller with a deadline the time for a second try, unless the broker is known to be slow.
func (s *silence) timeout(ctx context.Context, of brokerAPI) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if timeout, slow := s.timeouts[of]; slow {
		return timeout
	}
	if deadline, ok := ctx.Deadline(); ok {
		return min(firstTimeout, max(time.Until(deadline)/2, shortestTimeout))
	}
	return firstTimeout
}

func (s *silence) lengthen(of brokerAPI, tooShort time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timeouts == nil || len(s.timeouts) >= maxSlowAPIs {
		s.timeouts = map[brokerAPI]time.Duration{}
	}
	s.timeouts[of] = max(s.timeouts[of], 2*tooShort, firstTimeout)
}

func (s *silence) shorten(of brokerAPI, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch timeout, slow := s.timeouts[of]; {
	case !slow || 4*took > timeout:
	case timeout-timeout/8 < firstTimeout:
		delete(s.timeouts, of)
	default:
		s.timeouts[of] = timeout - timeout/8
	}
}

func (s *silence) note(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.After(s.lastAt) {
		s.lastAt = at
	}
}

// suspects reports whether c has heard nothing since another connection went silent.
func (s *silence) suspects(c *conn.Conn) bool {
	s.mu.Lock()
	lastAt := s.lastAt
	s.mu.Unlock()
	return !lastAt.IsZero() && c.HeardAt().Before(lastAt)
}

// Do is to.Do, with a short timeout for a request that is safe to repeat, unless opts sets one.
func (c *Client) Do(ctx context.Context, to *conn.Conn, req kmsg.Request, opts conn.Options) (kmsg.Response, error) {
	of := brokerAPI{to.Addr(), kmsg.Key(req.Key())}
	if opts.Timeout != 0 || !repeatable(of.api) {
		return to.Do(ctx, req, opts)
	}
	opts.Timeout = min(c.silence.timeout(ctx, of), c.cfg.RequestTimeout)
	sent := time.Now()
	resp, err := to.Do(ctx, req, opts)
	if err == nil {
		c.silence.shorten(of, time.Since(sent)-opts.Wait)
	} else if silent, ok := errors.AsType[*conn.SilenceError](err); ok && silent.API == of.api {
		c.silence.lengthen(of, opts.Timeout)
	}
	return resp, err
}

// connLost hears of each connection that fails.
func (c *Client) connLost(err error) {
	c.lostConn.Store(true)
	silent, ok := errors.AsType[*conn.SilenceError](err)
	if !ok || silent.API == kmsg.JoinGroup || silent.API == kmsg.SyncGroup { // Those two may have been waiting for other members.
		return
	}
	// The silence may have begun a little after the last byte moved.
	c.silence.note(silent.Since.Add(silent.Limit / 2))
	c.faults.Warn("a request to a broker went unanswered; trying a new connection", telemetry.Subject{}, "request", silent.API.Name(), "error", err)
}
