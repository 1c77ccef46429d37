package controller

// The rules by which a partition changes. They read no clock, do no I/O and
// never modify their arguments. Together they keep these invariants, which the
// simulation checks:
//
//   - The ISR is never empty, and holds only replicas.
//   - A leader is in the ISR.
//   - The leader epoch never falls, and rises whenever the leader changes.
//   - Short of an unclean election, every live member of the ISR has every
//     acknowledged write, for as long as one member has kept it.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ottla/ottla/protocol"
)

// liveNodes are the registered nodes, by id.
type liveNodes map[int32]Broker

func filter(nodes []int32, keep func(int32) bool) (kept []int32) {
	for _, node := range nodes {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}

func without(nodes []int32, unwanted ...int32) []int32 {
	return filter(nodes, func(node int32) bool { return !slices.Contains(unwanted, node) })
}

func (p Partition) equal(q Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && slices.Equal(p.ISR, q.ISR) && slices.Equal(p.Replicas, q.Replicas) &&
		slices.Equal(p.Adding, q.Adding) && slices.Equal(p.Removing, q.Removing) && slices.Equal(p.Offline, q.Offline) &&
		slices.Equal(p.Excused, q.Excused)
}

// fit returns those of nodes that can take a duty in the partition.
func (p Partition) fit(nodes []int32, live liveNodes) []int32 {
	return filter(nodes, func(node int32) bool {
		broker, ok := live[node]
		return ok && !broker.Draining && !slices.Contains(p.Offline, node)
	})
}

// firstOf returns the most preferred replica among nodes, or NoNode.
func (p Partition) firstOf(nodes []int32) int32 {
	for _, node := range p.Replicas {
		if slices.Contains(nodes, node) {
			return node
		}
	}
	return NoNode
}

func (p Partition) ledBy(node int32) Partition {
	if node != p.Leader {
		p.Leader, p.LeaderEpoch = node, p.LeaderEpoch+1
	}
	return p
}

// settled is the controller's rule: what a partition should be, given who is
// live. It depends on no history, so changes that coalesce do no harm.
func (p Partition) settled(live liveNodes, unclean bool) Partition {
	p = p.withMoveFinished(live)
	if inSync := p.fit(p.ISR, live); len(inSync) > 0 {
		p.ISR = inSync
		if slices.Contains(inSync, p.Leader) {
			return p
		}
		return p.ledBy(p.firstOf(inSync))
	}
	_, leaderLives := live[p.Leader]
	serving := leaderLives && !slices.Contains(p.Offline, p.Leader)
	if other := p.firstOf(p.fit(p.Replicas, live)); unclean && !serving && other != NoNode {
		p.ISR, p.Excused = []int32{other}, nil
		return p.ledBy(other)
	}
	// A draining leader serves to its end. One whose disk has failed stays too,
	// so that clients get an error which names the cause.
	if leaderLives {
		return p
	}
	// Members that went together all stay on record: any of them may be the one whose disk was spared.
	return p.ledBy(NoNode)
}

// withPreferredLeader hands the partition to its first replica.
func (p Partition) withPreferredLeader(live liveNodes) (Partition, error) {
	switch preferred := p.Replicas[0]; {
	case p.Leader == preferred:
		return p, protocol.ErrElectionNotNeeded
	case !slices.Contains(p.fit(p.ISR, live), preferred):
		return p, fmt.Errorf("node %d is not live and in sync: %w", preferred, protocol.ErrPreferredLeaderNotAvailable)
	default:
		return p.ledBy(preferred), nil
	}
}

// withNextLeader hands the partition to the first replica after its leader that can take it.
func (p Partition) withNextLeader(live liveNodes) (Partition, error) {
	fit, after := without(p.fit(p.ISR, live), p.Leader), slices.Index(p.Replicas, p.Leader)+1
	for _, node := range slices.Concat(p.Replicas[after:], p.Replicas[:after]) {
		if slices.Contains(fit, node) {
			return p.ledBy(node), nil
		}
	}
	return p, fmt.Errorf("node %d leads, and no other of the replicas %v is live and in sync: %w", p.Leader, p.Replicas, protocol.ErrEligibleLeadersNotAvailable)
}

// withAnyLeader gives a partition that nobody serves to a live replica, in sync or not.
func (p Partition) withAnyLeader(live liveNodes) (Partition, error) {
	if _, ok := live[p.Leader]; ok && !slices.Contains(p.Offline, p.Leader) {
		return p, protocol.ErrElectionNotNeeded
	}
	if len(p.fit(p.Replicas, live)) == 0 {
		return p, fmt.Errorf("none of the replicas %v is live: %w", p.Replicas, protocol.ErrEligibleLeadersNotAvailable)
	}
	return p.settled(live, true), nil
}

// withISR is the rule for a leader's own request.
func (p Partition) withISR(leader int32, change ISRChange, live liveNodes) (Partition, error) {
	switch {
	case p.Leader != leader || p.LeaderEpoch != change.LeaderEpoch:
		return p, protocol.ErrFencedLeaderEpoch
	case p.Version != change.Version:
		return p, protocol.ErrInvalidUpdateVersion
	case !slices.Contains(change.ISR, leader):
		return p, fmt.Errorf("the ISR %v lacks its leader: %w", change.ISR, protocol.ErrInvalidRequest)
	}
	eligible := p.fit(p.Replicas, live)
	for _, node := range without(change.ISR, p.ISR...) {
		if !slices.Contains(eligible, node) || live[node].Epoch != change.Joining[node] {
			return p, fmt.Errorf("node %d is away, leaving or has restarted since it caught up: %w", node, protocol.ErrIneligibleReplica)
		}
	}
	p.ISR = filter(p.Replicas, func(node int32) bool { return slices.Contains(change.ISR, node) })
	p.Excused = nil
	return p, nil
}

// Copy is what a returning node has of a partition.
type Copy struct {
	// Intact says that the log is as the node left it: found, and closed cleanly or never closed.
	Intact bool
	// End is the log's end offset, and LastEpoch the leader epoch of the record before it.
	End       int64
	LastEpoch int32
	// NewestEpoch is the highest epoch that the log knows of.
	NewestEpoch int32
}

// Compare orders copies by how much of the partition's history they hold.
func (c Copy) Compare(other Copy) int {
	return cmp.Or(cmp.Compare(c.LastEpoch, other.LastEpoch), cmp.Compare(c.End, other.End))
}

// excusing takes the returning members that may have lost records out of the
// ISR. If that is all of them, the longest log stays in: of these, and of those
// that were excused before them. No log lacks a committed record that a shorter one has.
func (p Partition) excusing(copies map[int32]Copy) Partition {
	var excused []Excused
	for _, node := range p.Replicas {
		found, returning := copies[node]
		before := slices.IndexFunc(p.Excused, func(e Excused) bool { return e.Node == node })
		switch member := slices.Contains(p.ISR, node); {
		case returning && (member && !found.Intact || !member && before >= 0):
			excused = append(excused, Excused{node, found.LastEpoch, found.End})
		case !member && before >= 0:
			excused = append(excused, p.Excused[before])
		}
	}
	kept := filter(p.ISR, func(node int32) bool {
		return !slices.ContainsFunc(excused, func(e Excused) bool { return e.Node == node })
	})
	if len(kept) == 0 {
		standing := func(node int32) int { // It settles a tie.
			switch {
			case !slices.Contains(p.ISR, node):
				return 0
			case node != p.Leader:
				return 1
			}
			return 2
		}
		best := slices.MaxFunc(excused, func(a, b Excused) int {
			return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.End, b.End), cmp.Compare(standing(a.Node), standing(b.Node)))
		})
		kept, excused = []int32{best.Node}, slices.DeleteFunc(excused, func(e Excused) bool { return e == best })
	}
	p.ISR, p.Excused = kept, excused
	return p
}

