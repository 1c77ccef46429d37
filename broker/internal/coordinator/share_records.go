package coordinator

import "encoding/binary"

// The records of share groups are this broker's own, and Kafka's tools skip them. Their values are at version 0.

// shareProfile is all that is stored of a member.
type shareProfile struct {
	rack                 string
	client               Client
	topics               []string // They are sorted.
	epoch, previousEpoch int32
	assigned             partitionSet
}

// unstarted is the start offset of a share-partition whose leader has yet to apply share.auto.offset.reset.
const unstarted = -1

// noLeader is the leader epoch of a state that the coordinator itself made.
const noLeader = -1

// shareState is what outlives the leader of a share-partition.
type shareState struct {
	// stateEpoch rises whenever a leader loads the state or an operator replaces it, which fences earlier writers.
	stateEpoch int32
	// leaderEpoch is that of the leader that last wrote the state, or noLeader.
	leaderEpoch int32
	// sequence is that of the last write in stateEpoch, so that a write which was held up cannot undo a later one.
	sequence int64
	start    int64
	runs     []stateRun // They follow each other from start, with no gap.
}

// stateRun is a run of offsets that are in one state.
type stateRun struct {
	length     int64
	deliveries int16
	finished   bool
}

// finishedCount returns how many offsets from the start on will not be delivered again.
func (s *shareState) finishedCount() (count int64) {
	for _, run := range s.runs {
		if run.finished {
			count += run.length
		}
	}
	return count
}

func (p *shareProfile) encode() []byte {
	w := newValue()
	w.optional(p.rack)
	w.string(p.client.ID)
	w.string(p.client.Host)
	w.length(len(p.topics))
	for _, topic := range p.topics {
		w.string(topic)
	}
	w.int32(p.epoch)
	w.int32(p.previousEpoch)
	w.partitions(p.assigned, false)
	w.noTags()
	return w
}

func (s *shareState) encode() []byte {
	w := append(make(writer, 0, 32+4*len(s.runs)), newValue()...)
	w.int32(s.stateEpoch)
	w.int32(s.leaderEpoch)
	w.int64(s.sequence)
	w.int64(s.start)
	w.length(len(s.runs))
	for _, run := range s.runs {
		w = binary.AppendUvarint(w, uint64(run.length))
		packed := int(run.deliveries) << 1
		if run.finished {
			packed |= 1
		}
		w.uvarint(packed)
	}
	w.noTags()
	return w
}

func decodeShareValue(kind recordKind, data []byte) (recordValue, error) {
	r := &reader{data: data}
	var value recordValue
	switch kind {
	case shareEpochRecord:
		return decodeConsumerValue(groupEpochRecord, data)
	case shareMemberRecord:
		p := &shareProfile{rack: r.string(), client: Client{ID: r.string(), Host: r.string()}}
		for range r.length() {
			p.topics = append(p.topics, r.string())
		}
		p.epoch = r.int32()
		p.previousEpoch = r.int32()
		p.assigned = r.partitions()
		value = p
	default:
		s := &shareState{stateEpoch: r.int32(), leaderEpoch: r.int32(), sequence: r.int64(), start: r.int64()}
		for range r.length() {
			length, packed := r.uvarint(), r.uvarint()
			s.runs = append(s.runs, stateRun{length: int64(length), deliveries: int16(packed >> 1), finished: packed&1 != 0})
		}
		value = s
	}
	r.tags()
	return value, r.err
}
