package coordinator

import (
	"bytes"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func (m classicMachine) sync(c *call, req *kmsg.SyncGroupRequest) {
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
			m.refuse(member.syncing, protocol.ErrRebalanceInProgress) // The client has given up on that one.
		}
		member.syncing, member.owesSync = c, false
		m.timers.Stop(&member.sessionTimer)
		if g.state == stable {
			m.answerSync(g, member)
		} else if member.id == g.leader {
			m.acceptAssignment(g, req)
		}
	}
}

// acceptAssignment stores the leader's assignment and hands it out. A member that it omits gets no bytes.
func (m classicMachine) acceptAssignment(g *classicGroup, req *kmsg.SyncGroupRequest) {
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
			m.failParked(member, protocol.ErrUnknownServerError) // SyncGroup has no code for this, and Kafka gives the same.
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

func (m classicMachine) answerSync(g *classicGroup, member *classicMember) {
	resp := member.syncing.Request.ResponseKind().(*kmsg.SyncGroupResponse)
	resp.ProtocolType = new(g.protocolType)
	resp.Protocol = new(g.protocol)
	resp.MemberAssignment = member.assignment
	m.reply(member.syncing, resp)
	member.syncing = nil
	m.renewSession(g, member)
}

func (m classicMachine) heartbeat(req *kmsg.HeartbeatRequest) protocol.Error {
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

func (m classicMachine) leaveClassic(g *classicGroup, leaver kmsg.LeaveGroupRequestMember) protocol.Error {
	if g.pendingMembers[leaver.MemberID] != nil {
		m.dropPendingMember(g, leaver.MemberID)
		return noError
	}
	id := leaver.MemberID
	if id == "" && leaver.InstanceID != nil { // An operator names a static member by its instance alone.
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
