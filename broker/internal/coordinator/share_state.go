package coordinator

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// A partition's leader loads and stores the state of a share-partition with ReadShareGroupState and
// WriteShareGroupState, one partition at a time. They differ from Kafka's, so they are not
// advertised: a read raises the state epoch, and a write has the whole state and a sequence number.

// These are the delivery states that are stored. A record that is acquired is stored as available.
const (
	StateAvailable = 0
	StateFinished  = 2
)

const (
	// SequenceTag is the tagged field of a WriteShareGroupState request that has its sequence number, as eight bytes.
	SequenceTag = 10_000
	// LeaderEpochTag is that of a ReadShareGroupState response that has the epoch of the last leader to write, or -1, as four bytes.
	LeaderEpochTag = 10_000
)

func (g *shareGroup) topicIDs() []topicID {
	return slices.SortedFunc(maps.Keys(g.states), func(a, b topicID) int { return bytes.Compare(a[:], b[:]) })
}

// ensureStates gives a state to each partition of a topic. One that was added to a topic which the
// group already reads starts at its beginning, or what was written before the first fetch would be skipped.
func (m shareMachine) ensureStates(g *shareGroup, topic Topic) {
	known := len(g.states[topic.ID])
	if known == int(topic.Partitions) {
		return
	}
	start := int64(unstarted)
	if known > 0 {
		start = 0
	}
	m.addStates(g, topic, start)
}

func (m shareMachine) addStates(g *shareGroup, topic Topic, start int64) {
	for index := range topic.Partitions {
		if g.states[topic.ID][index] == nil {
			m.write(g.stateKey(partitionID{topic.ID, index}), &shareState{leaderEpoch: noLeader, start: start})
		}
	}
}

func (m shareMachine) dropStates(g *shareGroup, topic topicID) {
	for _, index := range slices.Sorted(maps.Keys(g.states[topic])) {
		m.write(g.stateKey(partitionID{topic, index}), nil)
	}
}

// followTopics drops the states of deleted topics. A topic that was made after a member subscribed
// to it starts at its beginning, since all of its records are newer than the subscription.
func (m shareMachine) followTopics() {
	for _, g := range byKey(m.shareGroups) {
		for _, topic := range byKey(m.sharedTopics(g)) {
			if len(g.states[topic.ID]) == 0 {
				m.addStates(g, topic, 0)
			}
		}
		for _, topic := range g.topicIDs() {
			if _, exists := m.topics.ByID(topic); !exists {
				m.dropStates(g, topic)
			}
		}
	}
}

// stateForLeader finds a state for a leader that is not older than the last one to write it.
func (m shareMachine) stateForLeader(groupID string, p partitionID, leaderEpoch int32) (*shareGroup, *shareState, protocol.Error) {
	g := m.shareGroups[groupID]
	if g == nil || g.states[p.topic][p.index] == nil {
		return nil, nil, protocol.ErrGroupIDNotFound
	}
	state := g.states[p.topic][p.index]
	if leaderEpoch < state.leaderEpoch {
		return nil, nil, protocol.ErrFencedLeaderEpoch
	}
	return g, state, noError
}

func (m shareMachine) readShareState(req *kmsg.ReadShareGroupStateRequest) kmsg.Response {
	asked := req.Topics[0].Partitions[0]
	p := partitionID{req.Topics[0].TopicID, asked.Partition}
	g, state, code := m.stateForLeader(req.GroupID, p, asked.LeaderEpoch)
	resp := refusal(req, code).(*kmsg.ReadShareGroupStateResponse)
	if code != noError {
		return resp
	}
	resp.UnknownTags.Set(LeaderEpochTag, binary.BigEndian.AppendUint32(nil, uint32(state.leaderEpoch)))
	next := &shareState{stateEpoch: state.stateEpoch + 1, leaderEpoch: state.leaderEpoch, start: state.start, runs: state.runs}
	m.write(g.stateKey(p), next)
	answer := &resp.Topics[0].Partitions[0]
	answer.StateEpoch, answer.StartOffset = next.stateEpoch, next.start
	first := next.start
	for _, run := range next.runs {
		batch := kmsg.ReadShareGroupStateResponseTopicPartitionStateBatch{FirstOffset: first, LastOffset: first + run.length - 1, DeliveryCount: run.deliveries}
		if run.finished {
			batch.DeliveryState = StateFinished
		}
		answer.StateBatches = append(answer.StateBatches, batch)
		first += run.length
	}
	return resp
}

func (m shareMachine) writeShareState(req *kmsg.WriteShareGroupStateRequest) protocol.Error {
	next, valid := stateOf(req)
	if !valid {
		return protocol.ErrInvalidRequest
	}
	p := partitionID{req.Topics[0].TopicID, req.Topics[0].Partitions[0].Partition}
	g, state, code := m.stateForLeader(req.GroupID, p, next.leaderEpoch)
	switch {
	case code != noError:
		return code
	case next.stateEpoch != state.stateEpoch || next.sequence < state.sequence:
		return protocol.ErrFencedStateEpoch
	case next.sequence > state.sequence: // A repeat has only to wait for the first one's commit.
		m.write(g.stateKey(p), next)
	}
	return noError
}

// stateOf returns the state that a request holds, and whether it is well formed.
func stateOf(req *kmsg.WriteShareGroupStateRequest) (*shareState, bool) {
	given := req.Topics[0].Partitions[0]
	state := &shareState{stateEpoch: given.StateEpoch, leaderEpoch: given.LeaderEpoch, start: given.StartOffset}
	req.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == SequenceTag && len(value) == 8 {
			state.sequence = int64(binary.BigEndian.Uint64(value))
		}
	})
	next := state.start
	for _, batch := range given.StateBatches {
		if batch.FirstOffset != next || batch.LastOffset < next || batch.DeliveryCount < 0 {
			return nil, false
		}
		state.runs = append(state.runs, stateRun{batch.LastOffset - next + 1, batch.DeliveryCount, batch.DeliveryState != StateAvailable})
		next = batch.LastOffset + 1
	}
	return state, state.sequence > 0 && state.start >= 0 && next >= state.start
}
