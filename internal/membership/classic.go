package membership

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// classic speaks the protocol of JoinGroup, SyncGroup and Heartbeat.
//
//	joining ─► (counting, if it leads) ─► syncing ─► heartbeating ─► joining …
//
// The member goes back to joining when the group asks it to, or when it has a
// reason of its own. An eager member first waits for all its partitions to be
// released. A cooperative one never keeps the group waiting: it joins with
// whatever it still holds, and once more when the last release is in.
type classic struct {
	*memberState
	phase   phase
	probeAt time.Time
	// roundNotBefore is the latest time known to precede the coordinator's present or
	// next wait for a join or sync.
	roundNotBefore time.Time

	rejoin rejoinReason

	// What the last join said.
	joinedSubscription int
	claimed            partitionSet

	last           group.Assignment // It is the latest assignment, or nil before the first.
	lastGeneration int32

	members        []group.Subscription // It is set while the member leads a rebalance.
	skipAssignment bool
	watch          watch
	audit          audit
}

const firstStaticJoinVersion = 5

// rejoinReason says why a member that has its assignment must join again. A later one outranks an earlier.
type rejoinReason int

const (
	noRejoin rejoinReason = iota
	// ownReason is one that the group does not know of, such as a topic that has grown.
	ownReason
	// groupRebalancing means that the coordinator is waiting for the member.
	groupRebalancing
)

func (c *classic) requestRejoin(why rejoinReason) { c.rejoin = max(c.rejoin, why) }

type phase int

const (
	joining phase = iota
	counting
	syncing
	heartbeating
)

func (c *classic) reset() {
	*c = classic{memberState: c.memberState, lastGeneration: noGeneration}
	c.memberID = ""
	c.assignor = ""
	c.leader = false
	c.enterGeneration(noGeneration)
}

func (c *classic) state() group.State {
	switch {
	case c.last == nil:
		return group.Joining
	case c.phase != heartbeating || c.mustRejoin():
		return group.Rebalancing
	}
	return group.Stable
}

// cooperative goes by all the assignors listed, not the one in use. The next
// rebalance may choose any of them, and an eager leader hands out partitions
// without asking who holds them.
func (c *classic) cooperative() bool {
	return !slices.ContainsFunc(c.cfg.Assignors, func(a group.Assignor) bool { return !a.Cooperative() })
}

func (c *classic) mustRejoin() bool {
	return c.rejoin != noRejoin || c.joinedSubscription != c.subscriptionVersion
}

func (c *classic) roundStart() time.Time {
	if c.phase == heartbeating && c.rejoin != groupRebalancing {
		return time.Time{}
	}
	return c.roundNotBefore
}

func (c *classic) next(now time.Time) (*call, time.Time) {
	if c.phase == heartbeating && c.mustRejoin() {
		if !c.cooperative() {
			c.ledger.revokeAll(now)
		}
		if c.ledger.leaving == 0 || c.rejoin == groupRebalancing && c.cooperative() {
			c.phase, c.probeAt = joining, c.lastContact.Add(c.longestGap())
		}
	}
	switch {
	case c.phase == joining:
		return c.join(now), time.Time{}
	case c.phase == counting:
		return c.countForAssignment(), time.Time{}
	case c.phase == syncing:
		return c.sync(now), time.Time{}
	case c.pacer.isDue(now):
		return c.heartbeat(now), time.Time{}
	case c.audit.pending:
		return c.nextAuditStep(), time.Time{}
	case c.watch.armed && c.watch.pacer.isDue(now):
		return c.recount(), time.Time{}
	case c.watch.armed:
		return nil, earliest(c.pacer.due, c.watch.pacer.due)
	}
	return nil, c.pacer.due
}

func (c *classic) join(sent time.Time) *call {
	c.joinedSubscription, c.claimed = c.subscriptionVersion, c.ledger.owned()
	c.rejoin = noRejoin

	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.MemberID = c.group, c.memberID
	request.InstanceID = wire.Nullable(c.cfg.InstanceID)
	request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = millis(c.cfg.SessionTimeout), millis(c.cfg.RebalanceTimeout)
	request.ProtocolType = protocolType

	subscription := group.Subscription{Rack: c.cfg.Rack, Topics: c.topics, Owned: core.ByTopic(maps.Keys(c.claimed)), Generation: c.generation}
	assignors := c.cfg.Assignors
	last := c.last
	lastGeneration := c.lastGeneration
	finish := func() error {
		for _, assignor := range assignors {
			subscription.UserData = nil
			if provider, ok := assignor.(userDataProvider); ok {
				subscription.UserData = provider.UserData(last, lastGeneration)
			}
			request.Protocols = append(request.Protocols,
				kmsg.JoinGroupRequestProtocol{Name: assignor.Name(), Metadata: EncodeSubscription(assignor.Name(), subscription)})
		}
		return nil
	}
	// A first join is answered at once with an id, except a static member's.
	createsMember := c.memberID == "" && !c.static()
	handle := func(now time.Time, r kmsg.Response) error { return c.joined(sent, now, r) }
	return &call{request: request, finish: finish, handle: handle, parked: true, createsMember: createsMember}
}

