package membership

// Membership is a state machine without I/O, clocks or goroutines. Events go in
// (advance, answered, unanswered, subscribe, close), and out come the calls that
// should be under way and the time at which to advance again. The loop in
// loop.go does the rest.
//
// The machine holds what both protocols have in common: retries, the deadlines,
// losing partitions and leaving. What to say to the coordinator in between is up
// to a groupProtocol: classic or kip848.
//
// Each of the coordinator's timers that can evict a member has a deadline here
// that passes no later. So they count from when a request was sent, never from
// when its answer came.
//
// Every loss takes the same path. The ledger drops everything, the member leaves
// the group so that nobody waits for it, and it joins afresh once the caller has
// taken the news. A process that is stuck therefore stays out of the group.

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

type groupProtocol interface {
	// next returns the call that is due, or else when one will be; the zero
	// time if that depends on an event.
	next(now time.Time) (*call, time.Time)
	// probe returns a call that checks on the coordinator while another call is
	// parked there, if one is due, or else when one will be.
	probe(now time.Time) (*call, time.Time)
	// roundStart returns the earliest time at which the coordinator may have
	// begun to wait for this member's join or sync; the zero time if it is not
	// known to be waiting.
	roundStart() time.Time
	// leave returns the request that ends the membership, or nil if none is
	// needed. With keepInstance, a static member expects to be back.
	leave(keepInstance bool) kmsg.Request
	// reset forgets the membership.
	reset()
	// observe is told of each new snapshot of the cluster.
	observe(*metadata.Cluster)
	// watched returns the sorted topics, beyond its own, that concern the member.
	watched() []string
	// longestGap returns the most time between two heartbeats.
	longestGap() time.Duration
	state() group.State
}

const (
	// leaveAttempts bounds the tries to leave of a member that is stopping.
	leaveAttempts = 4
	// failuresWorthWarning is reached after a second or two of trouble.
	failuresWorthWarning = 8
)

type machine struct {
	memberState
	proto groupProtocol

	current *call // This call is under way on the membership connection.
	probing *call // This call is under way beside a current one that is parked.

	failures int // It counts the failures since the last success.
	retryAt  time.Time
	lastErr  error

	leaveRequest kmsg.Request // Unless it is nil, it is sent before anything else.
	stopping     bool
	err          error // It says why the member is stopping.
	leaveErr     error
}

func newMachine(name string, cfg group.Config, logger *slog.Logger) *machine {
	m := &machine{memberState: memberState{group: name, cfg: cfg, logger: logger, racks: rackFinder{match: cfg.RackMatch}}}
	if cfg.Protocol == group.Consumer {
		m.proto = &kip848{memberState: &m.memberState}
	} else {
		m.proto = &classic{memberState: &m.memberState}
	}
	m.proto.reset()
	return m
}

// advance lets time pass and starts the calls that are due. It returns when to
// advance again at the latest; the zero time if only events matter.
func (m *machine) advance(now time.Time) time.Time {
	m.enforceDeadlines(now)
	var wake time.Time
	switch {
	case m.current == nil && now.Before(m.retryAt):
		wake = m.retryAt
	case m.current == nil:
		m.current, wake = m.nextCall(now)
	}
	if m.current != nil && m.current.parked && m.probing == nil {
		m.probing, wake = m.proto.probe(now)
	}
	return earliest(wake, m.sessionDeadline(), m.roundDeadline(), m.releaseDeadline())
}

func (m *machine) nextCall(now time.Time) (*call, time.Time) {
	if m.memberID != "" && (m.stopping || m.wantsNothing() && m.ledger.leaving == 0) {
		m.leave()
	}
	switch {
	case m.leaveRequest != nil:
		return &call{request: m.leaveRequest, handle: m.left, leaves: true}, time.Time{}
	case m.stopping, len(m.ledger.lost) > 0, m.wantsNothing() && m.ledger.leaving == 0:
		return nil, time.Time{}
	}
	return m.proto.next(now)
}

func (m *machine) sessionDeadline() time.Time {
	if len(m.ledger.held)+len(m.ledger.wanted) == 0 {
		return time.Time{}
	}
	// Just ahead of the coordinator, which may hand the partitions on the moment that its own timer ends.
	const headStart = 10 * time.Millisecond
	return m.lastContact.Add(m.cfg.SessionTimeout - min(headStart, m.cfg.SessionTimeout/100))
}

// roundDeadline is when a member stops reading through a rebalance that does not
// end. Its join or sync may never have arrived, which no heartbeat reveals, and
// then the rebalance timeout evicts it. The last tenth is for finishing work.
func (m *machine) roundDeadline() time.Time {
	start := m.proto.roundStart()
	if start.IsZero() || len(m.ledger.wanted) == 0 {
		return time.Time{}
	}
	return start.Add(m.cfg.RebalanceTimeout - m.cfg.RebalanceTimeout/10)
}

func (m *machine) releaseDeadline() time.Time {
	if m.ledger.leaving == 0 {
		return time.Time{}
	}
	return earliest(m.ledger.leavingSince, m.proto.roundStart()).Add(m.cfg.RebalanceTimeout)
}

func (m *machine) enforceDeadlines(now time.Time) {
	passed := func(deadline time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }
	switch {
	case passed(m.sessionDeadline()):
		cause := fmt.Errorf("no contact with the coordinator for the session timeout of %v", m.cfg.SessionTimeout)
		if m.lastErr != nil {
			cause = fmt.Errorf("%w: %w", cause, m.lastErr)
		}
		m.lose(cause)
	case passed(m.releaseDeadline()):
		m.lose(fmt.Errorf("%d revoked partitions were not given up within the rebalance timeout of %v: "+
			"poll more often, finish work sooner, or raise RebalanceTimeout", m.ledger.leaving, m.cfg.RebalanceTimeout))
	case passed(m.roundDeadline()):
		m.logger.Warn("giving up all partitions until the rebalance ends, since it is about to time out",
			"rebalance_timeout", m.cfg.RebalanceTimeout)
		m.ledger.revokeAll(now)
	}
}

