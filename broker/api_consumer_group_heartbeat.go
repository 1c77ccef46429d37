package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func guardConsumerGroupHeartbeat(c call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	code := unless(c.group(opRead, req.Group), groupDenied)
	if code == 0 && slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return !c.topic(opDescribe, name) }) {
		code = topicDenied
	}
	return c.serveIf(code == 0, req, &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code})
}

// visibleTopics returns which topics a caller's pattern may match, or nil for all.
func (n *node) visibleTopics(from *caller) func(topic string) bool {
	if n.settings.access.authorizer == "" || from.unrestricted {
		return nil
	}
	who := from.Subject
	return func(topic string) bool { return n.rightsOf(who).quietly().topic(opDescribe, topic) }
}
