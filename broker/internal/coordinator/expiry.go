package coordinator

import "log/slog"

// expireOffsets deletes the offsets that have gone unused for the retention time, and the groups that are left with nothing.
func (m offsetMachine) expireOffsets() {
	for _, g := range byKey(m.groups) {
		members := g.membership()
		inUse := members.topicsInUse(m.machine)
		before := len(g.offsets)
		for _, p := range g.committedPartitions() {
			offset := g.offsets[p]
			start, mayExpire := members.retentionStart(offset)
			expiresAt := offset.expiresAt
			if expiresAt < 0 {
				expiresAt = start + m.settings.retention.Milliseconds()
			}
			if mayExpire && m.now.UnixMilli() >= expiresAt && !inUse(p.topic) && !m.isPending(g.id, p) {
				m.write(offsetKey(g.id, p), nil)
			}
		}
		if expired := before - len(g.offsets); expired > 0 {
			m.note(slog.LevelInfo, "committed offsets expired", g.id, "partitions", expired)
		}
		if len(g.offsets) == 0 && members.isUnused() {
			m.dropMembership(g)
		}
	}
}

// dropOffsetsOfDeletedTopics keeps a new topic from being read at the offsets of an old one with its name.
func (m offsetMachine) dropOffsetsOfDeletedTopics() {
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
