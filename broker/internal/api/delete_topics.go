package api

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &deleteTopicsHandler{
			view: s.View, member: s.Member, settings: s.Settings.Static, finishDeletions: s.FinishDeletions,
			logger: s.Logger,
		}
		return serves(1, 6, guardDeleteTopics, h.handle)
	})
}

type deleteTopicsHandler struct {
	view            *controller.View
	member          cluster.Membership
	settings        *config.Settings
	finishDeletions func()
	logger          *slog.Logger
}

func (h *deleteTopicsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	asked := req.Topics
	for _, name := range req.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(t kmsg.DeleteTopicsRequestTopic) cluster.TopicRef {
		if t.Topic == nil {
			return cluster.TopicRef{ID: t.TopicID, ByID: true}
		}
		return cluster.TopicRef{Name: *t.Topic, ID: t.TopicID}
	}
	again := repeated(asked, ref)
	var found []*controller.Topic
	for _, t := range distinct(asked, ref) {
		result := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		topic, err := (*controller.Topic)(nil), errRepeated
		if !again[ref(t)] {
			topic, err = h.findDeletable(t)
		}
		if err == nil {
			found = append(found, topic)
		}
		if topic != nil {
			result.Topic, result.TopicID = kmsg.StringPtr(topic.Name), topic.ID
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Topics = append(resp.Topics, result)
	}
	if len(found) > 0 {
		h.delete(ctx, found, resp.Topics)
	}
	return resp
}

// delete removes the topics, and completes the results that have no error yet.
func (h *deleteTopicsHandler) delete(ctx context.Context, topics []*controller.Topic, results []kmsg.DeleteTopicsResponseTopic) {
	removed, failure := h.member.Editor().DeleteTopics(ctx, topics...)
	failure = h.member.Applied(failure)
	for i := range results {
		result, err := &results[i], failure
		switch {
		case result.ErrorCode != 0:
			continue
		case err != nil:
		case removed[result.TopicID]:
			h.logger.Info("topic deleted", "topic", *result.Topic)
		default: // Another request came first.
			err = errNoTopic(*result.Topic)
		}
		result.ErrorCode, result.ErrorMessage = errorCode(err), errorMessage(err)
	}
	h.finishDeletions()
}

func (h *deleteTopicsHandler) findDeletable(asked kmsg.DeleteTopicsRequestTopic) (*controller.Topic, error) {
	if !h.settings.AllowDelete {
		return nil, fmt.Errorf("delete.topic.enable is false: %w", protocol.ErrTopicDeletionDisabled)
	}
	var topic *controller.Topic
	switch byID := asked.TopicID != [16]byte{}; {
	case byID == (asked.Topic != nil):
		return nil, fmt.Errorf("give either a topic's name or its id: %w", protocol.ErrInvalidRequest)
	case byID:
		topic = h.view.TopicByID(asked.TopicID)
		if topic == nil {
			return nil, protocol.ErrUnknownTopicID
		}
	default:
		topic = h.view.Topic(*asked.Topic)
		if topic == nil {
			return nil, errNoTopic(*asked.Topic)
		}
	}
	if cluster.IsInternal(topic.Name) {
		return topic, errInternal(topic.Name)
	}
	return topic, nil
}

func guardDeleteTopics(c call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if c.quietly().cluster(opDelete) {
		return c.serve(req)
	}
	asked := append(each(req.TopicNames, func(name string) kmsg.DeleteTopicsRequestTopic { return kmsg.DeleteTopicsRequestTopic{Topic: &name} }), req.Topics...)
	allowed, rest := splitRefused(asked, func(t kmsg.DeleteTopicsRequestTopic) int16 {
		switch byID := t.TopicID != [16]byte{}; {
		case byID == (t.Topic != nil):
			return int16(protocol.ErrInvalidRequest)
		case byID:
			return c.topicCode(opDelete, cluster.TopicRef{ID: t.TopicID, ByID: true})
		case c.view.Topic(*t.Topic) == nil && c.quietly().topic(opDescribe, *t.Topic):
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
