package api

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &createTopicsHandler{view: s.View, topics: s.Topics, describer: newConfigDescriber(s)}
		return serves(2, 7, guardCreateTopics, h.handle)
	})
}

type createTopicsHandler struct {
	view      *controller.View
	topics    *cluster.Topics
	describer *configDescriber
}

// useDefault stands for the broker's own number of partitions or replicas.
const useDefault = -1

func (h *createTopicsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	again := repeated(req.Topics, name)
	for _, asked := range distinct(req.Topics, name) {
		var topic *controller.Topic
		spec, err := h.topicSpec(asked)
		if again[asked.Topic] {
			err = errRepeated
		} else if err == nil {
			topic, err = h.topics.Create(ctx, spec, req.ValidateOnly)
		}
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		result.Topic = asked.Topic
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		if err == nil {
			result.NumPartitions, result.ReplicationFactor = int32(len(topic.Partitions)), int16(len(topic.Partitions[0].Replicas))
			result.TopicID = topic.ID
			for _, c := range h.describer.ofTopic(topic) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

func (h *createTopicsHandler) topicSpec(asked kmsg.CreateTopicsRequestTopic) (controller.TopicSpec, error) {
	spec := controller.TopicSpec{Name: asked.Topic, Partitions: asked.NumPartitions, ReplicationFactor: asked.ReplicationFactor, Configs: map[string]string{}}
	if cluster.IsInternal(asked.Topic) && h.view.Topic(asked.Topic) == nil {
		return spec, errInternal(asked.Topic)
	}
	for _, c := range asked.Configs {
		if c.Value == nil || len(*c.Value) > maxConfigValue {
			return spec, fmt.Errorf("setting %.200q needs a value of at most %d bytes: %w", c.Name, maxConfigValue, protocol.ErrInvalidConfig)
		}
		spec.Configs[c.Name] = *c.Value
	}
	if len(asked.ReplicaAssignment) == 0 {
		defaults := h.topics.DefaultSpec(asked.Topic)
		if spec.Partitions == useDefault {
			spec.Partitions = defaults.Partitions
		}
		if spec.ReplicationFactor == useDefault {
			spec.ReplicationFactor = defaults.ReplicationFactor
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
	allowed, rest := splitRefused(req.Topics, func(t kmsg.CreateTopicsRequestTopic) int16 { return unless(c.mayCreate(t.Topic), topicDenied) })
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
			t.Topic = r.item.Topic
			t.ErrorCode, t.ErrorMessage = r.code, c.lacking(opCreate, "this topic or the cluster")
			resp.Topics = append(resp.Topics, t)
		}
	})
}
