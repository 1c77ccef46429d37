package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/metadata"
)

func init() {
	register(func(s *Services) row {
		h := &listReassignmentsHandler{view: s.View, member: s.Member}
		return serves(0, 0, needsOnCluster(opDescribe, refuseListReassignments), h.handle)
	})
}

type listReassignmentsHandler struct {
	view   *controller.View
	member cluster.Membership
}

func (h *listReassignmentsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	asked := map[metadata.TopicPartition]bool{}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked[metadata.TopicPartition{Topic: topic.Topic, Partition: index}] = true
		}
	}
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	err := h.member.Applied(nil)
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	for _, topic := range h.view.Topics() {
		listed := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Name}
		for i, p := range topic.Partitions {
			if p.Moving() && (req.Topics == nil || asked[metadata.TopicPartition{Topic: topic.Name, Partition: int32(i)}]) {
				listed.Partitions = append(listed.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: int32(i), Replicas: slices.Clone(p.Replicas), AddingReplicas: slices.Clone(p.Adding), RemovingReplicas: slices.Clone(p.Removing),
				})
			}
		}
		if listed.Partitions != nil {
			resp.Topics = append(resp.Topics, listed)
		}
	}
	return resp
}

func refuseListReassignments(_ *kmsg.ListPartitionReassignmentsRequest, why *string) kmsg.Response {
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
}
