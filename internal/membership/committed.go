package membership

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Committed returns the group's offsets for those of the partitions that have
// one. The member need not have joined.
//
// It keeps trying until ctx ends, and waits while an open transaction holds an
// offset. Any error is an [*group.OffsetError], and comes with the offsets that could
// be fetched.
func (m *Member) Committed(ctx context.Context, partitions []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	offsets := make(map[metadata.TopicPartition]ottla.Offset, len(partitions))
	e := newOffsetCall(partitions)
	m.retryOffsetCall(ctx, e, func(ctx context.Context) <-chan struct{} {
		changed := m.client.Changed()
		request := offsetFetchRequest(m.name, core.ByTopic(maps.Keys(e.pending)), m.client.Cluster())
		response, ok := m.sendOffsetCall(ctx, request, e)
		if !ok {
			return nil
		}
		codes := readOffsets(response.(*kmsg.OffsetFetchResponse), e, offsets)
		m.refreshIfStale(codes)
		// After a refresh the topic has its new id, or has none and goes by name.
		e.settle(codes, func(code protocol.Error) bool { return isPassing(code) || code == protocol.ErrUnknownTopicID })
		return changed
	})
	return offsets, e.result(m.name, "fetch")
}

// offsetFetchRequest fills in both the shape of v8 and later and the older one.
func offsetFetchRequest(name string, partitions group.Assignment, cluster *metadata.Cluster) *kmsg.OffsetFetchRequest {
	request := kmsg.NewPtrOffsetFetchRequest()
	entry := kmsg.NewOffsetFetchRequestGroup()
	request.Group = name
	entry.Group = name
	request.RequireStable = true
	for topic, numbers := range partitions {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: numbers})
		id, _ := cluster.TopicID(topic)
		entry.Topics = append(entry.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, TopicID: id, Partitions: numbers})
	}
	request.Groups = append(request.Groups, entry)
	return request
}

// readOffsets adds the pending partitions' offsets to found, and returns their codes.
func readOffsets(response *kmsg.OffsetFetchResponse, e *offsetCall, found map[metadata.TopicPartition]ottla.Offset) map[metadata.TopicPartition]protocol.Error {
	answer := groupAnswer(response)
	codes := make(map[metadata.TopicPartition]protocol.Error, len(e.pending))
	if answer.ErrorCode != 0 {
		for tp := range e.pending {
			codes[tp] = protocol.Error(answer.ErrorCode)
		}
		return codes
	}
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			tp := metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
			codes[tp] = protocol.Error(p.ErrorCode)
			if _, asked := e.pending[tp]; asked && p.ErrorCode == 0 && p.Offset >= 0 {
				found[tp] = ottla.Offset{Offset: p.Offset, LeaderEpoch: max(p.LeaderEpoch, 0), HasEpoch: p.LeaderEpoch >= 0, Metadata: wire.Text(p.Metadata)}
			}
		}
	}
	return codes
}

// groupAnswer returns a response of any version in the shape of the newest.
func groupAnswer(response *kmsg.OffsetFetchResponse) kmsg.OffsetFetchResponseGroup {
	if len(response.Groups) > 0 {
		return response.Groups[0]
	}
	answer := kmsg.OffsetFetchResponseGroup{ErrorCode: response.ErrorCode}
	for _, topic := range response.Topics {
		entry := kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			entry.Partitions = append(entry.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(partition))
		}
		answer.Topics = append(answer.Topics, entry)
	}
	return answer
}
