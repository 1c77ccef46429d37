package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 2, 10, guardOffsetCommit)
	})
}

func guardOffsetCommit(c call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	const firstWithIDs = 10
	groupCode := unless(c.group(opRead, req.Group), groupDenied)
	allowed, rest := splitRefused(req.Topics, func(t kmsg.OffsetCommitRequestTopic) int16 {
		return cmp.Or(groupCode, c.topicCode(opRead, cluster.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= firstWithIDs}))
	})
	own := *req
	own.Topics = allowed
	answer := c.serveIf(len(allowed) > 0, &own, req.ResponseKind())
	if resp, ok := answer.(*kmsg.OffsetCommitResponse); ok {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{
				Topic: r.item.Topic, TopicID: r.item.TopicID,
				Partitions: each(r.item.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
					return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
				}),
			})
		}
	}
	return answer
}
