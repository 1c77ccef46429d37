package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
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

// outcomeAt returns what became of one entry of a request that may have failed as a whole.
func outcomeAt(refusals []error, i int, failure error) error {
	if failure != nil {
		return failure
	}
	return refusals[i]
}

func (n *node) allPartitions() (all []metadata.TopicPartition) {
	for _, topic := range n.view.Topics() {
		for i := range topic.Partitions {
			all = append(all, metadata.TopicPartition{Topic: topic.Name, Partition: int32(i)})
		}
	}
	return all
}

func (n *node) alterReassignments(ctx context.Context, _ *caller, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	var moves []controller.Move
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			moves = append(moves, controller.Move{TopicPartition: metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}, Replicas: p.Replicas})
		}
	}
	refusals, err := n.editor().Reassign(ctx, moves, !req.AllowReplicationFactorChange)
	err = n.decided(err)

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

// alterISR stores a leader's changes, and returns once its replicas have been
// told. Each has a refusal, which is nil if it was stored. After an error it is
// unknown whether any was.
func (n *node) alterISR(ctx context.Context, changes []controller.ISRChange) ([]error, error) {
	m := n.membership.Load()
	if m == nil {
		return nil, errNotJoined
	}
	refusals, err := m.editor.AlterISR(ctx, n.id, changes)
	return refusals, cmp.Or(err, n.refresh())
}
