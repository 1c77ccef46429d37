package coordinator

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// This file implements membership for KIP-848 groups.

func (g *consumerGroup) hasMembers() bool { return len(g.members) > 0 }

func (g *consumerGroup) isUnused() bool { return !g.hasMembers() }

func (g *consumerGroup) listed() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, GroupType: "consumer", ProtocolType: consumerProtocolType, GroupState: g.state()}
}

func (g *consumerGroup) resume(base *machine) {
	m := consumerMachine{base}
	for _, member := range byKey(g.members) {
		m.renewConsumerSession(g, member)
		m.watchRevocation(g, member)
	}
}

// leave is how an operator removes members, since they leave by a heartbeat themselves.
func (g *consumerGroup) leave(m *machine, leavers []kmsg.LeaveGroupRequestMember) (codes []protocol.Error) {
	for _, leaver := range leavers {
		id := leaver.MemberID
		if member := g.instance(text(leaver.InstanceID)); id == "" && member != nil {
			id = member.id
		}
		member, code := g.identify(id, leaver.InstanceID)
		if code == noError {
			consumerMachine{m}.removeConsumer(g, member)
		}
		codes = append(codes, code)
	}
	return codes
}

func (g *consumerGroup) writeTombstones(m *machine) {
	m.write(g.key(targetEpochRecord, ""), nil)
	m.write(g.key(groupEpochRecord, ""), nil)
}

// checkCommit lets a commit with an old epoch through if the member has held each of its partitions ever
// since, so that a commit which races a heartbeat does not fail (KIP-1251).
func (g *consumerGroup) checkCommit(_ *machine, req *kmsg.OffsetCommitRequest, records []record) protocol.Error {
	member := g.members[req.MemberID]
	switch {
	case member == nil:
		return protocol.ErrUnknownMemberID
	case req.Version < 9:
		return protocol.ErrUnsupportedVersion
	case req.Generation == member.epoch:
		return noError
	case req.Generation > member.epoch:
		return protocol.ErrStaleMemberEpoch
	}
	for _, r := range records {
		p := partitionID{r.value.(*committedOffset).topicID, r.key.partition}
		since, held := member.assigned[p]
		if !held {
			since, held = member.revoking[p]
		}
		if !held || req.Generation < since {
			return protocol.ErrStaleMemberEpoch
		}
	}
	return noError
}

func (g *consumerGroup) checkTransactionalCommit(req *kmsg.OffsetCommitRequest, records []record) protocol.Error {
	return g.checkCommit(nil, req, records)
}

func (g *consumerGroup) checkOffsetFetch(asked kmsg.OffsetFetchRequestGroup) protocol.Error {
	switch member := g.members[text(asked.MemberID)]; {
	case asked.MemberID == nil && asked.MemberEpoch < 0:
		return noError
	case member == nil:
		return protocol.ErrUnknownMemberID
	case member.epoch != asked.MemberEpoch:
		return protocol.ErrStaleMemberEpoch
	}
	return noError
}

func (g *consumerGroup) checkOffsetDelete() protocol.Error { return noError }

func (g *consumerGroup) topicsInUse(m *machine) func(topic string) bool {
	topics := map[string]bool{}
	for _, member := range g.members {
		for _, topic := range (consumerMachine{m}).subscription(g, member) {
			topics[topic] = true
		}
	}
	return func(topic string) bool { return topics[topic] }
}

func (g *consumerGroup) retentionStart(offset *committedOffset) (int64, bool) {
	return offset.committedAt, true
}
