package coordinator

import (
	"log/slog"

	"github.com/ottla/ottla/protocol"
)

// A consumer group (KIP-848) has no barrier. Three epochs chase each other:
//
//   - The group epoch rises when members, subscriptions or the subscribed topics change.
//   - The next heartbeat of any member computes every member's target, and the target epoch catches up.
//   - Each member's own heartbeats move it to its target: it gives up what it must, then takes the
//     target epoch, and gains each new partition once nobody else holds it.
//
// All of that is stored, so a new coordinator carries on where the old one stopped.

// The member epochs that have a meaning of their own in a heartbeat.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	pauseEpoch = -2 // A static member will be back, and its partitions wait for it.
)

type consumerGroup struct {
	id string
	groupEpoch
	targetEpoch int32
	members     map[string]*consumerMember
	stored      storedParts
	holders     map[partitionID]int // It counts the members that hold each partition, which is one except within a replay.

	matches               map[string][]string     // It has the topics that each pattern in use matches.
	matchesView, hashView uint64                  // These are machine.view as of when matches and topicsHash were last right.
	visible               func(topic string) bool // It is the latest heartbeat's Client.MayDescribe.
}

type consumerMember struct {
	id string
	profile
	ownership
	target        partitionSet
	targetByTopic []topicIndexes // It is target in the form that assignors take.
	stored        storedParts

	sessionTimer, revocation timer
}

// storedParts has a bit for each kind of record that exists for a group or member, which is gone when none does.
type storedParts uint16

func (s *storedParts) note(r record) {
	*s &^= 1 << r.key.kind
	if r.value != nil {
		*s |= 1 << r.key.kind
	}
}

func (s storedParts) has(kind recordKind) bool { return s&(1<<kind) != 0 }

func (g *consumerGroup) key(kind recordKind, memberID string) recordKey {
	return recordKey{kind: kind, group: g.id, name: memberID}
}

func (m consumerMachine) applyConsumer(owner *group, r record) {
	g := owner.consumer()
	if g == nil {
		g = &consumerGroup{id: owner.id, members: map[string]*consumerMember{}, holders: map[partitionID]int{}}
		owner.byType[consumerType] = g
	}
	switch r.key.kind {
	case groupEpochRecord:
		g.stored.note(r)
		g.groupEpoch = valueOf[groupEpoch](r)
	case targetEpochRecord:
		g.stored.note(r)
		epoch, _ := r.value.(targetEpoch)
		g.targetEpoch = int32(epoch)
	default:
		m.applyConsumerMember(g, r)
	}
	if g.stored == 0 && len(g.members) == 0 {
		owner.byType[consumerType] = nil
	}
}

func (m consumerMachine) applyConsumerMember(g *consumerGroup, r record) {
	member := g.members[r.key.name]
	if member == nil {
		member = &consumerMember{id: r.key.name}
		g.members[member.id] = member
	}
	switch r.key.kind {
	case profileRecord:
		member.profile = valueOf[profile](r)
	case targetRecord:
		partitions, _ := r.value.(target)
		member.target, member.targetByTopic = partitionSet(partitions), partitionSet(partitions).byTopic()
	default:
		g.countHolder(member, -1)
		member.ownership = valueOf[ownership](r)
		g.countHolder(member, +1)
	}
	member.stored.note(r)
	if member.stored == 0 {
		m.timers.Stop(&member.sessionTimer)
		m.timers.Stop(&member.revocation)
		delete(g.members, member.id)
	}
}

// valueOf returns the zero value for a deletion.
func valueOf[T any](r record) (value T) {
	if p, ok := any(r.value).(*T); ok {
		return *p
	}
	return value
}

func (g *consumerGroup) countHolder(member *consumerMember, delta int) {
	for _, set := range []partitionSet{member.assigned, member.revoking} {
		for p := range set {
			g.holders[p] += delta
			if g.holders[p] == 0 {
				delete(g.holders, p)
			}
		}
	}
}

// state returns Kafka's name for how far the group has settled.
func (g *consumerGroup) state() string {
	if len(g.members) == 0 {
		return "Empty"
	}
	if g.epoch > g.targetEpoch {
		return "Assigning"
	}
	for _, member := range g.members {
		if member.state != settled || member.epoch != g.targetEpoch {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *consumerGroup) instance(instanceID string) *consumerMember {
	for _, member := range g.members {
		if member.instanceID == instanceID && instanceID != "" {
			return member
		}
	}
	return nil
}

// identify finds the member that a request speaks for.
func (g *consumerGroup) identify(memberID string, instanceID *string) (*consumerMember, protocol.Error) {
	member := g.members[memberID]
	switch {
	case member != nil && (instanceID == nil || member.instanceID == *instanceID):
		return member, noError
	case instanceID != nil && g.instance(*instanceID) != nil:
		return nil, protocol.ErrFencedInstanceID
	default:
		return nil, protocol.ErrUnknownMemberID
	}
}

func (m consumerMachine) renewConsumerSession(g *consumerGroup, member *consumerMember) {
	m.after(&member.sessionTimer, m.settingsOf(g).sessionTimeout, func() { m.evictConsumer(g, member, "its session timed out") })
}

// watchRevocation gives a member its rebalance timeout in which to let go of what it has just been told to.
func (m consumerMachine) watchRevocation(g *consumerGroup, member *consumerMember) {
	if member.state != revoking {
		m.timers.Stop(&member.revocation)
		return
	}
	m.after(&member.revocation, millis(member.rebalanceTimeoutMillis), func() {
		m.evictConsumer(g, member, "it did not give up its partitions within the rebalance timeout")
	})
}

func (m consumerMachine) evictConsumer(g *consumerGroup, member *consumerMember, reason string) {
	m.note(slog.LevelInfo, "group member removed", g.id, "member", member.id, "reason", reason)
	m.removeConsumer(g, member)
}

func (m consumerMachine) removeConsumer(g *consumerGroup, member *consumerMember) {
	m.forgetConsumer(g, member)
	m.raiseEpoch(g)
}

func (m consumerMachine) forgetConsumer(g *consumerGroup, member *consumerMember) {
	for _, kind := range []recordKind{ownershipRecord, targetRecord, profileRecord} {
		m.write(g.key(kind, member.id), nil)
	}
}

func (m consumerMachine) settingsOf(g *consumerGroup) GroupSettings {
	return m.settings.forGroup(m.topics.GroupSettings(g.id))
}
