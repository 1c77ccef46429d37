package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 1, 1, guardShareGroupHeartbeat)
	})
}

func guardShareGroupHeartbeat(c call, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	code := unless(c.group(opRead, req.GroupID), groupDenied)
	if code == 0 && slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return !c.topic(opDescribe, name) }) {
		code = topicDenied
	}
	return c.serveIf(code == 0, req, &kmsg.ShareGroupHeartbeatResponse{ErrorCode: code})
}
