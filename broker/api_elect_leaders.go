package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func (n *node) electLeaders(ctx context.Context, _ *caller, req *kmsg.ElectLeadersRequest) kmsg.Response {
	const preferred, unclean = 0, 1
	var asked []metadata.TopicPartition
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked = append(asked, metadata.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	if req.Topics == nil {
		asked = n.allPartitions()
	}
	var refusals []error
	err := fmt.Errorf("there is no election type %d: %w", req.ElectionType, protocol.ErrInvalidRequest)
	if req.ElectionType == preferred || req.ElectionType == unclean {
		refusals, err = n.editor().ElectLeaders(ctx, asked, req.ElectionType == unclean)
		err = n.decided(err)
	}

	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	resp.ErrorCode = errorCode(err)
	for i, tp := range asked {
		outcome := outcomeAt(refusals, i, err)
		if req.Topics == nil && errors.Is(outcome, protocol.ErrElectionNotNeeded) {
			continue
		}
		if outcome == nil && req.ElectionType == unclean {
			n.logger.Warn("held an unclean election on request; records may be lost", "topic", tp.Topic, "partition", tp.Partition)
		}
		if len(resp.Topics) == 0 || resp.Topics[len(resp.Topics)-1].Topic != tp.Topic {
			resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: tp.Topic})
		}
		last := &resp.Topics[len(resp.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.ElectLeadersResponseTopicPartition{
			Partition: tp.Partition, ErrorCode: errorCode(outcome), ErrorMessage: errorMessage(outcome),
		})
	}
	return resp
}

func (n *node) allPartitions() (all []metadata.TopicPartition) {
	for _, topic := range n.view.Topics() {
		for i := range topic.Partitions {
			all = append(all, metadata.TopicPartition{Topic: topic.Name, Partition: int32(i)})
		}
	}
	return all
}

func refuseElections(req *kmsg.ElectLeadersRequest, _ *string) kmsg.Response {
	resp := &kmsg.ElectLeadersResponse{ErrorCode: clusterDenied}
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: clusterDenied}
		})})
	}
	return resp
}
