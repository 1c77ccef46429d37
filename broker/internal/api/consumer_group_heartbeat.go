package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 1, guardConsumerGroupHeartbeat)
	})
}

func guardConsumerGroupHeartbeat(c call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	code := unless(c.group(opRead, req.Group), groupDenied)
	if code == 0 && slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return !c.topic(opDescribe, name) }) {
		code = topicDenied
	}
	return c.serveIf(code == 0, req, &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code})
}
