package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
)

func init() {
	register(func(s *Services) row {
		return servesGroups(s, 1, 10, guardOffsetFetch)
	})
}

// guardOffsetFetch edits the answer, since reading offsets changes nothing. A topic
// that the client may not see is refused if it was named, and otherwise left out.
func guardOffsetFetch(c call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	const firstBatched, firstWithIDs = 8, 10
	if req.Version < firstBatched {
		return guardSingleOffsetFetch(c, req)
	}
	allowed, rest := splitRefused(req.Groups, func(g kmsg.OffsetFetchRequestGroup) int16 { return unless(c.group(opDescribe, g.Group), groupDenied) })
	own := *req
	own.Groups = allowed
	askedAll := map[string]bool{}
	for _, g := range allowed {
		askedAll[g.Group] = askedAll[g.Group] || g.Topics == nil
	}
	return amend(c, &own, func(resp *kmsg.OffsetFetchResponse) {
		for i, g := range resp.Groups {
			r := c.rights
			r.quiet = askedAll[g.Group]
			resp.Groups[i].Topics = keep(g.Topics, func(t *kmsg.OffsetFetchResponseGroupTopic) bool {
				code := r.topicCode(opDescribe, cluster.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= firstWithIDs})
				if code != 0 {
					t.Partitions = each(t.Partitions, func(p kmsg.OffsetFetchResponseGroupTopicPartition) kmsg.OffsetFetchResponseGroupTopicPartition {
						return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: p.Partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
					})
				}
				return code == 0 || !askedAll[g.Group]
			})
		}
		for _, r := range rest {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: r.item.Group, ErrorCode: r.code})
		}
	})
}

func guardSingleOffsetFetch(c call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	refuse := func(index int32, code int16) kmsg.OffsetFetchResponseTopicPartition {
		return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
	}
	if !c.group(opDescribe, req.Group) {
		const firstWithGroupError = 2
		resp := &kmsg.OffsetFetchResponse{Version: req.Version, ErrorCode: groupDenied}
		if req.Version < firstWithGroupError {
			resp.Topics = each(req.Topics, func(t kmsg.OffsetFetchRequestTopic) kmsg.OffsetFetchResponseTopic {
				return kmsg.OffsetFetchResponseTopic{
					Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.OffsetFetchResponseTopicPartition { return refuse(index, groupDenied) }),
				}
			})
		}
		return resp
	}
	c.quiet = req.Topics == nil
	return amend(c, req, func(resp *kmsg.OffsetFetchResponse) {
		resp.Topics = keep(resp.Topics, func(t *kmsg.OffsetFetchResponseTopic) bool {
			if c.topic(opDescribe, t.Topic) {
				return true
			}
			for i, p := range t.Partitions {
				t.Partitions[i] = refuse(p.Partition, topicDenied)
			}
			return req.Topics != nil
		})
	})
}
