package coordinator

import (
	"log/slog"
	"time"

	"github.com/ottla/ottla/protocol"
)

// membersChanged moves the group on after a member has joined, rejoined or gone.
func (m classicMachine) membersChanged(g *classicGroup, reason string) {
	if g.state != preparing {
		m.startRebalance(g, reason)
	}
	m.endJoinIfAllIn(g)
}

func (m classicMachine) startRebalance(g *classicGroup, reason string) {
	for _, member := range byKey(g.members) {
		member.owesSync = false
		if member.syncing != nil {
			m.refuse(member.syncing, protocol.ErrRebalanceInProgress)
			member.syncing = nil
			m.renewSession(g, member)
		}
	}
	wasEmpty := g.state == empty
	m.moveTo(g, preparing)
	m.note(slog.LevelDebug, "group is rebalancing", g.id, "generation", g.generation, "reason", reason)
	if delay := m.settings.initialRebalanceDelay; wasEmpty && delay > 0 {
		g.delayEnd = m.now.Add(max(g.rebalanceTimeout(), delay))
		m.awaitMoreMembers(g)
		return
	}
	m.after(&g.deadline, g.rebalanceTimeout(), func() { m.endJoin(g) })
}

// awaitMoreMembers starts the initial delay, or starts it again for another newcomer.
func (m classicMachine) awaitMoreMembers(g *classicGroup) {
	m.after(&g.deadline, min(m.settings.initialRebalanceDelay, g.delayEnd.Sub(m.now)), func() { m.endJoin(g) })
}

func (g *classicGroup) joined() (count int) {
	for _, member := range g.members {
		if member.joining != nil {
			count++
		}
	}
	return count
}

func (m classicMachine) endJoinIfAllIn(g *classicGroup) {
	if g.state != preparing {
		return
	}
	if len(g.members) == 0 || (g.delayEnd.IsZero() && len(g.pendingMembers) == 0 && g.joined() == len(g.members)) {
		m.endJoin(g)
	}
}

// endJoin starts the next generation with the members that have joined, and the static members, which
// may yet return before their session ends or the time to sync runs out.
func (m classicMachine) endJoin(g *classicGroup) {
	m.timers.Stop(&g.deadline)
	g.delayEnd = time.Time{}
	for _, member := range byKey(g.members) {
		if member.joining == nil && member.instanceID == nil {
			m.evict(g, member, "it did not rejoin within the rebalance timeout")
		}
	}
	if len(g.members) == 0 {
		g.generation, g.protocol = g.generation+1, ""
		m.moveTo(g, empty)
		m.store(g, g.snapshot())
		return
	}
	if !g.electLeader() {
		// Only absent static members are left. The floor keeps a zero timeout from spinning.
		m.after(&g.deadline, max(g.rebalanceTimeout(), time.Second), func() { m.endJoin(g) })
		return
	}
	g.generation, g.protocol = g.generation+1, g.electProtocol()
	m.moveTo(g, completing)
	for _, member := range byKey(g.members) {
		member.owesSync = true
		if c := member.joining; c != nil {
			member.joining = nil
			m.reply(c, g.joinResponse(c.Request, member))
			m.renewSession(g, member)
		}
	}
	m.after(&g.deadline, g.rebalanceTimeout(), func() { m.evictUnsynced(g) })
}

// electLeader keeps the leader if it has joined, and reports whether anybody has.
func (g *classicGroup) electLeader() bool {
	if g.members[g.leader].joining != nil {
		return true
	}
	for _, member := range byKey(g.members) {
		if member.joining != nil {
			g.leader = member.id
			return true
		}
	}
	return false
}

func (m classicMachine) evictUnsynced(g *classicGroup) {
	const reason = "it did not sync within the rebalance timeout"
	before := len(g.members)
	for _, member := range byKey(g.members) {
		if member.owesSync {
			m.evict(g, member, reason)
		}
	}
	if len(g.members) < before {
		m.membersChanged(g, reason)
	}
}

// renewSession notes a sign of life.
func (m classicMachine) renewSession(g *classicGroup, member *classicMember) {
	if member.joining != nil || member.syncing != nil {
		return
	}
	m.after(&member.sessionTimer, member.sessionTimeout, func() {
		const reason = "its session timed out"
		m.evict(g, member, reason)
		m.membersChanged(g, reason)
	})
}

// evict removes a member that did not ask to leave. The caller moves the group on.
func (m classicMachine) evict(g *classicGroup, member *classicMember, reason string) {
	m.note(slog.LevelInfo, "group member removed", g.id, "member", member.id, "reason", reason)
	m.removeMember(g, member)
}

func (m classicMachine) removeMember(g *classicGroup, member *classicMember) {
	m.failParked(member, protocol.ErrUnknownMemberID)
	m.timers.Stop(&member.sessionTimer)
	delete(g.members, member.id)
	if g.leader == member.id {
		g.leader = ""
		for id := range g.members {
			g.leader = max(g.leader, id)
		}
	}
}

func (m classicMachine) failParked(member *classicMember, code protocol.Error) {
	for _, c := range []*call{member.joining, member.syncing} {
		if c != nil {
			m.refuse(c, code)
		}
	}
	member.joining, member.syncing = nil, nil
}
