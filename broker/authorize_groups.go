package broker

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
)

func groupGuards() guards {
	g := guards{}
	addGuard(g, func(c call, req *kmsg.JoinGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.JoinGroupResponse{ErrorCode: groupDenied, Generation: -1})
	})
	addGuard(g, func(c call, req *kmsg.SyncGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.SyncGroupResponse{ErrorCode: groupDenied})
	})
	addGuard(g, func(c call, req *kmsg.HeartbeatRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.HeartbeatResponse{ErrorCode: groupDenied})
	})
	addGuard(g, func(c call, req *kmsg.LeaveGroupRequest) kmsg.Response {
		return c.asMember(req.Group, req, &kmsg.LeaveGroupResponse{ErrorCode: groupDenied})
	})
	addGuard(g, guardFindCoordinator)
	addGuard(g, guardConsumerGroupHeartbeat)
	addGuard(g, guardOffsetCommit)
	addGuard(g, guardOffsetFetch)
	addGuard(g, guardOffsetDelete)
	addGuard(g, guardDescribeGroups)
	addGuard(g, guardConsumerGroupDescribe)
	addGuard(g, guardListGroups)
	addGuard(g, guardDeleteGroups)
	return g
}

// serveIf is for requests that are allowed or refused whole.
func (c call) serveIf(allowed bool, req kmsg.Request, refusal kmsg.Response) kmsg.Response {
	if allowed {
		return c.serve(req)
	}
	refusal.SetVersion(req.GetVersion())
	return refusal
}

func (c call) asMember(group string, req kmsg.Request, refusal kmsg.Response) kmsg.Response {
	return c.serveIf(c.group(opRead, group), req, refusal)
}

// visibleTopics returns which topics a caller's pattern may match, or nil for all.
func (n *node) visibleTopics(from *caller) func(topic string) bool {
	if n.settings.access.authorizer == "" || from.unrestricted {
		return nil
	}
	who := from.Subject
	return func(topic string) bool { return n.rightsOf(who).quietly().topic(opDescribe, topic) }
}

func guardFindCoordinator(c call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	codeOf := func(key string) int16 {
		switch req.CoordinatorType {
		case groupKey:
			return unless(c.group(opDescribe, key), groupDenied)
		case transactionKey:
			return unless(c.transaction(opDescribe, key), transactionDenied)
		}
		return unless(c.cluster(opClusterAction), clusterDenied)
	}
	if req.Version < firstBatchedFindCoordinator {
		code := codeOf(req.CoordinatorKey)
		return c.serveIf(code == 0, req, &kmsg.FindCoordinatorResponse{ErrorCode: code, NodeID: controller.NoNode, Port: -1})
	}
	if len(req.CoordinatorKeys) > maxCoordinatorKeys {
		return c.serve(req) // which refuses it
	}
	own := *req
	var rest []refused[string]
	own.CoordinatorKeys, rest = screen(req.CoordinatorKeys, codeOf)
	// With no key left the handler would still create the coordinators' topic.
	answer := c.serveIf(len(own.CoordinatorKeys) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.FindCoordinatorResponse); ok {
		for _, r := range rest {
			resp.Coordinators = append(resp.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: r.item, ErrorCode: r.code, NodeID: controller.NoNode, Port: -1})
		}
	}
	return answer
}

func guardConsumerGroupHeartbeat(c call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	code := unless(c.group(opRead, req.Group), groupDenied)
	if code == 0 && slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return !c.topic(opDescribe, name) }) {
		code = topicDenied
	}
	return c.serveIf(code == 0, req, &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code})
}

func guardOffsetCommit(c call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	const firstWithIDs = 10
	groupCode := unless(c.group(opRead, req.Group), groupDenied)
	allowed, rest := screen(req.Topics, func(t kmsg.OffsetCommitRequestTopic) int16 {
		return cmp.Or(groupCode, c.topicCode(opRead, topicRef{t.Topic, t.TopicID, req.Version >= firstWithIDs}))
	})
	own := *req
	own.Topics = allowed
	answer := c.serveIf(len(allowed) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.OffsetCommitResponse); ok {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{
				Topic: r.item.Topic, TopicID: r.item.TopicID,
				Partitions: each(r.item.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
					return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
				}),
			})
		}
	}
	return answer
}

