package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/metadata"
)

func init() {
	register(func(s *Services) row {
		h := &alterReassignmentsHandler{member: s.Member}
		return serves(0, 1, needsOnCluster(opAlter, refuseReassignments), h.handle)
	})
}

type alterReassignmentsHandler struct {
	member cluster.Membership
}

func (h *alterReassignmentsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	var moves []controller.Move
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			moves = append(moves, controller.Move{TopicPartition: metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}, Replicas: p.Replicas})
		}
	}
	refusals, err := h.member.Editor().Reassign(ctx, moves, !req.AllowReplicationFactorChange)
	err = h.member.Applied(err)

	resp := req.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	next := 0
	for _, topic := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			outcome := outcomeAt(refusals, next, err)
			next++
			result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: errorCode(outcome), ErrorMessage: errorMessage(outcome),
			})
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func refuseReassignments(req *kmsg.AlterPartitionAssignmentsRequest, why *string) kmsg.Response {
	resp := &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: clusterDenied, ErrorMessage: why, AllowReplicationFactorChange: true}
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{
			Topic: t.Topic,
			Partitions: each(t.Partitions, func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) kmsg.AlterPartitionAssignmentsResponseTopicPartition {
				return kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: clusterDenied}
			}),
		})
	}
	return resp
}