// afterReturn is the rule for nodes that are about to register.
func (p Partition) afterReturn(copies map[int32]Copy) Partition {
	p = p.excusing(copies)
	p.Offline = filter(p.Offline, func(node int32) bool { _, returning := copies[node]; return !returning })

	// A leader that returns starts a new epoch, which is how readers learn that
	// it may have lost a tail. Files from elsewhere can be ahead of the store.
	_, newEpoch := copies[p.Leader]
	for _, found := range copies {
		if found.NewestEpoch > p.LeaderEpoch {
			p.LeaderEpoch, newEpoch = found.NewestEpoch, true
		}
	}
	if newEpoch {
		p.LeaderEpoch++
	}
	if !slices.Contains(p.ISR, p.Leader) {
		p.Leader = NoNode
	}
	return p
}

// withOffline records whether a node's copy is out of reach on its disk.
func (p Partition) withOffline(node int32, offline bool) Partition {
	if offline != slices.Contains(p.Offline, node) {
		p.Offline = without(p.Offline, node)
		if offline {
			p.Offline = append(p.Offline, node)
		}
	}
	return p
}

// Moving reports whether a reassignment is under way.
func (p Partition) Moving() bool { return len(p.Adding)+len(p.Removing) > 0 }

// movingTo starts a reassignment, in place of any that is under way. The old
// replicas stay until the new ones are in sync.
func (p Partition) movingTo(target []int32, live liveNodes) Partition {
	if reduced, ok := p.dropping(without(p.Adding, target...), live); ok {
		p = reduced
	}
	original := without(p.Replicas, p.Adding...)
	p.Adding, p.Removing = without(target, original...), without(p.Replicas, target...)
	p.Replicas = slices.Concat(target, p.Removing)
	return p.withMoveFinished(live)
}

