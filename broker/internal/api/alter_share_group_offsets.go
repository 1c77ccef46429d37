package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 0, guardAlterShareGroupOffsets)
	})
}

func guardAlterShareGroupOffsets(c call, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	if !c.group(opRead, req.GroupID) {
		return &kmsg.AlterShareGroupOffsetsResponse{Version: req.Version, ErrorCode: groupDenied}
	}
	own := *req
	var rest []refused[kmsg.AlterShareGroupOffsetsRequestTopic]
	own.Topics, rest = splitRefused(req.Topics, named(c, opRead, func(t kmsg.AlterShareGroupOffsetsRequestTopic) string { return t.Topic }))
	return amend(c, &own, func(resp *kmsg.AlterShareGroupOffsetsResponse) {
		for _, r := range rest {
			partitions := each(r.item.Partitions, func(p kmsg.AlterShareGroupOffsetsRequestTopicPartition) kmsg.AlterShareGroupOffsetsResponseTopicPartition {
				return kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code}
			})
			resp.Topics = append(resp.Topics, kmsg.AlterShareGroupOffsetsResponseTopic{Topic: r.item.Topic, Partitions: partitions})
		}
	})
}
