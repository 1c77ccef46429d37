package broker

import "github.com/twmb/franz-go/pkg/kmsg"

func guardListGroups(c call, req *kmsg.ListGroupsRequest) kmsg.Response {
	c.quiet = true
	return amend(c, req, func(resp *kmsg.ListGroupsResponse) {
		if !c.cluster(opDescribe) {
			resp.Groups = keep(resp.Groups, func(g *kmsg.ListGroupsResponseGroup) bool { return c.group(opDescribe, g.Group) })
		}
	})
}
