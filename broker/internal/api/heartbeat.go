package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 4, guardHeartbeat).with(server.Traits{MaxBytes: smallRequestBytes})
	})
}

func guardHeartbeat(c call, req *kmsg.HeartbeatRequest) kmsg.Response {
	return c.asMember(req.Group, req, &kmsg.HeartbeatResponse{ErrorCode: groupDenied})
}
