package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 1, guardConsumerGroupDescribe)
	})
}

func guardConsumerGroupDescribe(c call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	allowed, rest := c.splitRefusedGroups(opDescribe, req.Groups)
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
