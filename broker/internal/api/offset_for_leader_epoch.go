package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		h := &offsetForLeaderEpochHandler{partitions: s.Partitions}
		return serves(2, 4, guardOffsetForLeaderEpoch, h.handle)
	})
}

type offsetForLeaderEpochHandler struct {
	partitions *cluster.Partitions
}

func (h *offsetForLeaderEpochHandler) handle(_ context.Context, _ *server.Client, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range req.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			found := replica.EpochEnd{Epoch: -1, End: -1}
			p, err := h.partitions.Replica(cluster.TopicRef{Name: topic.Topic}, part.Partition)
			if err == nil {
				found, err = p.EndOfEpoch(part.LeaderEpoch, part.CurrentLeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: part.Partition, ErrorCode: errorCode(err), LeaderEpoch: found.Epoch, EndOffset: found.End,
			})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func guardOffsetForLeaderEpoch(c call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	if c.quietly().cluster(opClusterAction) {
		return c.serve(req)
	}
	allowed, rest := splitRefused(req.Topics, named(c, opDescribe, func(t kmsg.OffsetForLeaderEpochRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.OffsetForLeaderEpochResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
					return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code, LeaderEpoch: -1, EndOffset: -1}
				}),
			})
		}
	})
}