// answered takes the response to a call. Its result says whether the coordinator
// must be looked up again.
func (m *machine) answered(now time.Time, c *call, response kmsg.Response) (moved bool) {
	if !m.retire(c) {
		return false
	}
	err := c.handle(now, response)
	if err == nil {
		m.failures, m.lastErr = 0, nil
		if m.current != nil {
			m.lastErr = m.current.overdue // A probe's answer says nothing of the parked call.
		}
		return false
	}
	m.failed(now, fmt.Errorf("%s: %w", c.name(), err))
	if _, coded := errors.AsType[protocol.Error](err); coded && core.CoordinatorMoved(err) {
		m.abandon()
		return true
	}
	return false
}

// unanswered takes the failure of a call that got no response.
func (m *machine) unanswered(now time.Time, c *call, err error) {
	if !m.retire(c) {
		return
	}
	if c.unanswered != nil {
		c.unanswered()
	}
	m.abandon() // After a failed probe, the parked call is no better off.
	m.failed(now, err)
}

// noteOverdue takes the news that a parked call has long had no answer.
func (m *machine) noteOverdue(c *call, err error) {
	if c == m.current {
		c.overdue, m.lastErr = err, err
	}
}

// retire reports whether the machine was still waiting for c.
func (m *machine) retire(c *call) bool {
	switch c {
	case m.current:
		m.current, m.probing = nil, nil
	case m.probing:
		m.probing = nil
	default:
		return false
	}
	return true
}

// abandon stops waiting for the calls under way.
func (m *machine) abandon() {
	if m.current != nil && m.current.unanswered != nil {
		m.current.unanswered()
	}
	m.current, m.probing = nil, nil
}

func (m *machine) failed(now time.Time, err error) {
	m.retryAt = now.Add(core.RetryDelay(m.failures))
	m.failures++
	m.lastErr = err
	switch {
	case m.stopping && m.leaveRequest != nil:
		if isFatal(err) || m.failures >= leaveAttempts {
			m.leaveRequest, m.leaveErr = nil, err
		}
	case m.stopping:
		m.retryAt = time.Time{}
	case isEviction(err):
		if errors.Is(err, protocol.ErrUnknownMemberID) {
			m.proto.reset() // There is nothing to leave.
		}
		m.lose(err)
	case m.cfg.Protocol == group.Consumer && errors.Is(err, protocol.ErrUnsupportedVersion):
		m.fail(fmt.Errorf("%w: use Protocol: group.Classic with this cluster", err))
	case isFatal(err):
		m.fail(err)
	case m.failures == failuresWorthWarning:
		m.logger.Warn("trouble with the group's coordinator; still trying", "error", err)
	}
}

func (m *machine) lose(cause error) {
	if held := len(m.ledger.held); held > 0 {
		m.logger.Warn("lost all partitions", "partitions", held, "cause", cause)
	}
	m.ledger.loseAll(m.named(cause))
	m.lastErr = cause
	m.abandon()
	m.leave()
}

func (m *machine) leave() {
	m.leaveRequest = m.proto.leave(m.stopping)
	m.proto.reset()
}

func (m *machine) left(_ time.Time, response kmsg.Response) error {
	var code int16
	switch response := response.(type) {
	case *kmsg.LeaveGroupResponse:
		code = response.ErrorCode
	case *kmsg.ConsumerGroupHeartbeatResponse:
		code = response.ErrorCode
	}
	if protocol.Error(code).Retriable() {
		return protocol.Error(code)
	}
	m.leaveRequest = nil // Any other refusal means that the member is not in the group.
	return nil
}

func (m *machine) subscribe(now time.Time, s subscription) {
	if m.stopping || s.equal(m.subscription) {
		return
	}
	for _, topic := range s.topics {
		if err := wire.CheckTopicName(topic); err != nil {
			m.fail(err)
			return
		}
	}
	m.subscription = s
	m.subscriptionVersion++
	m.ledger.want(now, s.subscribedAmong(m.ledger.wanted))
	if s.wantsNothing() && m.ledger.leaving == 0 {
		m.interrupt()
	}
}

// fail stops the member for good, and reports its partitions lost.
func (m *machine) fail(err error) {
	if !m.stopping {
		m.stop(m.named(err))
	}
}

// close stops the member at the caller's wish, so there is nothing to report.
func (m *machine) close(err error) {
	m.fail(err)
	m.ledger.take()
}

func (m *machine) stop(err error) {
	m.stopping, m.err = true, err
	m.ledger.loseAll(err)
	m.turn++
	m.failures, m.retryAt = 0, time.Time{}
	m.interrupt()
}

// interrupt makes way for a leave.
func (m *machine) interrupt() {
	if m.current != nil && !m.current.createsMember && m.leaveRequest == nil {
		m.abandon()
	}
}

func (m *machine) done() bool {
	return m.stopping && m.current == nil && m.leaveRequest == nil && m.memberID == ""
}

func (m *machine) state() group.State {
	switch {
	case m.stopping:
		return group.Stopped
	case m.wantsNothing() && m.ledger.leaving == 0:
		return group.Idle
	case m.ledger.leaving > 0:
		return group.Rebalancing
	}
	return m.proto.state()
}

func (m *machine) named(err error) error { return fmt.Errorf("group %q: %w", m.group, err) }

// earliest returns the first of the times that are set.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
