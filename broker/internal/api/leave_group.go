package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 5, guardLeaveGroup)
	})
}

func guardLeaveGroup(c call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	return c.asMember(req.Group, req, &kmsg.LeaveGroupResponse{ErrorCode: groupDenied})
}
