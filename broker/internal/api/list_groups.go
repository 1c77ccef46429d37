package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 5, guardListGroups).with(server.Traits{MaxBytes: smallRequestBytes})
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
