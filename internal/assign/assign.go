// Package assign shares partitions out among the members of a consumer group.
//
// Its functions are pure, and their result does not depend on the order of the
// members. A classic group's leader runs them in the SDK; for a KIP-848 group
// the broker's coordinator does.
package assign

import (
	"cmp"
	"slices"
)

// Member is one member of a group.
type Member struct {
	ID         string
	InstanceID string // It is empty unless the member is static.
	Rack       string // Only StickyByRack and RangeByRack look at it.
	Topics     []string
	// Owned lists, by topic, the partitions that the member claims to hold.
	// Claims to partitions that do not exist are ignored.
	Owned map[string][]int32
	// Generation dates Owned: of two claims to a partition the newer wins.
	Generation int32
}

// Plan gives each member its partitions by topic, in ascending order. It is
// indexed like the members it was made for, and holds no nil map.
type Plan []map[string][]int32

// Range gives each subscriber of a topic one run of its partitions, and the
// first subscribers one more if they do not divide evenly. Members therefore
// get the same partition numbers of topics that are equally large.
func Range(members []Member, partitions map[string]int32) Plan {
	g := newGroup(members, partitions)
	return g.plan(g.ranges())
}

func (g *group) ranges() []int32 {
	owners := g.unowned()
	for t, subscribers := range g.subscribers() {
		rest := owners[g.first[t]:g.first[t+1]]
		for i, m := range subscribers {
			waiting := len(subscribers) - i
			share := (len(rest) + waiting - 1) / waiting
			for p := range share {
				rest[p] = m
			}
			rest = rest[share:]
		}
	}
	return owners
}

// RoundRobin deals all partitions, in order of topic and number, to the members
// in turn, passing over those that do not subscribe to the topic.
func RoundRobin(members []Member, partitions map[string]int32) Plan {
	g := newGroup(members, partitions)
	owners := g.unowned()
	var turn int32
	for t, subscribers := range g.subscribers() {
		if len(subscribers) == 0 {
			continue
		}
		next, _ := slices.BinarySearch(subscribers, turn)
		for p := g.first[t]; p < g.first[t+1]; p++ {
			owners[p] = subscribers[next%len(subscribers)]
			turn = owners[p] + 1
			next++
		}
	}
	return g.plan(owners)
}

// Withhold removes from plan every partition that another member still holds.
// In a cooperative group that member gives it up and rejoins, and only the next
// round hands it on, so that it never has two owners (KIP-429).
func Withhold(members []Member, partitions map[string]int32, plan Plan) {
	g := newGroup(members, partitions)
	holders := g.claims()
	for m, given := range g.order {
		for topic, numbers := range plan[given] {
			t, known := g.topicIndex[topic]
			if !known {
				continue
			}
			free := slices.DeleteFunc(numbers, func(number int32) bool {
				p, exists := g.partition(t, number)
				return exists && holders[p] != nobody && holders[p] != int32(m)
			})
			switch {
			case len(free) == 0:
				delete(plan[given], topic)
			case len(free) < len(numbers):
				plan[given][topic] = free
			}
		}
	}
}

// compareMembers is Java's order. Static members come first and by instance id,
// so that one that restarts under a new member id keeps its place.
func compareMembers(a, b *Member) int {
	if (a.InstanceID == "") != (b.InstanceID == "") {
		return cmp.Compare(b.InstanceID, a.InstanceID)
	}
	return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
}
