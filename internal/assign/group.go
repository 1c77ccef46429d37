package assign

import (
	"maps"
	"slices"
)

const nobody int32 = -1

// group numbers the members, topics and partitions of one assignment, so that
// the algorithms work on slices instead of maps of strings.
type group struct {
	given      []Member
	order      []int // It maps a member's number to its index in given.
	topics     []string
	topicIndex map[string]int32
	first      []int32 // It maps a topic to its first partition, and one more entry ends the last topic.
}

func newGroup(members []Member, partitions map[string]int32) *group {
	g := &group{
		given:      members,
		order:      make([]int, len(members)),
		topics:     slices.Sorted(maps.Keys(partitions)),
		topicIndex: make(map[string]int32, len(partitions)),
		first:      make([]int32, len(partitions)+1),
	}
	for i := range g.order {
		g.order[i] = i
	}
	slices.SortFunc(g.order, func(a, b int) int { return compareMembers(&members[a], &members[b]) })
	for t, topic := range g.topics {
		g.topicIndex[topic] = int32(t)
		g.first[t+1] = g.first[t] + max(partitions[topic], 0)
	}
	return g
}

func (g *group) member(m int32) *Member { return &g.given[g.order[m]] }

func (g *group) partition(t, number int32) (p int32, exists bool) {
	return g.first[t] + number, number >= 0 && number < g.first[t+1]-g.first[t]
}

// unowned returns an owner for each partition, all of them nobody.
func (g *group) unowned() []int32 {
	return slices.Repeat([]int32{nobody}, int(g.first[len(g.topics)]))
}

// subscriptions returns each member's topics.
func (g *group) subscriptions() []topicSet {
	sets := make([]topicSet, len(g.order))
	var previous []string
	for m := range sets {
		topics := g.member(int32(m)).Topics
		// Members nearly always agree, and comparing is cheaper than hashing.
		if m > 0 && slices.Equal(topics, previous) {
			sets[m] = sets[m-1]
			continue
		}
		sets[m], previous = newTopicSet(len(g.topics)), topics
		for _, topic := range topics {
			if t, known := g.topicIndex[topic]; known {
				sets[m].add(t)
			}
		}
	}
	return sets
}

// subscribers returns each topic's members in ascending order.
func (g *group) subscribers() [][]int32 {
	return subscribersOf(g.subscriptions(), len(g.topics))
}

func subscribersOf(subscriptions []topicSet, topics int) [][]int32 {
	subscribers := make([][]int32, topics)
	for m, set := range subscriptions {
		for t := range set.all {
			subscribers[t] = append(subscribers[t], int32(m))
		}
	}
	return subscribers
}

// claims returns for each partition the member with the best claim to it.
func (g *group) claims() []int32 {
	holders := g.unowned()
	for m := range int32(len(g.order)) {
		member := g.member(m)
		for topic, numbers := range member.Owned {
			t, known := g.topicIndex[topic]
			if !known {
				continue
			}
			for _, number := range numbers {
				p, exists := g.partition(t, number)
				if exists && (holders[p] == nobody || g.member(holders[p]).Generation < member.Generation) {
					holders[p] = m
				}
			}
		}
	}
	return holders
}

// plan turns the owner of each partition into the partitions of each member.
func (g *group) plan(owners []int32) Plan {
	// A counting sort by owner lets all members' lists share one array.
	next := make([]int32, len(g.order)+1)
	for _, m := range owners {
		if m != nobody {
			next[m+1]++
		}
	}
	for m := range g.order {
		next[m+1] += next[m]
	}
	numbers := make([]int32, next[len(g.order)])
	topics := make([]int32, len(numbers))
	for t := range g.topics {
		for number, m := range owners[g.first[t]:g.first[t+1]] {
			if m != nobody {
				numbers[next[m]], topics[next[m]] = int32(number), int32(t)
				next[m]++
			}
		}
	}

	plan := make(Plan, len(g.order))
	var start int32
	for m, given := range g.order {
		plan[given] = g.byTopic(topics[start:next[m]], numbers[start:next[m]])
		start = next[m]
	}
	return plan
}

// byTopic cuts numbers wherever the parallel slice topics changes.
func (g *group) byTopic(topics, numbers []int32) map[string][]int32 {
	runs := 0
	for i := range topics {
		if i == 0 || topics[i] != topics[i-1] {
			runs++
		}
	}
	cut := make(map[string][]int32, runs)
	start := 0
	for end := 1; end <= len(topics); end++ {
		if end == len(topics) || topics[end] != topics[start] {
			cut[g.topics[topics[start]]] = numbers[start:end:end]
			start = end
		}
	}
	return cut
}
