package coordinator

import (
	"bytes"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (m *machine) sync(c *call, req *kmsg.SyncGroupRequest) {
	g := m.classicGroup(req.Group)
	member, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	switch {
	case code != noError:
		m.refuse(c, code)
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType, req.Protocol != nil && *req.Protocol != g.protocol:
		m.refuse(c, protocol.ErrInconsistentGroupProtocol)
	case g.state == preparing:
		m.refuse(c, protocol.ErrRebalanceInProgress)
	default:
		if member.syncing != nil {
			m.refuse(member.syncing, protocol.ErrRebalanceInProgress) // the client has given up on that one
		}
		member.syncing, member.owesSync = c, false
		m.timers.Stop(&member.session)
		if g.state == stable {
			m.answerSync(g, member)
		} else if member.id == g.leader {
			m.acceptAssignment(g, req)
		}
	}
}

// acceptAssignment stores the leader's assignment and hands it out. A member that it omits gets no bytes.
func (m *machine) acceptAssignment(g *classicGroup, req *kmsg.SyncGroupRequest) {
	assignments := make(map[string][]byte, len(req.GroupAssignment))
	for _, a := range req.GroupAssignment {
		assignments[a.MemberID] = a.MemberAssignment
	}
	snapshot := g.snapshot()
	snapshot.CurrentStateTimestamp = m.now.UnixMilli()
	for i := range snapshot.Members {
		snapshot.Members[i].Assignment = bytes.Clone(assignments[snapshot.Members[i].MemberID])
	}
	if !snapshot.fits() {
		const reason = "its subscriptions and assignments are too large to store"
		m.note(slog.LevelError, "group cannot settle: "+reason, g.id, "limit_bytes", maxWriteBytes)
		for _, member := range byKey(g.members) {
			m.failParked(member, protocol.ErrUnknownServerError) // as Kafka; SyncGroup has no code for it
			m.renewSession(g, member)
		}
		m.startRebalance(g, reason)
		return
	}
	m.moveTo(g, stable)
	m.store(g, snapshot)
	m.note(slog.LevelDebug, "group is stable", g.id, "generation", g.generation, "members", len(g.members))
	for _, member := range byKey(g.members) {
		if member.syncing != nil {
			m.answerSync(g, member)
		}
	}
}

func (m *machine) answerSync(g *classicGroup, member *classicMember) {
	resp := member.syncing.Request.ResponseKind().(*kmsg.SyncGroupResponse)
	resp.ProtocolType = new(g.protocolType)
	resp.Protocol = new(g.protocol)
	resp.MemberAssignment = member.assignment
	m.reply(member.syncing, resp)
	member.syncing = nil
	m.renewSession(g, member)
}

func (m *machine) heartbeat(req *kmsg.HeartbeatRequest) protocol.Error {
	g := m.classicGroup(req.Group)
	member, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	if code != noError {
		return code
	}
	m.renewSession(g, member)
	if g.state == preparing {
		return protocol.ErrRebalanceInProgress
	}
	return noError
}

func (m *machine) leave(req *kmsg.LeaveGroupRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	leavers := req.Members
	if req.Version < 3 {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	g, changed := m.classicGroup(req.Group), false
	for _, leaver := range leavers {
		code := protocol.ErrUnknownMemberID
		if g != nil {
			before := len(g.members)
			code = m.leaveClassic(g, leaver)
			changed = changed || len(g.members) < before
		} else if owner := m.groups[req.Group]; owner != nil {
			code = m.expel(owner.consumer, leaver)
		}
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
			MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: int16(code),
		})
	}
	if changed {
		m.membersChanged(g, "a member left")
	} else if g != nil {
		m.endJoinIfAllIn(g) // an invitation may have been the last thing awaited
	}
	if req.Version < 3 {
		resp.ErrorCode, resp.Members = resp.Members[0].ErrorCode, nil
	}
	return resp
}

func (m *machine) leaveClassic(g *classicGroup, leaver kmsg.LeaveGroupRequestMember) protocol.Error {
	if g.invited[leaver.MemberID] != nil {
		m.dropInvitation(g, leaver.MemberID)
		return noError
	}
	id := leaver.MemberID
	if id == "" && leaver.InstanceID != nil { // an operator names a static member by its instance alone
		if member := g.instance(*leaver.InstanceID); member != nil {
			id = member.id
		}
	}
	member, code := g.identify(id, leaver.InstanceID)
	if code == noError {
		m.removeMember(g, member)
	}
	return code
}