func (c *classic) joined(sent, now time.Time, r kmsg.Response) error {
	response := r.(*kmsg.JoinGroupResponse)
	switch err := protocol.ErrorFor(response.ErrorCode); {
	case err == protocol.ErrMemberIDRequired && c.memberID == "" && response.MemberID != "":
		c.memberID = response.MemberID
		return nil
	case err == protocol.ErrInconsistentGroupProtocol:
		return fmt.Errorf("%w: this member offers %q", err, c.assignorNames())
	case err != nil:
		return err
	}
	if c.static() && c.memberID == "" {
		c.audit = audit{pending: true}
	}
	c.memberID, c.assignor = response.MemberID, wire.Text(response.Protocol)
	c.leader = response.LeaderID == response.MemberID
	if response.Generation != c.generation {
		c.roundNotBefore = c.lastContact // The wait for syncs began after the old generation's last heartbeat.
	}
	c.enterGeneration(response.Generation)
	c.heard(sent)
	c.probeAt = c.lastContact.Add(c.longestGap())
	if c.static() && response.Version < firstStaticJoinVersion {
		return fatalError{errors.New("the broker is too old for static membership: use Kafka 2.3 or later, or no InstanceID")}
	}
	if !slices.Contains(c.assignorNames(), c.assignor) {
		return fatalError{fmt.Errorf("the coordinator chose the assignor %q, and this member offers %q", c.assignor, c.assignorNames())}
	}

	c.phase, c.watch = syncing, watch{}
	if c.leader {
		c.phase = counting
		c.takeLead(response)
	}
	return nil
}

func (c *classic) assignorNames() []string {
	names := make([]string, len(c.cfg.Assignors))
	for i, assignor := range c.cfg.Assignors {
		names[i] = assignor.Name()
	}
	return names
}

func (c *classic) sync(sent time.Time) *call {
	request := kmsg.NewPtrSyncGroupRequest()
	request.Group, request.MemberID = c.group, c.memberID
	request.InstanceID = wire.Nullable(c.cfg.InstanceID)
	request.Generation = c.generation
	request.ProtocolType, request.Protocol = wire.Nullable(protocolType), wire.Nullable(c.assignor)

	handle := func(now time.Time, r kmsg.Response) error { return c.synced(sent, now, r) }
	sync := &call{request: request, handle: handle, unanswered: c.startOver, parked: true}
	if c.leader && !c.skipAssignment {
		sync.finish = c.assignInto(request)
	}
	c.members = nil
	return sync
}

// startOver follows a failure between join and sync. A new coordinator may never
// have heard of this generation, and would answer a sync by evicting the member.
// A join is always understood.
func (c *classic) startOver() { c.phase = joining }

func (c *classic) synced(sent, now time.Time, r kmsg.Response) error {
	response := r.(*kmsg.SyncGroupResponse)
	c.phase = joining
	if err := protocol.ErrorFor(response.ErrorCode); err == protocol.ErrRebalanceInProgress {
		return nil
	} else if err != nil {
		return err
	}
	share, err := DecodeAssignment(response.MemberAssignment)
	if err != nil {
		return fatalError{err}
	}
	assigned := partitionSet(share)
	wanted := c.subscribedAmong(assigned)
	c.ledger.want(now, wanted)
	c.last, c.lastGeneration = core.ByTopic(maps.Keys(assigned)), c.generation
	// What the member claimed and did not get was held back from its next owner
	// too. And a static member may inherit a topic that it no longer reads.
	if !assigned.covers(c.claimed) || len(wanted) < len(assigned) {
		c.requestRejoin(ownReason)
	}

	c.phase, c.roundNotBefore = heartbeating, sent
	c.heard(sent)
	c.turn++
	c.pacer.rebalanced(now)
	c.pacer.schedule(now, c.longestGap())
	c.logger.Debug("received an assignment", "generation", c.generation, "partitions", len(wanted), "leader", c.leader)
	return nil
}

func (c *classic) longestGap() time.Duration {
	return cmp.Or(c.cfg.HeartbeatInterval, min(DefaultHeartbeatInterval, c.cfg.SessionTimeout/3, max(c.cfg.RebalanceTimeout/10, shortestGap)))
}

func (c *classic) heartbeatRequest() *kmsg.HeartbeatRequest {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.MemberID = c.group, c.memberID
	request.InstanceID = wire.Nullable(c.cfg.InstanceID)
	request.Generation = c.generation
	return request
}

func (c *classic) heartbeat(sent time.Time) *call {
	return &call{request: c.heartbeatRequest(), handle: func(now time.Time, r kmsg.Response) error {
		err := protocol.ErrorFor(r.(*kmsg.HeartbeatResponse).ErrorCode)
		if err != nil && err != protocol.ErrRebalanceInProgress {
			return err
		}
		if err != nil {
			c.requestRejoin(groupRebalancing)
		}
		if c.rejoin != groupRebalancing {
			c.roundNotBefore = sent
		}
		c.heard(sent)
		c.pacer.schedule(now, c.longestGap())
		return nil
	}}
}

// probe keeps asking after the coordinator during a join or sync. Those may take
// minutes, and silence alone cannot tell a slow member from a broken network,
// across which this member would go on reading partitions that it has lost.
func (c *classic) probe(now time.Time) (*call, time.Time) {
	if c.generation == noGeneration {
		return nil, time.Time{}
	}
	if now.Before(c.probeAt) {
		return nil, c.probeAt
	}
	c.probeAt = now.Add(c.longestGap())
	return &call{request: c.heartbeatRequest(), handle: func(_ time.Time, r kmsg.Response) error {
		switch err := protocol.ErrorFor(r.(*kmsg.HeartbeatResponse).ErrorCode); err {
		case nil, protocol.ErrRebalanceInProgress:
			c.heard(now)
			return nil
		case protocol.ErrIllegalGeneration:
			return nil // The join's answer should be on its way, but this does not extend the session.
		default:
			return err
		}
	}}, time.Time{}
}

func (c *classic) leave(keepInstance bool) kmsg.Request {
	if c.memberID == "" || keepInstance && c.static() {
		return nil
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID = c.group, c.memberID
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: c.memberID, InstanceID: wire.Nullable(c.cfg.InstanceID)}}
	return request
}
