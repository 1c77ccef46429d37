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

func guardCreateTopics(c call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, func(t kmsg.CreateTopicsRequestTopic) int16 { return unless(c.mayCreate(t.Topic), topicDenied) })
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.quietly().topic(opDescribeConfigs, t.Topic) {
				t.ConfigErrorCode = topicDenied
				t.Configs = nil
				t.NumPartitions = -1
				t.ReplicationFactor = -1
			}
		}
		for _, r := range rest {
			t := kmsg.NewCreateTopicsResponseTopic()
			t.Topic, t.ErrorCode, t.ErrorMessage = r.item.Topic, r.code, c.lacking(opCreate, "this topic or the cluster")
			resp.Topics = append(resp.Topics, t)
		}
	})
}
