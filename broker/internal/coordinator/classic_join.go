package coordinator

import (
	"bytes"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

const (
	// maxProtocols bounds the protocols, which for consumers are assignors, that one member offers.
	maxProtocols = 100
	// maxIDPrefixBytes is how much of a client id or instance id goes into a member id.
	maxIDPrefixBytes = 1024
)

func (m classicMachine) join(c *call, req *kmsg.JoinGroupRequest) {
	g, code := m.admit(req)
	switch {
	case code != noError:
		m.refuse(c, code)
	case req.MemberID == "":
		m.joinWithoutID(g, c, req)
	case g.pendingMembers[req.MemberID] != nil && req.InstanceID == nil:
		m.dropPendingMember(g, req.MemberID)
		m.addMember(g, req.MemberID, c, req)
	default:
		m.rejoin(g, c, req)
	}
}

// admit finds or makes the group, and checks that it has room and shares a protocol with the request.
func (m classicMachine) admit(req *kmsg.JoinGroupRequest) (*classicGroup, protocol.Error) {
	owner := m.groups[req.Group]
	switch session := millis(req.SessionTimeoutMillis); {
	case session < m.settings.minSession || session > m.settings.maxSession:
		return nil, protocol.ErrInvalidSessionTimeout
	case owner.share() != nil, owner != nil && owner.classic() == nil && owner.hasMembers():
		return nil, protocol.ErrInconsistentGroupProtocol
	case m.classicGroup(req.Group) == nil && req.MemberID != "":
		return nil, protocol.ErrUnknownMemberID
	case req.ProtocolType == "" || len(req.Protocols) == 0:
		return nil, protocol.ErrInconsistentGroupProtocol
	}
	g := m.classicGroup(req.Group)
	if g == nil {
		if owner != nil {
			m.dropMembership(owner)
		}
		g = newClassicGroup(req.Group)
		m.group(req.Group).byType[classicType] = g
	}
	self := g.members[req.MemberID]
	if req.MemberID == "" && req.InstanceID != nil {
		self = g.instance(*req.InstanceID)
	}
	if !g.hasRoomFor(self, m.settings.classicMaxSize) {
		if self != nil {
			m.evict(g, self, "the group is full")
			m.membersChanged(g, "the group is full")
		}
		return nil, protocol.ErrGroupMaxSizeReached
	}
	if g.state != empty && (req.ProtocolType != g.protocolType || len(g.sharedProtocols(req.Protocols, self)) == 0) {
		return nil, protocol.ErrInconsistentGroupProtocol
	}
	return g, noError
}

// hasRoomFor takes nil for a newcomer. In a rebalance the places go to those who join first,
// which is how a group shrinks to a lowered limit.
func (g *classicGroup) hasRoomFor(member *classicMember, limit int) bool {
	if len(g.members) < limit {
		return true
	}
	if g.state != preparing {
		return member != nil
	}
	return (member != nil && member.joining != nil) || g.joined() < limit
}

func (m classicMachine) joinWithoutID(g *classicGroup, c *call, req *kmsg.JoinGroupRequest) {
	prefix := c.From.ID
	if req.InstanceID != nil {
		prefix = *req.InstanceID
	}
	id := strings.ToValidUTF8(prefix[:min(len(prefix), maxIDPrefixBytes)], "") + "-" + m.newID()
	switch {
	case req.InstanceID != nil && g.instance(*req.InstanceID) != nil:
		m.replaceInstance(g, g.instance(*req.InstanceID), id, c, req)
	case req.InstanceID == nil && req.Version >= 4:
		// The client must come back with the id, so that one which retries leaves no ghosts behind.
		g.pendingMembers[id] = &timer{}
		m.after(g.pendingMembers[id], millis(req.SessionTimeoutMillis), func() {
			m.dropPendingMember(g, id)
			m.endJoinIfAllIn(g)
		})
		resp := joinRefusal(req, protocol.ErrMemberIDRequired)
		resp.MemberID = id
		m.reply(c, resp)
	default:
		m.addMember(g, id, c, req)
	}
}

func (m classicMachine) dropPendingMember(g *classicGroup, id string) {
	m.timers.Stop(g.pendingMembers[id])
	delete(g.pendingMembers, id)
}

func (m classicMachine) addMember(g *classicGroup, id string, c *call, req *kmsg.JoinGroupRequest) {
	member := &classicMember{id: id, instanceID: req.InstanceID}
	member.update(c.From, req)
	g.members[id], g.protocolType = member, req.ProtocolType
	if g.leader == "" {
		g.leader = id
	}
	m.parkJoin(member, c)
	if !g.delayEnd.IsZero() {
		m.awaitMoreMembers(g)
	}
	m.membersChanged(g, "a member joined")
}

func (m classicMachine) rejoin(g *classicGroup, c *call, req *kmsg.JoinGroupRequest) {
	member, code := g.identify(req.MemberID, req.InstanceID)
	if code != noError {
		m.refuse(c, code)
		return
	}
	unchanged := slices.EqualFunc(member.protocols, req.Protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	// Such a member has only missed its reply. A leader also rejoins when it sees that topics have changed.
	if unchanged && (g.state == completing || (g.state == stable && member.id != g.leader)) {
		m.renewSession(g, member)
		m.reply(c, g.joinResponse(req, member))
		return
	}
	member.update(c.From, req)
	m.parkJoin(member, c)
	m.membersChanged(g, "a member rejoined")
}

// replaceInstance gives a restarted static member its place back under a new id, which fences the old
// process. A stable group does not rebalance for it.
func (m classicMachine) replaceInstance(g *classicGroup, member *classicMember, id string, c *call, req *kmsg.JoinGroupRequest) {
	m.failParked(member, protocol.ErrFencedInstanceID)
	oldLeader := g.leader
	if g.leader == member.id {
		g.leader = id
	}
	delete(g.members, member.id)
	member.id, g.members[id] = id, member
	member.update(c.From, req)

	if g.state == stable && g.electProtocol() == g.protocol {
		if snapshot := g.snapshot(); snapshot.fits() {
			m.store(g, snapshot)
			m.renewSession(g, member)
			resp := g.joinResponse(req, member)
			resp.SkipAssignment = g.leader == id
			if req.Version < 9 { // It cannot be told to skip, so it must not learn that it leads.
				resp.LeaderID, resp.Members = oldLeader, nil
			}
			m.reply(c, resp)
			return
		}
	}
	m.parkJoin(member, c)
	m.membersChanged(g, "a static member restarted")
}

func (member *classicMember) update(client Client, req *kmsg.JoinGroupRequest) {
	member.client = client
	rebalance := req.RebalanceTimeoutMillis
	if req.Version == 0 {
		rebalance = -1
	}
	member.setTimeouts(req.SessionTimeoutMillis, rebalance)
	member.protocols = make([]kmsg.JoinGroupRequestProtocol, len(req.Protocols))
	for i, p := range req.Protocols {
		member.protocols[i] = kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)}
	}
}

