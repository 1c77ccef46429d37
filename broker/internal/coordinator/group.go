package coordinator

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// group is a name with offsets. Between steps it has exactly one type, and one that only
// stores offsets is an empty classic group. During a replay it may have several or none.
type group struct {
	id      string
	offsets map[topicPartition]*committedOffset
	byType  [groupTypes]membership
}

// groupType is one of Kafka's types of group. A new one needs a constant here, a [membership],
// its kinds of record in machine.apply and its requests in machine.handle.
type groupType int

const (
	classicType groupType = iota
	consumerType
	shareType
	groupTypes // This is their number.
)

// membership is what a group has besides its offsets, and all that differs from one type of group to the next.
type membership interface {
	hasMembers() bool
	// listed returns the group's entry for ListGroups.
	listed() kmsg.ListGroupsResponseGroup
	// resume starts the members' timers after a replay.
	resume(m *machine)
	// leave serves LeaveGroup, with a code for each member that it names.
	leave(m *machine, leavers []kmsg.LeaveGroupRequestMember) []protocol.Error
	// isUnused reports whether the group may be deleted once it has no offsets.
	isUnused() bool
	// writeTombstones deletes the records of a group that has no members.
	writeTombstones(m *machine)

	// checkCommit fences a commit that names a member, or that comes while there are members.
	checkCommit(m *machine, req *kmsg.OffsetCommitRequest, records []record) protocol.Error
	// checkTransactionalCommit is checkCommit for a producer that names a member.
	checkTransactionalCommit(req *kmsg.OffsetCommitRequest, records []record) protocol.Error
	checkOffsetFetch(asked kmsg.OffsetFetchRequestGroup) protocol.Error
	checkOffsetDelete() protocol.Error
	// topicsInUse returns a test of whether a member subscribes to a topic. Where that cannot be told, it says yes.
	topicsInUse(m *machine) func(topic string) bool
	// retentionStart returns the time from which an offset's retention counts, in
	// Unix milliseconds. It returns false while none of the group's offsets may expire.
	retentionStart(offset *committedOffset) (int64, bool)
}

// membership returns nil for a group that has no type.
func (g *group) membership() membership {
	for _, typed := range slices.Backward(g.byType[:]) {
		if typed != nil {
			return typed
		}
	}
	return nil
}

func (g *group) hasMembers() bool { return g.membership().hasMembers() }

// ensureType makes a group that only has offsets an empty classic group, as Kafka does.
func (g *group) ensureType() {
	if g.membership() == nil {
		g.byType[classicType] = newClassicGroup(g.id)
	}
}

// classic returns nil if the group is of another type. The group may be nil.
func (g *group) classic() (typed *classicGroup) {
	if g != nil {
		typed, _ = g.byType[classicType].(*classicGroup)
	}
	return typed
}

// consumer returns nil if the group is of another type. The group may be nil.
func (g *group) consumer() (typed *consumerGroup) {
	if g != nil {
		typed, _ = g.byType[consumerType].(*consumerGroup)
	}
	return typed
}
