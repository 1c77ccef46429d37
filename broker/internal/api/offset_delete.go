package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 0, guardOffsetDelete)
	})
}

func guardOffsetDelete(c call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	if !c.group(opDelete, req.Group) {
		return &kmsg.OffsetDeleteResponse{Version: req.Version, ErrorCode: groupDenied}
	}
	allowed, rest := splitRefused(req.Topics, named(c, opRead, func(t kmsg.OffsetDeleteRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.OffsetDeleteResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
					return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
				}),
			})
		}
	})
}
