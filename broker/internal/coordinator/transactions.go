package coordinator

// An offset committed in a transaction is pending until the producer's marker
// reaches this partition of the offsets topic. Of two records for one key the
// later in the log wins, whichever is settled first, since compaction sees it so.

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/protocol"
)

// producer is the writer of a transactional record.
type producer struct {
	id    int64
	epoch int16
}

// pendingOffsets are the offsets of open transactions.
type pendingOffsets struct {
	byKey      map[recordKey][]record // Each key's records are in the order of the log.
	byProducer map[int64]map[recordKey]bool
}

// CommitInTransaction serves a TxnOffsetCommit that the transaction's coordinator has vouched for. admit is as in shard.Call.
func (c *Coordinator) CommitInTransaction(ctx context.Context, partition int32, req *kmsg.TxnOffsetCommitRequest, admit func() protocol.Error) kmsg.Response {
	if len(req.Group) > maxStringBytes {
		return refusal(req, protocol.ErrInvalidGroupID)
	}
	return c.Call(ctx, partition, &call{Request: req, Admit: admit})
}

// RefuseCommit returns the reply that gives one code to each partition of a TxnOffsetCommit.
func RefuseCommit(req *kmsg.TxnOffsetCommitRequest, code protocol.Error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
	for _, t := range req.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: int16(code)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// markerRequest is a marker in the shape of a call. Its reply is an EndTxnResponse.
type markerRequest struct {
	kmsg.EndTxnRequest
	marker log.Marker
}

// WriteMarker ends a transaction in a partition, and returns once that is committed. admit is as in shard.Call.
func (c *Coordinator) WriteMarker(ctx context.Context, partition int32, marker log.Marker, admit func() protocol.Error) protocol.Error {
	resp := c.Call(ctx, partition, &call{Request: &markerRequest{marker: marker}, Admit: admit})
	return protocol.Error(resp.(*kmsg.EndTxnResponse).ErrorCode)
}

func (m offsetMachine) commitInTransaction(req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	const firstWithIDs = 6
	version := int16(firstOffsetsWithIDs - 1)
	if req.Version >= firstWithIDs {
		version = firstOffsetsWithIDs
	}
	plain := &kmsg.OffsetCommitRequest{Version: version, Group: req.Group, Generation: req.Generation, MemberID: req.MemberID, InstanceID: req.InstanceID}
	for _, t := range req.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
			})
		}
		plain.Topics = append(plain.Topics, topic)
	}
	resp := RefuseCommit(req, noError).(*kmsg.TxnOffsetCommitResponse)
	for i, t := range m.commitOffsets(plain, &producer{req.ProducerID, req.ProducerEpoch}).Topics {
		for j, p := range t.Partitions {
			resp.Topics[i].Partitions[j].ErrorCode = p.ErrorCode
		}
	}
	return resp
}

// checkTransactionalCommit differs from checkCommit: a producer that names no member is let into any group.
func (m offsetMachine) checkTransactionalCommit(req *kmsg.OffsetCommitRequest, records []record) (code protocol.Error) {
	g := m.groups[req.Group]
	switch {
	case req.Generation < 0 && g.share() == nil && (g == nil || !g.hasMembers() || req.MemberID == "" && req.InstanceID == nil):
		return noError
	case g == nil:
		code = protocol.ErrGroupIDNotFound
	default:
		code = g.membership().checkTransactionalCommit(req, records)
	}
	// Producers know these two codes only from the version that has topic ids.
	if req.Version < firstOffsetsWithIDs && (code == protocol.ErrGroupIDNotFound || code == protocol.ErrStaleMemberEpoch) {
		return protocol.ErrIllegalGeneration
	}
	return code
}

func (m offsetMachine) writeMarker(marker log.Marker) {
	keys := m.pending.byProducer[marker.ProducerID]
	m.append(record{marker: &marker})
	for key := range keys {
		if g := m.groups[key.group]; g != nil {
			g.ensureType()
		}
	}
}

func (p *pendingOffsets) add(r record) {
	if p.byKey == nil {
		p.byKey, p.byProducer = map[recordKey][]record{}, map[int64]map[recordKey]bool{}
	}
	id := r.producer.id
	if p.byProducer[id] == nil {
		p.byProducer[id] = map[recordKey]bool{}
	}
	p.byProducer[id][r.key] = true
	p.byKey[r.key] = append(slices.DeleteFunc(p.byKey[r.key], func(old record) bool { return old.producer.id == id }), r)
}

func (m offsetMachine) applyMarker(marker *log.Marker) {
	for key := range m.pending.byProducer[marker.ProducerID] {
		waiting := m.pending.byKey[key]
		i := slices.IndexFunc(waiting, func(r record) bool { return r.producer.id == marker.ProducerID })
		switch {
		case i < 0: // A later record has replaced it.
			continue
		case marker.Commit:
			m.apply(record{key: key, value: waiting[i].value, time: waiting[i].time})
			waiting = waiting[i+1:]
		default:
			waiting = slices.Delete(waiting, i, i+1)
		}
		m.pending.byKey[key] = waiting
		if len(waiting) == 0 {
			delete(m.pending.byKey, key)
		}
	}
	delete(m.pending.byProducer, marker.ProducerID)
}

func (m offsetMachine) isPending(groupID string, p topicPartition) bool {
	return len(m.pending.byKey) > 0 && m.pending.byKey[offsetKey(groupID, p)] != nil
}

// dropPending deletes the keys whose last pending offset matches, so that a commit cannot bring them back.
func (m offsetMachine) dropPending(matches func(recordKey, *committedOffset) bool) {
	var keys []recordKey
	for key, waiting := range m.pending.byKey {
		if offset, ok := waiting[len(waiting)-1].value.(*committedOffset); ok && matches(key, offset) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, recordKey.compare)
	for _, key := range keys {
		m.write(key, nil)
	}
}
