package coordinator

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// A share group (KIP-932) has members, as the other types do, and in place of offsets the state of
// each of its share-partitions. Several members may be assigned one partition, so nothing is revoked:
// a change of members or topics gives all of them new assignments, which each hears of at its next heartbeat.
//
// The leader of a partition hands out its records, in package share, and stores their state here.
// Kafka keeps that state with another coordinator. Here it is beside the members, so that joining,
// resetting and deleting are each one write.

type shareGroup struct {
	id string
	groupEpoch
	members map[string]*shareMember
	states  map[topicID]map[int32]*shareState

	hashView uint64 // This is machine.view as of when topicsHash was last right.
}

type shareMember struct {
	id string
	shareProfile
	sessionTimer timer
}

// shareMachine is the machine with the steps of share groups.
type shareMachine struct{ *machine }

// serve answers the requests of share groups, and refuses any other.
func (m shareMachine) serve(c *call) kmsg.Response {
	switch req := c.Request.(type) {
	case *kmsg.ShareGroupHeartbeatRequest:
		return m.shareHeartbeat(c.From, req)
	case *kmsg.ShareGroupDescribeRequest:
		return m.describeShareGroups(req)
	case *kmsg.ReadShareGroupStateRequest:
		return m.readShareState(req)
	case *kmsg.WriteShareGroupStateRequest:
		return refusal(req, m.writeShareState(req))
	case *kmsg.DescribeShareGroupOffsetsRequest:
		return m.describeShareOffsets(req)
	case *kmsg.AlterShareGroupOffsetsRequest:
		return m.alterShareOffsets(req)
	case *kmsg.DeleteShareGroupOffsetsRequest:
		return m.deleteShareOffsets(req)
	}
	return refusal(c.Request, protocol.ErrInvalidRequest)
}

// share returns nil if the group is of another type. The group may be nil.
func (g *group) share() (typed *shareGroup) {
	if g != nil {
		typed, _ = g.byType[shareType].(*shareGroup)
	}
	return typed
}

func (g *shareGroup) epochKey() recordKey { return recordKey{kind: shareEpochRecord, group: g.id} }

func (g *shareGroup) memberKey(id string) recordKey {
	return recordKey{kind: shareMemberRecord, group: g.id, name: id}
}

func (g *shareGroup) stateKey(p partitionID) recordKey {
	return recordKey{kind: shareStateRecord, group: g.id, name: string(p.topic[:]), partition: p.index}
}

func (m shareMachine) applyShare(owner *group, r record) {
	g := owner.share()
	if g == nil {
		g = &shareGroup{id: owner.id, members: map[string]*shareMember{}, states: map[topicID]map[int32]*shareState{}}
		owner.byType[shareType] = g
		m.shareGroups[g.id] = g
	}
	switch r.key.kind {
	case shareEpochRecord:
		g.groupEpoch = valueOf[groupEpoch](r)
	case shareMemberRecord:
		m.applyShareMember(g, r)
	default:
		g.applyState(r)
	}
	if g.epoch == 0 && len(g.members) == 0 && len(g.states) == 0 {
		owner.byType[shareType] = nil
		delete(m.shareGroups, g.id)
	}
}

func (m shareMachine) applyShareMember(g *shareGroup, r record) {
	member := g.members[r.key.name]
	if member == nil {
		member = &shareMember{id: r.key.name}
		g.members[member.id] = member
	}
	member.shareProfile = valueOf[shareProfile](r)
	if r.value == nil {
		m.timers.Stop(&member.sessionTimer)
		delete(g.members, member.id)
	}
}

func (g *shareGroup) applyState(r record) {
	var topic topicID
	copy(topic[:], r.key.name)
	if r.value == nil {
		delete(g.states[topic], r.key.partition)
		if len(g.states[topic]) == 0 {
			delete(g.states, topic)
		}
		return
	}
	if g.states[topic] == nil {
		g.states[topic] = map[int32]*shareState{}
	}
	g.states[topic][r.key.partition] = r.value.(*shareState)
}

// ensureShareGroup finds or makes a share group. It returns nil if a group of another type has the name.
func (m shareMachine) ensureShareGroup(id string) *shareGroup {
	if m.groups[id] == nil {
		m.write(recordKey{kind: shareEpochRecord, group: id}, &groupEpoch{epoch: 1})
	}
	return m.shareGroups[id]
}

// shareGroupInTheWay explains why no other type of group can take the name of a share group.
func shareGroupInTheWay(id string) string {
	return fmt.Sprintf("Group %.200q is a share group. Use another name, or delete it first.", id)
}

func (g *shareGroup) state() string {
	if len(g.members) == 0 {
		return "Empty"
	}
	return "Stable"
}

// The rest of this file implements membership.

func (g *shareGroup) hasMembers() bool { return len(g.members) > 0 }

// isUnused keeps a group that has state for ever, as Kafka does, since losing it would skip the jobs that wait.
func (g *shareGroup) isUnused() bool { return len(g.members) == 0 && len(g.states) == 0 }

func (g *shareGroup) listed() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, GroupType: "share", ProtocolType: "share", GroupState: g.state()}
}

func (g *shareGroup) resume(m *machine) {
	for _, member := range byKey(g.members) {
		shareMachine{m}.renewShareSession(g, member)
	}
}

func (g *shareGroup) leave(_ *machine, leavers []kmsg.LeaveGroupRequestMember) (codes []protocol.Error) {
	for range leavers {
		codes = append(codes, protocol.ErrUnknownMemberID)
	}
	return codes
}

func (g *shareGroup) writeTombstones(m *machine) {
	for _, topic := range g.topicIDs() {
		shareMachine{m}.dropStates(g, topic)
	}
	m.write(g.epochKey(), nil)
}

func (g *shareGroup) checkCommit(*machine, *kmsg.OffsetCommitRequest, []record) protocol.Error {
	return protocol.ErrGroupIDNotFound
}

func (g *shareGroup) checkTransactionalCommit(*kmsg.OffsetCommitRequest, []record) protocol.Error {
	return protocol.ErrGroupIDNotFound
}

// checkOffsetFetch lets the request find no offsets, which is how Kafka answers it.
func (g *shareGroup) checkOffsetFetch(kmsg.OffsetFetchRequestGroup) protocol.Error { return noError }

func (g *shareGroup) checkOffsetDelete() protocol.Error { return protocol.ErrGroupIDNotFound }

func (g *shareGroup) topicsInUse(*machine) func(topic string) bool {
	return func(string) bool { return true }
}

func (g *shareGroup) retentionStart(*committedOffset) (int64, bool) { return 0, false }