// guardOffsetFetch edits the answer, since reading offsets changes nothing. A topic
// that the caller may not see is refused if it was named, and otherwise left out.
func guardOffsetFetch(c call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	const firstBatched, firstWithIDs = 8, 10
	if req.Version < firstBatched {
		return guardSingleOffsetFetch(c, req)
	}
	allowed, rest := screen(req.Groups, func(g kmsg.OffsetFetchRequestGroup) int16 { return unless(c.group(opDescribe, g.Group), groupDenied) })
	own := *req
	own.Groups = allowed
	askedAll := map[string]bool{}
	for _, g := range allowed {
		askedAll[g.Group] = askedAll[g.Group] || g.Topics == nil
	}
	return amend(c, &own, func(resp *kmsg.OffsetFetchResponse) {
		for i, g := range resp.Groups {
			r := c.rights
			r.quiet = askedAll[g.Group]
			resp.Groups[i].Topics = keep(g.Topics, func(t *kmsg.OffsetFetchResponseGroupTopic) bool {
				code := r.topicCode(opDescribe, topicRef{t.Topic, t.TopicID, req.Version >= firstWithIDs})
				if code != 0 {
					t.Partitions = each(t.Partitions, func(p kmsg.OffsetFetchResponseGroupTopicPartition) kmsg.OffsetFetchResponseGroupTopicPartition {
						return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: p.Partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
					})
				}
				return code == 0 || !askedAll[g.Group]
			})
		}
		for _, r := range rest {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: r.item.Group, ErrorCode: r.code})
		}
	})
}

func guardSingleOffsetFetch(c call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	refuse := func(index int32, code int16) kmsg.OffsetFetchResponseTopicPartition {
		return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
	}
	if !c.group(opDescribe, req.Group) {
		const firstWithGroupError = 2
		resp := &kmsg.OffsetFetchResponse{Version: req.Version, ErrorCode: groupDenied}
		if req.Version < firstWithGroupError {
			resp.Topics = each(req.Topics, func(t kmsg.OffsetFetchRequestTopic) kmsg.OffsetFetchResponseTopic {
				return kmsg.OffsetFetchResponseTopic{
					Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.OffsetFetchResponseTopicPartition { return refuse(index, groupDenied) }),
				}
			})
		}
		return resp
	}
	c.quiet = req.Topics == nil
	return amend(c, req, func(resp *kmsg.OffsetFetchResponse) {
		resp.Topics = keep(resp.Topics, func(t *kmsg.OffsetFetchResponseTopic) bool {
			if c.topic(opDescribe, t.Topic) {
				return true
			}
			for i, p := range t.Partitions {
				t.Partitions[i] = refuse(p.Partition, topicDenied)
			}
			return req.Topics != nil
		})
	})
}

func guardOffsetDelete(c call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	if !c.group(opDelete, req.Group) {
		return &kmsg.OffsetDeleteResponse{Version: req.Version, ErrorCode: groupDenied}
	}
	allowed, rest := screen(req.Topics, named(c, opRead, func(t kmsg.OffsetDeleteRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.OffsetDeleteResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
					return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
				}),
			})
		}
	})
}

func (c call) screenGroups(op kmsg.ACLOperation, ids []string) ([]string, []refused[string]) {
	return screen(ids, func(id string) int16 { return unless(c.group(op, id), groupDenied) })
}

func guardDescribeGroups(c call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	allowed, rest := c.screenGroups(opDescribe, req.Groups)
	own := *req
	own.Groups = allowed
	return amend(c, &own, func(resp *kmsg.DescribeGroupsResponse) {
		for i, g := range resp.Groups {
			c.narrow(&resp.Groups[i].AuthorizedOperations, kmsg.ACLResourceTypeGroup, g.Group)
		}
		for _, r := range rest {
			g := kmsg.NewDescribeGroupsResponseGroup()
			g.Group, g.ErrorCode = r.item, r.code
			resp.Groups = append(resp.Groups, g)
		}
	})
}

func guardConsumerGroupDescribe(c call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	allowed, rest := c.screenGroups(opDescribe, req.Groups)
	own := *req
	own.Groups = allowed
	refuse := func(id string, code int16) kmsg.ConsumerGroupDescribeResponseGroup {
		g := kmsg.NewConsumerGroupDescribeResponseGroup()
		g.Group, g.ErrorCode = id, code
		return g
	}
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return !c.topic(opDescribe, t.Topic) }
	return amend(c, &own, func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i, g := range resp.Groups {
			c.narrow(&resp.Groups[i].AuthorizedOperations, kmsg.ACLResourceTypeGroup, g.Group)
			if slices.ContainsFunc(g.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
				return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
			}) {
				resp.Groups[i] = refuse(g.Group, topicDenied)
				resp.Groups[i].ErrorMessage = new("The group reads a topic that this user may not describe.")
			}
		}
		for _, r := range rest {
			resp.Groups = append(resp.Groups, refuse(r.item, r.code))
		}
	})
}

func guardListGroups(c call, req *kmsg.ListGroupsRequest) kmsg.Response {
	c.quiet = true
	return amend(c, req, func(resp *kmsg.ListGroupsResponse) {
		if !c.cluster(opDescribe) {
			resp.Groups = keep(resp.Groups, func(g *kmsg.ListGroupsResponseGroup) bool { return c.group(opDescribe, g.Group) })
		}
	})
}

func guardDeleteGroups(c call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	allowed, rest := c.screenGroups(opDelete, req.Groups)
	own := *req
	own.Groups = allowed
	return amend(c, &own, func(resp *kmsg.DeleteGroupsResponse) {
		for _, r := range rest {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: r.item, ErrorCode: r.code})
		}
	})
}
