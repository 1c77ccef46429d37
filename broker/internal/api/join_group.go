package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 9, guardJoinGroup).with(server.Traits{Parking: server.ParksForOthers})
	})
}

func guardJoinGroup(c call, req *kmsg.JoinGroupRequest) kmsg.Response {
	return c.asMember(req.Group, req, &kmsg.JoinGroupResponse{ErrorCode: groupDenied, Generation: -1})
}
