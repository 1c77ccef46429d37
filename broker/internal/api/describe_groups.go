package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 6, guardDescribeGroups)
	})
}

func guardDescribeGroups(c call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	allowed, rest := c.splitRefusedGroups(opDescribe, req.Groups)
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