// parkJoin holds a request until the join phase ends. A parked member cannot heartbeat, so its session stands still.
func (m classicMachine) parkJoin(member *classicMember, c *call) {
	if member.joining != nil {
		m.refuse(member.joining, protocol.ErrRebalanceInProgress) // The client has given up on that one.
	}
	member.joining = c
	m.timers.Stop(&member.sessionTimer)
}

func (g *classicGroup) joinResponse(req kmsg.Request, to *classicMember) *kmsg.JoinGroupResponse {
	resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
	resp.Generation = g.generation
	resp.LeaderID = g.leader
	resp.MemberID = to.id
	resp.ProtocolType, resp.Protocol = new(g.protocolType), new(g.protocol)
	if to.id == g.leader {
		for _, member := range byKey(g.members) {
			metadata, _ := member.metadata(g.protocol)
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: member.id, InstanceID: member.instanceID, ProtocolMetadata: metadata,
			})
		}
	}
	return resp
}

// sharedProtocols returns the names in offer that every member but one, which may be nil, supports.
func (g *classicGroup) sharedProtocols(offer []kmsg.JoinGroupRequestProtocol, except *classicMember) []string {
	var names []string
candidates:
	for _, p := range offer {
		for _, member := range g.members {
			if _, offered := member.metadata(p.Name); !offered && member != except {
				continue candidates
			}
		}
		names = append(names, p.Name)
	}
	return names
}

// electProtocol lets each member vote for its first choice among the protocols that all support, of
// which admit has kept at least one. The leader's order breaks a tie.
func (g *classicGroup) electProtocol() string {
	candidates := g.sharedProtocols(g.members[g.leader].protocols, nil)
	votes := make([]int, len(candidates))
	for _, member := range g.members {
		for _, p := range member.protocols {
			if i := slices.Index(candidates, p.Name); i >= 0 {
				votes[i]++
				break
			}
		}
	}
	return candidates[slices.Index(votes, slices.Max(votes))]
}
