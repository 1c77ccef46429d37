package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 3, guardDeleteGroups)
	})
}

func guardDeleteGroups(c call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	allowed, rest := c.splitRefusedGroups(opDelete, req.Groups)
	own := *req
	own.Groups = allowed
	return amend(c, &own, func(resp *kmsg.DeleteGroupsResponse) {
		for _, r := range rest {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: r.item, ErrorCode: r.code})
		}
	})
}
