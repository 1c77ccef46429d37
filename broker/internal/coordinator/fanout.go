package coordinator

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// Requests that name several groups are split here, because the groups may be in different shards.

// distinct drops repeated names, with which a small request could ask for a huge reply.
func distinct(ids []string) []string {
	var once []string
	seen := make(map[string]bool, len(ids))
	for _, id := range ids {
		if !seen[id] {
			seen[id], once = true, append(once, id)
		}
	}
	return once
}

func (c *Coordinator) describeClassicGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeGroupsResponse)
	for _, id := range distinct(req.Groups) {
		one := *req
		one.Groups = []string{id}
		resp.Groups = append(resp.Groups, c.route(ctx, id, Client{}, &one).(*kmsg.DescribeGroupsResponse).Groups...)
	}
	return resp
}

func (c *Coordinator) describeConsumerGroups(ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
	for _, id := range distinct(req.Groups) {
		one := *req
		one.Groups = []string{id}
		answer := refusal(&one, protocol.ErrInvalidGroupID)
		if id != "" {
			answer = c.route(ctx, id, Client{}, &one)
		}
		resp.Groups = append(resp.Groups, answer.(*kmsg.ConsumerGroupDescribeResponse).Groups...)
	}
	return resp
}

func (c *Coordinator) describeShareGroups(ctx context.Context, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareGroupDescribeResponse)
	for _, id := range distinct(req.GroupIDs) {
		one := *req
		one.GroupIDs = []string{id}
		answer := refusal(&one, protocol.ErrInvalidGroupID)
		if id != "" {
			answer = c.route(ctx, id, Client{}, &one)
		}
		resp.Groups = append(resp.Groups, answer.(*kmsg.ShareGroupDescribeResponse).Groups...)
	}
	return resp
}

// describeShareOffsets gives counts in place of lags, as the machine's method of that name explains.
func (c *Coordinator) describeShareOffsets(ctx context.Context, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeShareGroupOffsetsResponse)
	seen := map[string]bool{}
	for i, asked := range req.Groups {
		one := *req
		one.Groups = req.Groups[i : i+1]
		answer := refusal(&one, protocol.ErrInvalidRequest)
		if !seen[asked.GroupID] { // A repeat may ask for other topics, so it cannot just be dropped.
			seen[asked.GroupID], answer = true, c.route(ctx, asked.GroupID, Client{}, &one)
		}
		resp.Groups = append(resp.Groups, answer.(*kmsg.DescribeShareGroupOffsetsResponse).Groups...)
	}
	return resp
}

func (c *Coordinator) deleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	for _, id := range distinct(req.Groups) {
		one := *req
		one.Groups = []string{id}
		resp.Groups = append(resp.Groups, c.route(ctx, id, Client{}, &one).(*kmsg.DeleteGroupsResponse).Groups...)
	}
	return resp
}

// listGroups fails rather than return a part of the node's groups.
func (c *Coordinator) listGroups(ctx context.Context, req *kmsg.ListGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	for _, partition := range c.Led() {
		switch part := c.Call(ctx, partition, &call{Request: req}).(*kmsg.ListGroupsResponse); protocol.Error(part.ErrorCode) {
		case noError:
			resp.Groups = append(resp.Groups, part.Groups...)
		case protocol.ErrNotCoordinator: // They are now another node's to list.
		default:
			return part
		}
	}
	return resp
}

func (c *Coordinator) fetchOffsets(ctx context.Context, req *kmsg.OffsetFetchRequest) kmsg.Response {
	fetch := func(asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
		one := *req
		one.Groups = []kmsg.OffsetFetchRequestGroup{asked}
		return c.route(ctx, asked.Group, Client{}, &one).(*kmsg.OffsetFetchResponse).Groups[0]
	}
	if req.Version < 8 {
		return oldFetchResponse(req, fetch(oldFetchRequest(req)))
	}
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	seen := map[string]bool{}
	for _, asked := range req.Groups {
		answer := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: int16(protocol.ErrInvalidRequest)}
		if !seen[asked.Group] { // A repeat may ask for other topics, so it cannot just be dropped.
			seen[asked.Group], answer = true, fetch(asked)
		}
		resp.Groups = append(resp.Groups, answer)
	}
	return resp
}

// oldFetchRequest converts the shape that OffsetFetch has up to version 7. Null topics stay null, which means all.
func oldFetchRequest(req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	return asked
}

func oldFetchResponse(req *kmsg.OffsetFetchRequest, answer kmsg.OffsetFetchResponseGroup) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	resp.ErrorCode = answer.ErrorCode
	if answer.ErrorCode != 0 && req.Version < 2 { // It has no code of its own.
		for _, t := range req.Topics {
			topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition{
					Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: answer.ErrorCode,
				})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	for _, t := range answer.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
