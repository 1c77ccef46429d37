package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeTopicPartitionsHandler{partitions: s.Partitions, view: s.View, maxPartitions: s.Settings.Static.MaxDescribedPartitions}
		return serves(0, 0, guardDescribeTopicPartitions, h.handle)
	})
}

type describeTopicPartitionsHandler struct {
	partitions    *cluster.Partitions
	view          *controller.View
	maxPartitions int
}

// handle answers with one page of partitions, in the order of their topics' names, and with the cursor of the next.
func (h *describeTopicPartitionsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	if !hasValidCursor(req) {
		for _, t := range req.Topics {
			resp.Topics = append(resp.Topics, undescribedTopic(t.Topic, int16(protocol.ErrInvalidRequest)))
		}
		return resp
	}
	room := max(1, min(h.maxPartitions, int(req.ResponsePartitionLimit)))
	for _, name := range remainingTopics(req, h.view) {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		topic := h.view.Topic(name)
		if topic == nil {
			if len(req.Topics) > 0 { // Otherwise it was deleted a moment ago.
				missing := undescribedTopic(name, errorCode(cmp.Or(wire.CheckTopicName(name), errNoTopic(name))))
				missing.AuthorizedOperations = topicOperations
				resp.Topics = append(resp.Topics, missing)
			}
			continue
		}
		first := 0
		if req.Cursor != nil && req.Cursor.Topic == name {
			first = min(int(req.Cursor.Partition), len(topic.Partitions))
		}
		end := first + min(room, len(topic.Partitions)-first)
		resp.Topics = append(resp.Topics, h.describe(topic, first, end))
		if end < len(topic.Partitions) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(end)}
			break
		}
		room -= end - first
	}
	return resp
}

func hasValidCursor(req *kmsg.DescribeTopicPartitionsRequest) bool {
	isCursors := func(t kmsg.DescribeTopicPartitionsRequestTopic) bool { return t.Topic == req.Cursor.Topic }
	return req.Cursor == nil || req.Cursor.Partition >= 0 && (len(req.Topics) == 0 || slices.ContainsFunc(req.Topics, isCursors))
}

// remainingTopics returns the sorted names that a request asks for, from its cursor on. With none it asks for all.
func remainingTopics(req *kmsg.DescribeTopicPartitionsRequest, view *controller.View) []string {
	names := each(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
	if len(names) == 0 {
		names = each(view.Topics(), func(t *controller.Topic) string { return t.Name })
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return req.Cursor != nil && name < req.Cursor.Topic })
}

func (h *describeTopicPartitionsHandler) describe(topic *controller.Topic, first, end int) kmsg.DescribeTopicPartitionsResponseTopic {
	described := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic: new(topic.Name), TopicID: topic.ID, IsInternal: cluster.IsInternal(topic.Name), AuthorizedOperations: topicOperations,
	}
	for i := first; i < end; i++ {
		state := topic.Partitions[i]
		described.Partitions = append(described.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(i), LeaderID: state.Leader, LeaderEpoch: state.LeaderEpoch,
			Replicas: slices.Clone(state.Replicas), ISR: slices.Clone(state.ISR), OfflineReplicas: h.partitions.OfflineReplicas(topic, int32(i)),
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return described
}

func undescribedTopic(name string, code int16) kmsg.DescribeTopicPartitionsResponseTopic {
	t := kmsg.NewDescribeTopicPartitionsResponseTopic()
	t.Topic, t.ErrorCode = &name, code
	return t
}

// guardDescribeTopicPartitions names the topics that the client may see, so that no cursor can give another away.
func guardDescribeTopicPartitions(c call, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	if !hasValidCursor(req) {
		return c.serve(req) // The handler refuses it.
	}
	askedAll := len(req.Topics) == 0
	c.quiet = askedAll
	allowed, rest := splitRefused(remainingTopics(req, c.view), named(c, opDescribe, func(name string) string { return name }))
	own := *req
	own.Topics = each(allowed, func(name string) kmsg.DescribeTopicPartitionsRequestTopic {
		return kmsg.DescribeTopicPartitionsRequestTopic{Topic: name}
	})
	if !hasValidCursor(&own) {
		own.Cursor = nil // Its topic is hidden or gone, and those that are left come after it.
	}
	answer := c.serveIf(len(allowed) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.DescribeTopicPartitionsResponse); ok {
		resp.Topics = keep(resp.Topics, func(t *kmsg.DescribeTopicPartitionsResponseTopic) bool {
			c.narrow(&t.AuthorizedOperations, kmsg.ACLResourceTypeTopic, *t.Topic)
			return !askedAll || t.ErrorCode == 0
		})
		if !askedAll {
			for _, r := range rest {
				resp.Topics = append(resp.Topics, undescribedTopic(r.item, r.code))
			}
		}
	}
	return answer
}
