package broker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

func (n *node) listReassignments(_ context.Context, _ *caller, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	asked := map[metadata.TopicPartition]bool{}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked[metadata.TopicPartition{Topic: topic.Topic, Partition: index}] = true
		}
	}
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	err := n.decided(nil)
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	for _, topic := range n.view.Topics() {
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
