package coordinator

// memberState has the numbers that Kafka stores. Any state may follow any other; which one does is
// decided in reconcile alone.
type memberState int8

const (
	settled  memberState = 0 // It has all of its target as of its epoch.
	revoking memberState = 1 // It must give partitions up before its epoch can rise.
	waiting  memberState = 2 // Others still hold some of its target.
)

// reconcile moves a member one step towards its target. owned is what it says it holds, or nil.
func (m consumerMachine) reconcile(g *consumerGroup, member *consumerMember, owned partitionSet) {
	mayHold := func(set partitionSet) bool { return len(set) > 0 && (owned == nil || owned.overlaps(set)) }
	if (member.state == settled && member.epoch == g.targetEpoch) || (member.state == revoking && mayHold(member.revoking)) {
		return
	}

	next := ownership{epoch: member.epoch, previousEpoch: member.previousEpoch, assigned: partitionSet{}}
	surplus := partitionSet{}
	for p, since := range member.assigned {
		if member.target.has(p) {
			next.assigned[p] = since
		} else {
			surplus[p] = since
		}
	}
	if mayHold(surplus) {
		next.state, next.revoking = revoking, surplus
	} else {
		g.advance(member, &next)
	}

	if next.epoch == member.epoch && next.state == member.state && next.assigned.equal(member.assigned) {
		return // The member has yet to give its partitions up.
	}
	m.write(g.key(ownershipRecord, member.id), &next)
	m.watchRevocation(g, member)
}

// advance takes a member that holds nothing beyond its target to the target epoch, and grants it what is free.
func (g *consumerGroup) advance(member *consumerMember, next *ownership) {
	if member.epoch != g.targetEpoch {
		next.epoch, next.previousEpoch = g.targetEpoch, member.epoch
	}
	for p := range member.target {
		switch {
		case next.assigned.has(p):
		case g.holders[p] == 0 || member.revoking.has(p): // It has just given that one up itself.
			next.assigned[p] = next.epoch
		default:
			next.state = waiting
		}
	}
}
