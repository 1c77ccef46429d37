package broker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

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
		topic = n.view.TopicByID(asked.TopicID)
		if topic == nil {
			return nil, protocol.ErrUnknownTopicID
		}
	default:
		topic = n.view.Topic(*asked.Topic)
		if topic == nil {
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

func guardDeleteTopics(c call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if c.quietly().cluster(opDelete) {
		return c.serve(req)
	}
	asked := append(each(req.TopicNames, func(name string) kmsg.DeleteTopicsRequestTopic { return kmsg.DeleteTopicsRequestTopic{Topic: &name} }), req.Topics...)
	allowed, rest := screen(asked, func(t kmsg.DeleteTopicsRequestTopic) int16 {
		switch byID := t.TopicID != [16]byte{}; {
		case byID == (t.Topic != nil):
			return int16(protocol.ErrInvalidRequest)
		case byID:
			return c.topicCode(opDelete, topicRef{id: t.TopicID, byID: true})
		case c.node.view.Topic(*t.Topic) == nil && c.quietly().topic(opDescribe, *t.Topic):
			return int16(protocol.ErrUnknownTopicOrPartition)
		}
		return unless(c.topic(opDelete, *t.Topic), topicDenied)
	})
	own := *req
	own.TopicNames, own.Topics = nil, allowed
	return amend(c, &own, func(resp *kmsg.DeleteTopicsResponse) {
		for _, r := range rest {
			t := kmsg.DeleteTopicsResponseTopic{Topic: r.item.Topic, TopicID: r.item.TopicID, ErrorCode: r.code}
			if r.code == topicDenied {
				t.ErrorMessage = c.lacking(opDelete, "this topic")
			}
			resp.Topics = append(resp.Topics, t)
		}
	})
}