// withMoveCancelled goes back to the replicas from before the reassignment.
func (p Partition) withMoveCancelled(live liveNodes) (Partition, error) {
	if !p.Moving() {
		return p, protocol.ErrNoReassignmentInProgress
	}
	reverted, ok := p.dropping(p.Adding, live)
	if !ok {
		return p, fmt.Errorf("none of the original replicas is live and in sync, so going back could lose records: %w", protocol.ErrInvalidReplicaAssignment)
	}
	reverted.Removing = nil
	return reverted, nil
}

func (p Partition) withMoveFinished(live liveNodes) Partition {
	if !p.Moving() {
		return p
	}
	lagging := without(without(p.Replicas, p.Removing...), p.fit(p.ISR, live)...)
	// As in Kafka, a partition that is to have fewer replicas waits for all of them.
	if len(lagging) > 0 && len(p.Removing) > len(p.Adding) || len(without(lagging, p.Adding...)) < len(lagging) {
		return p
	}
	if finished, ok := p.dropping(p.Removing, live); ok {
		finished.Adding = nil
		return finished
	}
	return p
}

// dropping takes replicas away, unless that leaves nobody who could lead.
func (p Partition) dropping(nodes []int32, live liveNodes) (Partition, bool) {
	successors := p.fit(without(p.ISR, nodes...), live)
	if len(nodes) > 0 && len(successors) == 0 {
		return p, false
	}
	p.Replicas = without(p.Replicas, nodes...)
	p.ISR = without(p.ISR, nodes...)
	p.Offline = without(p.Offline, nodes...)
	p.Adding, p.Removing = without(p.Adding, nodes...), without(p.Removing, nodes...)
	p.Excused = slices.DeleteFunc(slices.Clone(p.Excused), func(e Excused) bool { return slices.Contains(nodes, e.Node) })
	if slices.Contains(nodes, p.Leader) {
		p = p.ledBy(p.firstOf(successors))
	}
	return p, true
}
