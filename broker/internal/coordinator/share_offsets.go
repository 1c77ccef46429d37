package coordinator

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// This file has what operators do with the start offsets of a share group.

// describeShareOffsets serves a request for one group. The machine does not know where partitions end,
// so in place of each lag it gives the number of finished offsets from the start on. The caller works out the lag.
func (m shareMachine) describeShareOffsets(req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	asked := req.Groups[0]
	resp := refusal(req, noError).(*kmsg.DescribeShareGroupOffsetsResponse)
	g := m.shareGroups[asked.GroupID]
	if g == nil {
		g = &shareGroup{}
	}
	if asked.Topics == nil {
		for _, id := range g.topicIDs() {
			if topic, exists := m.topics.ByID(id); exists {
				asked.Topics = append(asked.Topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: topic.Name, Partitions: slices.Sorted(maps.Keys(g.states[id]))})
			}
		}
	}
	finished := map[*shareState]int64{} // Without it a request that repeats a partition would have its runs counted each time.
	for _, t := range asked.Topics {
		topic, _ := m.topics.ByName(t.Topic)
		answer := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: t.Topic, TopicID: topic.ID}
		for _, index := range t.Partitions {
			p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: unstarted, Lag: -1}
			if state := g.states[topic.ID][index]; state != nil && state.start != unstarted {
				if _, counted := finished[state]; !counted {
					finished[state] = state.finishedCount()
				}
				p.StartOffset, p.LeaderEpoch = state.start, max(state.leaderEpoch, 0)
				p.Lag = finished[state]
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		resp.Groups[0].Topics = append(resp.Groups[0].Topics, answer)
	}
	return resp
}

// checkEmpty refuses to change the offsets of anything but an empty share group. g may be nil.
func (m shareMachine) checkEmpty(id string, g *shareGroup) (code int16, message *string) {
	switch {
	case g == nil:
		return int16(protocol.ErrGroupIDNotFound), new(m.notFoundMessage(id, "share"))
	case g.hasMembers():
		return int16(protocol.ErrNonEmptyGroup), new("The group has members. Stop them all first.")
	}
	return 0, nil
}

// maxStartOffset leaves room for the sums that a leader makes with a start offset.
const maxStartOffset = 1 << 62

// alterShareOffsets forgets what was finished, and how often each record was delivered. It makes the group if need be.
func (m shareMachine) alterShareOffsets(req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterShareGroupOffsetsResponse)
	g := m.ensureShareGroup(req.GroupID)
	resp.ErrorCode, resp.ErrorMessage = m.checkEmpty(req.GroupID, g)
	if resp.ErrorCode != 0 {
		return resp
	}
	for _, t := range req.Topics {
		topic, _ := m.topics.ByName(t.Topic)
		answer := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: topic.ID}
		for _, p := range t.Partitions {
			result := kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition}
			switch {
			case p.Partition < 0 || p.Partition >= topic.Partitions:
				result.ErrorCode, result.ErrorMessage = int16(protocol.ErrUnknownTopicOrPartition), new("There is no such partition.")
			case p.StartOffset < unstarted || p.StartOffset > maxStartOffset:
				result.ErrorCode, result.ErrorMessage = int16(protocol.ErrInvalidRequest), new("A start offset must be from -1 to 2^62.")
			default:
				m.ensureStates(g, topic)
				next := &shareState{leaderEpoch: noLeader, start: p.StartOffset}
				// No leader has the epoch 0. One may have 1, from a state that has since been deleted.
				if epoch := g.states[topic.ID][p.Partition].stateEpoch; epoch > 0 {
					next.stateEpoch = epoch + 1
				}
				m.write(g.stateKey(partitionID{topic.ID, p.Partition}), next)
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (m shareMachine) deleteShareOffsets(req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteShareGroupOffsetsResponse)
	g := m.shareGroups[req.GroupID]
	resp.ErrorCode, resp.ErrorMessage = m.checkEmpty(req.GroupID, g)
	if resp.ErrorCode != 0 {
		return resp
	}
	for _, t := range req.Topics {
		answer := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Topic}
		if topic, _ := m.topics.ByName(t.Topic); g.states[topic.ID] != nil {
			answer.TopicID = topic.ID
			m.dropStates(g, topic.ID)
		} else {
			answer.ErrorCode, answer.ErrorMessage = int16(protocol.ErrUnknownTopicOrPartition), new("The group has no offsets in such a topic.")
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}
