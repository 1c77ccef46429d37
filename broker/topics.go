package broker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

// useDefault stands for the broker's own number of partitions or replicas.
const useDefault = -1

func (n *node) createTopics(ctx context.Context, _ *caller, req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	again := repeated(req.Topics, name)
	for _, asked := range distinct(req.Topics, name) {
		var topic *controller.Topic
		spec, err := n.topicSpec(asked)
		if again[asked.Topic] {
			err = errRepeated
		} else if err == nil {
			topic, err = n.createTopic(ctx, spec, req.ValidateOnly)
		}
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		result.Topic, result.ErrorCode, result.ErrorMessage = asked.Topic, errorCode(err), errorMessage(err)
		if err == nil {
			result.NumPartitions, result.ReplicationFactor = int32(len(topic.Partitions)), int16(len(topic.Partitions[0].Replicas))
			result.TopicID = topic.ID
			for _, c := range n.topicConfigs(topic) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func (n *node) topicSpec(asked kmsg.CreateTopicsRequestTopic) (controller.TopicSpec, error) {
	spec := controller.TopicSpec{Name: asked.Topic, Partitions: asked.NumPartitions, ReplicationFactor: asked.ReplicationFactor, Configs: map[string]string{}}
	if isInternal(asked.Topic) && n.view.Topic(asked.Topic) == nil {
		return spec, errInternal(asked.Topic)
	}
	for _, c := range asked.Configs {
		if c.Value == nil || len(*c.Value) > maxConfigValue {
			return spec, fmt.Errorf("setting %.200q needs a value of at most %d bytes: %w", c.Name, maxConfigValue, protocol.ErrInvalidConfig)
		}
		spec.Configs[c.Name] = *c.Value
	}
	if len(asked.ReplicaAssignment) == 0 {
		if spec.Partitions == useDefault {
			spec.Partitions = n.settings.partitions
		}
		if spec.ReplicationFactor == useDefault {
			spec.ReplicationFactor = n.replicationFactor()
		}
		return spec, nil
	}
	if spec.Partitions != useDefault || spec.ReplicationFactor != useDefault {
		return spec, fmt.Errorf("with an assignment, the partitions and the replication factor must be -1: %w", protocol.ErrInvalidRequest)
	}
	spec.Assignment = make([][]int32, len(asked.ReplicaAssignment))
	for _, a := range asked.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(spec.Assignment) || spec.Assignment[a.Partition] != nil {
			return spec, fmt.Errorf("the assignment must list each partition once, from 0: %w", protocol.ErrInvalidReplicaAssignment)
		}
		spec.Assignment[a.Partition] = a.Replicas
	}
	return spec, nil
}

// errInternal refuses changes that would lose committed offsets, or move groups away from theirs.
func errInternal(topic string) error {
	return fmt.Errorf("only the broker creates, grows or deletes %s: %w", topic, protocol.ErrInvalidRequest)
}

func (n *node) deleteTopics(ctx context.Context, _ *caller, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	asked := req.Topics
	for _, name := range req.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(t kmsg.DeleteTopicsRequestTopic) topicRef {
		if t.Topic == nil {
			return topicRef{id: t.TopicID, byID: true}
		}
		return topicRef{name: *t.Topic, id: t.TopicID}
	}
	again := repeated(asked, ref)
	for _, t := range distinct(asked, ref) {
		result := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		topic, err := (*controller.Topic)(nil), errRepeated
		if !again[ref(t)] {
			topic, err = n.deleteTopic(ctx, t)
		}
		if topic != nil {
			result.Topic, result.TopicID = kmsg.StringPtr(topic.Name), topic.ID
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Topics = append(resp.Topics, result)
	}
	n.finishDeletions()
	return resp
}

func (n *node) deleteTopic(ctx context.Context, asked kmsg.DeleteTopicsRequestTopic) (*controller.Topic, error) {
	if !n.settings.allowDelete {
		return nil, fmt.Errorf("delete.topic.enable is false: %w", protocol.ErrTopicDeletionDisabled)
	}
	var topic *controller.Topic
	switch byID := asked.TopicID != [16]byte{}; {
	case byID == (asked.Topic != nil):
		return nil, fmt.Errorf("give either a topic's name or its id: %w", protocol.ErrInvalidRequest)
	case byID:
		if topic = n.view.TopicByID(asked.TopicID); topic == nil {
			return nil, protocol.ErrUnknownTopicID
		}
	default:
		if topic = n.view.Topic(*asked.Topic); topic == nil {
			return nil, errNoTopic(*asked.Topic)
		}
	}
	if isInternal(topic.Name) {
		return topic, errInternal(topic.Name)
	}
	err := n.decided(n.editor().DeleteTopic(ctx, topic.Name, topic.ID))
	if err == nil {
		n.logger.Info("topic deleted", "topic", topic.Name)
	}
	return topic, err
}

func errNoTopic(name string) error {
	return fmt.Errorf("there is no topic %.300q: %w", name, protocol.ErrUnknownTopicOrPartition)
}

func (n *node) createPartitions(ctx context.Context, _ *caller, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	again := repeated(req.Topics, name)
	for _, asked := range distinct(req.Topics, name) {
		var assignment [][]int32
		for _, a := range asked.Assignment {
			assignment = append(assignment, a.Replicas)
		}
		var err error
		switch {
		case again[asked.Topic]:
			err = errRepeated
		case isInternal(asked.Topic):
			err = errInternal(asked.Topic)
		default:
			err = n.decided(n.editor().GrowTopic(ctx, asked.Topic, asked.Count, assignment, req.ValidateOnly))
		}
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}
	return resp
}
