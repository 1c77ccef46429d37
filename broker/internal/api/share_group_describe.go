package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 1, 1, guardShareGroupDescribe)
	})
}

func guardShareGroupDescribe(c call, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	allowed, rest := c.splitRefusedGroups(opDescribe, req.GroupIDs)
	own := *req
	own.GroupIDs = allowed
	refuse := func(id string, code int16) kmsg.ShareGroupDescribeResponseGroup {
		g := kmsg.NewShareGroupDescribeResponseGroup()
		g.GroupID, g.ErrorCode = id, code
		return g
	}
	readsHiddenTopic := func(m kmsg.ShareGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, func(t kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition) bool {
			return !c.topic(opDescribe, t.Topic)
		})
	}
	return amend(c, &own, func(resp *kmsg.ShareGroupDescribeResponse) {
		for i, g := range resp.Groups {
			c.narrow(&resp.Groups[i].AuthorizedOperations, kmsg.ACLResourceTypeGroup, g.GroupID)
			if slices.ContainsFunc(g.Members, readsHiddenTopic) {
				resp.Groups[i] = refuse(g.GroupID, topicDenied)
				resp.Groups[i].ErrorMessage = new("The group reads a topic that this user may not describe.")
			}
		}
		for _, r := range rest {
			resp.Groups = append(resp.Groups, refuse(r.item, r.code))
		}
	})
}
