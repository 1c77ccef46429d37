package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 5, guardSyncGroup).with(server.Traits{Parking: server.ParksForOthers})
	})
}

func guardSyncGroup(c call, req *kmsg.SyncGroupRequest) kmsg.Response {
	return c.asMember(req.Group, req, &kmsg.SyncGroupResponse{ErrorCode: groupDenied})
}
