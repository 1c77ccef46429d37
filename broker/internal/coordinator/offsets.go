package coordinator

import (
	"maps"
	"slices"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

type committedOffset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	topicID     topicID // It is zero if the record has none.
	committedAt int64   // This is in Unix milliseconds.
	expiresAt   int64   // It is -1 unless an old client chose its own retention.
}

// topicRef tells a topic from a later one with the same name.
type topicRef struct {
	name string
	id   topicID
}

// firstOffsetsWithIDs is the version from which OffsetCommit and OffsetFetch name a topic by its id.
const firstOffsetsWithIDs = 10

func (m offsetMachine) findTopic(name string, id topicID, byID bool) (Topic, bool) {
	if byID {
		return m.topics.ByID(id)
	}
	return m.topics.ByName(name)
}

func offsetKey(groupID string, p topicPartition) recordKey {
	return recordKey{kind: offsetRecord, group: groupID, name: p.topic, partition: p.index}
}

func (m offsetMachine) applyOffset(g *group, r record) {
	p := topicPartition{r.key.name, r.key.partition}
	delete(m.pending.byKey, r.key)
	if old := g.offsets[p]; old != nil {
		ref := topicRef{p.topic, old.topicID}
		m.committed[ref]--
		if m.committed[ref] == 0 {
			delete(m.committed, ref)
		}
		delete(g.offsets, p)
	}
	if offset, ok := r.value.(*committedOffset); ok {
		g.offsets[p] = offset
		m.committed[topicRef{p.topic, offset.topicID}]++
	}
}

func (g *group) committedPartitions() []topicPartition {
	return slices.SortedFunc(maps.Keys(g.offsets), topicPartition.compare)
}

// commitOffsets stores all the valid offsets of a request, or none if the sender may not commit one of them.
// With a producer they are pending.
func (m offsetMachine) commitOffsets(req *kmsg.OffsetCommitRequest, in *producer) *kmsg.OffsetCommitResponse {
	const fixedRecordBytes = 80
	byID := req.Version >= firstOffsetsWithIDs
	resp := refusal(req, noError).(*kmsg.OffsetCommitResponse)
	var (
		records []record
		known   []*int16 // These are the error codes of the partitions that exist.
		size    int
	)
	for i, t := range req.Topics {
		topic, found := m.findTopic(t.Topic, t.TopicID, byID)
		for j, p := range t.Partitions {
			code := &resp.Topics[i].Partitions[j].ErrorCode
			if byID && !found {
				*code = int16(protocol.ErrUnknownTopicID)
				continue
			}
			if p.Partition < 0 || p.Partition >= topic.Partitions {
				*code = int16(protocol.ErrUnknownTopicOrPartition)
				continue
			}
			known = append(known, code)
			if m.metadataTooLarge(text(p.Metadata)) {
				*code = int16(protocol.ErrOffsetMetadataTooLarge)
				continue
			}
			key := offsetKey(req.Group, topicPartition{topic.Name, p.Partition})
			records = append(records, record{key: key, value: m.newOffset(req, topic, p), producer: in})
			size += fixedRecordBytes + len(req.Group) + len(topic.Name) + len(text(p.Metadata))
		}
	}
	check := m.checkCommit
	if in != nil {
		check = m.checkTransactionalCommit
	}
	refused := check(req, records)
	if refused == noError && size > maxWriteBytes {
		refused = protocol.ErrInvalidCommitOffsetSize
	}
	if refused != noError {
		for _, code := range known {
			*code = int16(refused)
		}
		return resp
	}
	if len(records) > 0 {
		m.group(req.Group).ensureType()
	}
	for _, r := range records {
		m.append(r)
	}
	return resp
}

// metadataTooLarge applies offset.metadata.max.bytes as Kafka does, which counts UTF-16 units despite the name.
func (m offsetMachine) metadataTooLarge(metadata string) bool {
	if len(metadata) <= m.settings.maxMetadataBytes {
		return false
	}
	return len(metadata) > maxStringBytes || len(utf16.Encode([]rune(metadata))) > m.settings.maxMetadataBytes
}

