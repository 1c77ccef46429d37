package coordinator

// The values of the KIP-848 records, all at version 0.

// groupEpoch rises whenever the group needs a new target.
type groupEpoch struct {
	epoch      int32
	topicsHash int64 // It covers the subscribed topics' ids and sizes.
}

// targetEpoch is the group epoch for which the members' targets were computed.
type targetEpoch int32

// target is what a member should come to own.
type target partitionSet

// profile is what a member has said about itself. "" stands for null.
type profile struct {
	instanceID, rack       string
	client                 Client
	topics                 []string // They are sorted.
	pattern                string
	rebalanceTimeoutMillis int32
	assignor               string
}

// ownership is how far a member has come towards its target.
type ownership struct {
	epoch, previousEpoch int32
	state                memberState
	assigned, revoking   partitionSet
}

func newValue() writer { return writer{0, 0} }

func (e *groupEpoch) encode() []byte {
	w, hash := newValue(), writer{}
	w.int32(e.epoch)
	hash.int64(e.topicsHash)
	w.firstTag(hash)
	return w
}

func (e targetEpoch) encode() []byte {
	w := newValue()
	w.int32(int32(e))
	w.noTags()
	return w
}

func (t target) encode() []byte {
	w := newValue()
	w.partitions(partitionSet(t), false)
	w.noTags()
	return w
}

func (p *profile) encode() []byte {
	w := newValue()
	w.optional(p.instanceID)
	w.optional(p.rack)
	w.string(p.client.ID)
	w.string(p.client.Host)
	w.length(len(p.topics))
	for _, topic := range p.topics {
		w.string(topic)
	}
	w.optional(p.pattern)
	w.int32(p.rebalanceTimeoutMillis)
	w.optional(p.assignor)
	w.noTags()
	return w
}

func (o *ownership) encode() []byte {
	w := newValue()
	w.int32(o.epoch)
	w.int32(o.previousEpoch)
	w.bytes(byte(o.state))
	w.partitions(o.assigned, true)
	w.partitions(o.revoking, true)
	w.noTags()
	return w
}

func decodeConsumerValue(kind recordKind, data []byte) (recordValue, error) {
	r := &reader{data: data}
	var value recordValue
	switch kind {
	case groupEpochRecord:
		value = &groupEpoch{epoch: r.int32(), topicsHash: r.tags().int64()}
		return value, r.err
	case targetEpochRecord:
		value = targetEpoch(r.int32())
	case targetRecord:
		value = target(r.partitions())
	case profileRecord:
		p := &profile{instanceID: r.string(), rack: r.string(), client: Client{ID: r.string(), Host: r.string()}}
		for range r.length() {
			p.topics = append(p.topics, r.string())
		}
		p.pattern = r.string()
		p.rebalanceTimeoutMillis = r.int32()
		p.assignor = r.string()
		value = p
	default:
		value = &ownership{
			epoch: r.int32(), previousEpoch: r.int32(), state: memberState(r.int8()),
			assigned: r.partitions(), revoking: r.partitions(),
		}
	}
	r.tags()
	return value, r.err
}

func (w *writer) partitions(set partitionSet, withEpochs bool) {
	topics := set.byTopic()
	w.length(len(topics))
	for _, topic := range topics {
		w.bytes(topic.id[:]...)
		w.int32s(topic.indexes)
		if !withEpochs {
			w.noTags()
			continue
		}
		var epochs writer
		epochs.length(len(topic.indexes))
		for _, index := range topic.indexes {
			epochs.int32(set[partitionID{topic.id, index}])
		}
		w.firstTag(epochs)
	}
}

func (r *reader) partitions() partitionSet {
	set := partitionSet{}
	for range r.length() {
		var id topicID
		copy(id[:], r.take(len(id)))
		indexes, epochs := r.int32s(), r.tags().int32s()
		for i, index := range indexes {
			set[partitionID{id, index}] = 0
			if i < len(epochs) {
				set[partitionID{id, index}] = epochs[i]
			}
		}
	}
	return set
}
