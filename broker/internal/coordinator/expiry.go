package coordinator

import (
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumerProtocolType marks the classic groups whose members' metadata is a subscription.
const consumerProtocolType = "consumer"

// expireOffsets deletes the offsets that have gone unused for the retention time, and the groups that are left with nothing.
func (m *machine) expireOffsets() {
	for _, g := range byKey(m.groups) {
		if g.classic != nil && (g.classic.state == preparing || g.classic.state == completing) {
			continue // its subscriptions are in flux
		}
		inUse := m.topicsInUse(g)
		before := len(g.offsets)
		for _, p := range g.committedPartitions() {
			offset := g.offsets[p]
			expiresAt := offset.expiresAt
			if expiresAt < 0 {
				expiresAt = g.retentionStart(offset) + m.settings.retention.Milliseconds()
			}
			if m.now.UnixMilli() >= expiresAt && !inUse(p.topic) && !m.isPending(g.id, p) {
				m.write(offsetKey(g.id, p), nil)
			}
		}
		if expired := before - len(g.offsets); expired > 0 {
			m.note(slog.LevelInfo, "committed offsets expired", g.id, "partitions", expired)
		}
		if len(g.offsets) == 0 && !g.hasMembers() && (g.classic == nil || len(g.classic.invited) == 0) {
			m.dropMembership(g)
		}
	}
}

// retentionStart returns the time from which an offset's retention counts, in Unix milliseconds. That is its commit,
// except in a classic group that its members have left. There Kafka counts from the leaving, even for a later commit.
func (g *group) retentionStart(offset *committedOffset) int64 {
	if c := g.classic; c != nil && c.state == empty && c.protocolType != "" && c.stateSince >= 0 {
		return c.stateSince
	}
	return offset.committedAt
}

// topicsInUse returns a test of whether a member subscribes to a topic. Where that cannot be told, it says yes.
func (m *machine) topicsInUse(g *group) func(topic string) bool {
	everything := func(string) bool { return true }
	topics := map[string]bool{}
	switch {
	case !g.hasMembers():
	case g.consumer != nil:
		for _, member := range g.consumer.members {
			for _, topic := range m.subscription(g.consumer, member) {
				topics[topic] = true
			}
		}
	case g.classic.protocolType != consumerProtocolType:
		return everything
	default:
		for _, member := range g.classic.members {
			for _, p := range member.protocols {
				if !addSubscribedTopics(topics, p) {
					return everything
				}
			}
		}
	}
	return func(topic string) bool { return topics[topic] }
}

// addSubscribedTopics reads the list with which every version of a subscription starts, and reports whether it could.
func addSubscribedTopics(topics map[string]bool, p kmsg.JoinGroupRequestProtocol) bool {
	r := reader{data: p.Metadata}
	r.int16() // the version
	for range r.count(r.fixed(4)) {
		topics[r.plainString()] = true
	}
	return r.err == nil
}

// dropOffsetsOfDeletedTopics keeps a new topic from being read at the offsets of an old one with its name.
func (m *machine) dropOffsetsOfDeletedTopics() {
	isDeleted := func(ref topicRef) bool {
		topic, ok := m.topics.ByName(ref.name)
		return !ok || (ref.id != topic.ID && ref.id != topicID{})
	}
	m.dropPending(func(key recordKey, offset *committedOffset) bool {
		return isDeleted(topicRef{key.name, offset.topicID})
	})
	deleted := map[topicRef]bool{}
	for ref := range m.committed {
		if isDeleted(ref) {
			deleted[ref] = true
		}
	}
	if len(deleted) == 0 {
		return
	}
	for _, g := range byKey(m.groups) {
		for _, p := range g.committedPartitions() {
			if deleted[topicRef{p.topic, g.offsets[p].topicID}] {
				m.write(offsetKey(g.id, p), nil)
			}
		}
	}
}
