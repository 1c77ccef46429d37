package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 0, 0, guardDeleteShareGroupOffsets)
	})
}

func guardDeleteShareGroupOffsets(c call, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	if !c.group(opDelete, req.GroupID) {
		return &kmsg.DeleteShareGroupOffsetsResponse{Version: req.Version, ErrorCode: groupDenied}
	}
	own := *req
	var rest []refused[kmsg.DeleteShareGroupOffsetsRequestTopic]
	own.Topics, rest = splitRefused(req.Topics, named(c, opRead, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) string { return t.Topic }))
	return amend(c, &own, func(resp *kmsg.DeleteShareGroupOffsetsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: r.item.Topic, ErrorCode: r.code})
		}
	})
}
