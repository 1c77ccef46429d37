package coordinator

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// This file implements membership for classic groups.

// consumerProtocolType marks the classic groups whose members' metadata is a subscription.
const consumerProtocolType = "consumer"

func (g *classicGroup) hasMembers() bool { return g.state != empty }

func (g *classicGroup) isUnused() bool { return g.state == empty && len(g.pendingMembers) == 0 }

func (g *classicGroup) listed() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, GroupType: "classic", ProtocolType: g.protocolType, GroupState: string(g.state)}
}

func (g *classicGroup) resume(base *machine) {
	m := classicMachine{base}
	for _, member := range byKey(g.members) {
		m.renewSession(g, member)
	}
	if len(g.members) > m.settings.classicMaxSize {
		m.startRebalance(g, "the group is above group.max.size")
	}
}

func (g *classicGroup) leave(base *machine, leavers []kmsg.LeaveGroupRequestMember) (codes []protocol.Error) {
	m, before := classicMachine{base}, len(g.members)
	for _, leaver := range leavers {
		codes = append(codes, m.leaveClassic(g, leaver))
	}
	if len(g.members) < before {
		m.membersChanged(g, "a member left")
	} else {
		m.endJoinIfAllIn(g) // A pending member may have been the last thing awaited.
	}
	return codes
}

func (g *classicGroup) writeTombstones(m *machine) {
	m.write(recordKey{kind: classicGroupRecord, group: g.id}, nil)
}

func (g *classicGroup) checkCommit(m *machine, req *kmsg.OffsetCommitRequest, _ []record) protocol.Error {
	member, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	if code != noError {
		return code
	}
	if g.state == completing { // The member has the new generation, but not yet its partitions.
		return protocol.ErrRebalanceInProgress
	}
	classicMachine{m}.renewSession(g, member)
	return noError
}

func (g *classicGroup) checkTransactionalCommit(req *kmsg.OffsetCommitRequest, _ []record) protocol.Error {
	_, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	return code
}

func (g *classicGroup) checkOffsetFetch(kmsg.OffsetFetchRequestGroup) protocol.Error { return noError }

func (g *classicGroup) checkOffsetDelete() protocol.Error {
	if g.hasMembers() && g.protocolType != consumerProtocolType {
		return protocol.ErrNonEmptyGroup
	}
	return noError
}

func (g *classicGroup) topicsInUse(*machine) func(topic string) bool {
	topics := map[string]bool{}
	for _, member := range g.members {
		for _, p := range member.protocols {
			if g.protocolType != consumerProtocolType || !addSubscribedTopics(topics, p) {
				return func(string) bool { return true }
			}
		}
	}
	return func(topic string) bool { return topics[topic] }
}

// addSubscribedTopics reads the list with which every version of a subscription starts, and reports whether it could.
func addSubscribedTopics(topics map[string]bool, p kmsg.JoinGroupRequestProtocol) bool {
	r := reader{data: p.Metadata}
	r.int16() // This skips the version.
	for range r.count(r.fixed(4)) {
		topics[r.plainString()] = true
	}
	return r.err == nil
}

// retentionStart counts from the last member's leaving, even for a later commit, because Kafka does.
func (g *classicGroup) retentionStart(offset *committedOffset) (int64, bool) {
	switch {
	case g.state == preparing || g.state == completing:
		return 0, false // The subscriptions are in flux.
	case g.state == empty && g.protocolType != "" && g.stateSince >= 0:
		return g.stateSince, true
	}
	return offset.committedAt, true
}
