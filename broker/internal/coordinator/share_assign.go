package coordinator

import (
	"cmp"
	"slices"
)

// simpleAssignor is Kafka's name for the one way in which the partitions of a share group are assigned.
const simpleAssignor = "simple"

// sharedTopics returns the topics that exist and that some member wants, by name.
func (m shareMachine) sharedTopics(g *shareGroup) map[string]Topic {
	topics := map[string]Topic{}
	var previous []string
	for _, member := range g.members {
		if slices.Equal(member.topics, previous) { // Members mostly subscribe alike.
			continue
		}
		previous = member.topics
		for _, name := range member.topics {
			if topic, ok := m.topics.ByName(name); ok {
				topics[name] = topic
			}
		}
	}
	return topics
}

// sharedTopicsChanged costs nothing unless some topic of the cluster has changed since it last ran.
func (m shareMachine) sharedTopicsChanged(g *shareGroup) bool {
	if g.hashView == m.view {
		return false
	}
	g.hashView = m.view
	return hashTopics(m.sharedTopics(g)) != g.topicsHash
}

// reassign raises the group's epoch, gives each partition a state if it has none, and stores the assignments that differ.
func (m shareMachine) reassign(g *shareGroup) {
	topics := m.sharedTopics(g)
	m.write(g.epochKey(), &groupEpoch{epoch: g.epoch + 1, topicsHash: hashTopics(topics)})
	members := byKey(g.members)
	claims := make([]*shareClaim, len(members))
	for i, member := range members {
		claims[i] = &shareClaim{had: member.assigned, gets: partitionSet{}}
	}
	for _, topic := range byKey(topics) {
		m.ensureStates(g, topic)
		var subscribers []*shareClaim
		for i, member := range members {
			if _, subscribes := slices.BinarySearch(member.topics, topic.Name); subscribes {
				subscribers = append(subscribers, claims[i])
			}
		}
		shareOut(topic, subscribers)
	}
	for i, member := range members {
		if !claims[i].gets.equal(member.assigned) {
			next := member.shareProfile
			next.assigned = claims[i].gets
			m.write(g.memberKey(member.id), &next)
		}
	}
}

// shareClaim is a member while it is being assigned partitions.
type shareClaim struct {
	had, gets partitionSet
	ofTopic   int // It counts what the member gets of the topic at hand.
}

func (c *shareClaim) give(p partitionID) {
	c.gets[p] = 0
	c.ofTopic++
}

// shareOut gives each partition of a topic the same number of members, which is the least
// at which every subscriber has one. Members keep what they had, up to an even share.
func shareOut(topic Topic, subscribers []*shareClaim) {
	partitions := int(topic.Partitions)
	if partitions == 0 {
		return
	}
	perPartition := (len(subscribers) + partitions - 1) / partitions
	evenShare, leftOver := partitions*perPartition/len(subscribers), partitions*perPartition%len(subscribers)
	readers := make([]int, partitions)
	for _, c := range subscribers {
		c.ofTopic = 0
		for index := range topic.Partitions {
			p := partitionID{topic.ID, index}
			hasRoom := c.ofTopic < evenShare || c.ofTopic == evenShare && leftOver > 0
			if hasRoom && readers[index] < perPartition && c.had.has(p) {
				c.give(p)
				readers[index]++
			}
		}
		if c.ofTopic > evenShare {
			leftOver--
		}
	}
	for index := range topic.Partitions {
		p := partitionID{topic.ID, index}
		for range perPartition - readers[index] {
			leastLoaded(subscribers, p).give(p)
		}
	}
}

// leastLoaded returns the subscriber that has least among those that lack a partition.
func leastLoaded(subscribers []*shareClaim, p partitionID) (least *shareClaim) {
	for _, c := range subscribers {
		isLess := least == nil || cmp.Or(cmp.Compare(c.ofTopic, least.ofTopic), cmp.Compare(len(c.gets), len(least.gets))) < 0
		if isLess && !c.gets.has(p) {
			least = c
		}
	}
	return least
}