func (m offsetMachine) newOffset(req *kmsg.OffsetCommitRequest, topic Topic, p kmsg.OffsetCommitRequestTopicPartition) *committedOffset {
	now := m.now.UnixMilli()
	offset := &committedOffset{offset: p.Offset, leaderEpoch: -1, metadata: text(p.Metadata), committedAt: now, expiresAt: -1}
	if req.Version >= 6 {
		offset.leaderEpoch = p.LeaderEpoch
	}
	if retention := req.RetentionTimeMillis; req.Version <= 4 && retention >= 0 && now+retention >= now {
		offset.expiresAt = now + retention // Its record has no room for the topic's id.
	} else {
		offset.topicID = topic.ID
	}
	return offset
}

// checkCommit fences commits. One from outside the group, with no generation, is let into an empty group only.
func (m offsetMachine) checkCommit(req *kmsg.OffsetCommitRequest, records []record) protocol.Error {
	g := m.groups[req.Group]
	switch {
	case req.Generation < 0 && (g == nil || !g.hasMembers() && g.share() == nil):
		return noError
	case g == nil && req.Version >= 9:
		return protocol.ErrGroupIDNotFound
	case g == nil:
		return protocol.ErrIllegalGeneration
	}
	return g.membership().checkCommit(m.machine, req, records)
}

// fetchOffsets serves the shape that the request has from version 8 on.
func (m offsetMachine) fetchOffsets(req *kmsg.OffsetFetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	for _, asked := range req.Groups {
		resp.Groups = append(resp.Groups, m.fetchGroupOffsets(asked, req.RequireStable, req.Version >= firstOffsetsWithIDs))
	}
	return resp
}

func (m offsetMachine) fetchGroupOffsets(asked kmsg.OffsetFetchRequestGroup, stable, byID bool) kmsg.OffsetFetchResponseGroup {
	answer := kmsg.OffsetFetchResponseGroup{Group: asked.Group}
	g := m.groups[asked.Group]
	if g == nil {
		g = &group{}
	} else if code := g.membership().checkOffsetFetch(asked); code != noError {
		answer.ErrorCode = int16(code)
		return answer
	}
	topics := asked.Topics
	if topics == nil {
		topics = m.committedTopics(g)
	}
	shown := map[*committedOffset]bool{} // Without it a small request could have the same metadata sent a million times.
	for _, t := range topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		found := true
		if byID {
			var named Topic
			named, found = m.topics.ByID(t.TopicID)
			t.Topic = named.Name
		}
		for _, index := range t.Partitions {
			p := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			if !found {
				p.ErrorCode = int16(protocol.ErrUnknownTopicID)
			} else if stable && m.isPending(asked.Group, topicPartition{t.Topic, index}) {
				p.ErrorCode = int16(protocol.ErrUnstableOffsetCommit)
			} else if offset := g.offsets[topicPartition{t.Topic, index}]; shown[offset] {
				continue
			} else if offset != nil {
				shown[offset] = true
				p.Offset = offset.offset
				p.LeaderEpoch = offset.leaderEpoch
				*p.Metadata = offset.metadata
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		answer.Topics = append(answer.Topics, topic)
	}
	return answer
}

func (m offsetMachine) committedTopics(g *group) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	for _, p := range g.committedPartitions() {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.topic {
			topic, _ := m.topics.ByName(p.topic) // An offset goes with its topic, so the topic is there.
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.topic, TopicID: topic.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.index)
	}
	return topics
}

func (m offsetMachine) deleteOffsets(req *kmsg.OffsetDeleteRequest) kmsg.Response {
	g := m.groups[req.Group]
	if g == nil {
		return refusal(req, protocol.ErrGroupIDNotFound)
	}
	if code := g.membership().checkOffsetDelete(); code != noError {
		return refusal(req, code)
	}
	resp := req.ResponseKind().(*kmsg.OffsetDeleteResponse)
	inUse := g.membership().topicsInUse(m.machine)
	for _, t := range req.Topics {
		topic, _ := m.topics.ByName(t.Topic)
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			code, p := noError, topicPartition{t.Topic, asked.Partition}
			switch {
			case p.index < 0 || p.index >= topic.Partitions:
				code = protocol.ErrUnknownTopicOrPartition
			case inUse(t.Topic):
				code = protocol.ErrGroupSubscribedToTopic
			case g.offsets[p] != nil || m.isPending(g.id, p):
				m.write(offsetKey(g.id, p), nil)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.index, ErrorCode: int16(code)})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}
