package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &electLeadersHandler{view: s.View, member: s.Member, logger: s.Logger}
		return serves(0, 2, needsOnCluster(opAlter, refuseElections), h.handle)
	})
}

type electLeadersHandler struct {
	view   *controller.View
	member cluster.Membership
	logger *slog.Logger
}

func (h *electLeadersHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.ElectLeadersRequest) kmsg.Response {
	const preferred, unclean = 0, 1
	var asked []metadata.TopicPartition
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked = append(asked, metadata.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	if req.Topics == nil {
		asked = h.allPartitions()
	}
	var refusals []error
	err := fmt.Errorf("there is no election type %d: %w", req.ElectionType, protocol.ErrInvalidRequest)
	if req.ElectionType == preferred || req.ElectionType == unclean {
		refusals, err = h.member.Editor().ElectLeaders(ctx, asked, req.ElectionType == unclean)
		err = h.member.Applied(err)
	}

	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	resp.ErrorCode = errorCode(err)
	for i, tp := range asked {
		outcome := outcomeAt(refusals, i, err)
		if req.Topics == nil && errors.Is(outcome, protocol.ErrElectionNotNeeded) {
			continue
		}
		if outcome == nil && req.ElectionType == unclean {
			h.logger.Warn("held an unclean election on request; records may be lost", "topic", tp.Topic, "partition", tp.Partition)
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

func (h *electLeadersHandler) allPartitions() (all []metadata.TopicPartition) {
	for _, topic := range h.view.Topics() {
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
