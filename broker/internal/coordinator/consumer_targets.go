package coordinator

import (
	"hash/fnv"
	"log/slog"
	"maps"
	"regexp"
	"slices"

	"github.com/ottla/ottla/internal/assign"
)

const (
	uniformAssignor = "uniform"
	rangeAssignor   = "range"
)

// compilePattern compiles a subscription, which must match the whole of a topic's name.
func compilePattern(pattern string) (matches func(topic string) bool, err error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	re.Longest()
	return func(topic string) bool {
		span := re.FindStringIndex(topic)
		return span != nil && span[0] == 0 && span[1] == len(topic)
	}, nil
}

// subscription returns the topics that a member names, whether or not they exist, and those that its pattern matches.
func (m consumerMachine) subscription(g *consumerGroup, member *consumerMember) []string {
	if member.pattern == "" {
		return member.topics
	}
	if g.matches == nil || g.matchesView != m.view {
		g.matches, g.matchesView = map[string][]string{}, m.view
	}
	matched, known := g.matches[member.pattern]
	if !known {
		// A pattern was checked when it arrived. One that another broker stored and Go refuses matches nothing.
		if matches, err := compilePattern(member.pattern); err == nil {
			for topic := range m.topics.All() {
				if matches(topic.Name) && (g.visible == nil || g.visible(topic.Name)) {
					matched = append(matched, topic.Name)
				}
			}
		}
		slices.Sort(matched)
		g.matches[member.pattern] = matched
	}
	if len(member.topics) == 0 {
		return matched
	}
	all := slices.Concat(member.topics, matched)
	slices.Sort(all)
	return slices.Compact(all)
}

// subscribedTopics returns the topics that exist and that some member wants, by name.
func (m consumerMachine) subscribedTopics(g *consumerGroup) map[string]Topic {
	topics, seen := map[string]Topic{}, map[string]bool{}
	var previous []string
	for _, member := range g.members {
		names := m.subscription(g, member)
		if slices.Equal(names, previous) { // Members mostly subscribe alike.
			continue
		}
		previous = names
		for _, name := range names {
			if !seen[name] {
				seen[name] = true
				if topic, ok := m.topics.ByName(name); ok {
					topics[name] = topic
				}
			}
		}
	}
	return topics
}

func hashTopics(topics map[string]Topic) int64 {
	var w writer
	for _, topic := range byKey(topics) {
		w.bytes(topic.ID[:]...)
		w.int32(topic.Partitions)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(w) // It cannot fail.
	return int64(hash.Sum64())
}

// subscribedTopicsChanged costs nothing unless some topic of the cluster has changed since it last ran.
func (m consumerMachine) subscribedTopicsChanged(g *consumerGroup) bool {
	if g.hashView == m.view {
		return false
	}
	g.hashView = m.view
	return hashTopics(m.subscribedTopics(g)) != g.topicsHash
}

func (m consumerMachine) raiseEpoch(g *consumerGroup) {
	g.matches = nil // This forgets the patterns that are out of use.
	m.write(g.key(groupEpochRecord, ""), &groupEpoch{epoch: g.epoch + 1, topicsHash: hashTopics(m.subscribedTopics(g))})
}

// electAssignor returns the assignor that most members ask for. The order in the settings breaks a tie.
func (m consumerMachine) electAssignor(g *consumerGroup) string {
	names := m.settings.assignors
	votes := make([]int, len(names))
	for _, member := range g.members {
		if i := slices.Index(names, member.assignor); i >= 0 {
			votes[i]++
		}
	}
	return names[slices.Index(votes, slices.Max(votes))]
}

// computeTargets runs the assignor, and stores the targets that differ.
func (m consumerMachine) computeTargets(g *consumerGroup) {
	topics := m.subscribedTopics(g)
	sizes, names := map[string]int32{}, map[topicID]string{}
	for name, topic := range topics {
		sizes[name], names[topic.ID] = topic.Partitions, name
	}
	members := byKey(g.members)
	claims := make([]assign.Member, len(members))
	for i, member := range members {
		owned := make(map[string][]int32, len(member.targetByTopic))
		for _, t := range member.targetByTopic {
			if name, ok := names[t.id]; ok {
				owned[name] = t.indexes
			}
		}
		claims[i] = assign.Member{ID: member.id, InstanceID: member.instanceID, Topics: m.subscription(g, member), Owned: owned}
	}
	assignor, run := m.electAssignor(g), assign.Sticky
	if assignor == rangeAssignor {
		run = assign.Range
	}
	for i, share := range run(claims, sizes) {
		member := members[i]
		if member.stored.has(targetRecord) && len(share) == len(member.targetByTopic) && maps.EqualFunc(share, claims[i].Owned, slices.Equal) {
			continue
		}
		next := partitionSet{}
		for name, indexes := range share {
			for _, index := range indexes {
				next[partitionID{topics[name].ID, index}] = 0
			}
		}
		m.write(g.key(targetRecord, member.id), target(next))
	}
	m.write(g.key(targetEpochRecord, ""), targetEpoch(g.epoch))
	m.note(slog.LevelDebug, "group has new targets", g.id, "epoch", g.epoch, "assignor", assignor, "members", len(members))
}
