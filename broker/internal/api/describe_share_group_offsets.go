package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/metadata"
)

func init() {
	register(func(s *Services) row {
		h := &describeShareOffsetsHandler{groups: s.Coordinators.Groups, ends: s.Coordinators.EndOffsets}
		return serves(0, 1, guardDescribeShareGroupOffsets, forAnyClient(h.handle))
	})
}

type describeShareOffsetsHandler struct {
	groups *coordinator.Coordinator
	ends   *cluster.EndOffsets
}

type (
	askedShareGroup      = kmsg.DescribeShareGroupOffsetsRequestGroup
	askedShareTopic      = kmsg.DescribeShareGroupOffsetsRequestGroupTopic
	describedShareTopic  = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	describedShareOffset = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
)

const firstShareOffsetsWithLag = 1

func (h *describeShareOffsetsHandler) handle(ctx context.Context, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp := h.groups.Serve(ctx, coordinator.Client{}, req).(*kmsg.DescribeShareGroupOffsetsResponse)
	if req.Version < firstShareOffsetsWithLag {
		return resp
	}
	started := func(yield func(metadata.TopicPartition, *describedShareOffset) bool) {
		for _, g := range resp.Groups {
			for _, t := range g.Topics {
				for i, p := range t.Partitions {
					if p.StartOffset >= 0 && !yield(metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}, &t.Partitions[i]) {
						return
					}
				}
			}
		}
	}
	ends := map[metadata.TopicPartition]cluster.EndOffset{}
	for tp := range started {
		ends[tp] = cluster.EndOffset{}
	}
	h.ends.Fill(ctx, ends)
	for tp, p := range started {
		finished, end := p.Lag, ends[tp] // The coordinator has left that count in place of the lag.
		p.Lag = max(0, end.Offset-p.StartOffset-finished)
		if end.Code != 0 {
			p.Lag, p.ErrorCode = -1, int16(end.Code)
			p.ErrorMessage = new("The end of the partition is not known.")
		}
	}
	return resp
}

// guardDescribeShareGroupOffsets leaves a topic out if all were asked for, and otherwise refuses it by name.
func guardDescribeShareGroupOffsets(c call, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Groups, func(g askedShareGroup) int16 { return unless(c.group(opDescribe, g.GroupID), groupDenied) })
	own := *req
	own.Groups = slices.Clone(allowed)
	hidden := make([][]refused[askedShareTopic], len(allowed))
	for i, g := range allowed {
		own.Groups[i].Topics, hidden[i] = splitRefused(g.Topics, named(c, opDescribe, func(t askedShareTopic) string { return t.Topic }))
	}
	return amend(c, &own, func(resp *kmsg.DescribeShareGroupOffsetsResponse) {
		for i := range resp.Groups {
			g := &resp.Groups[i]
			g.Topics = keep(g.Topics, func(t *describedShareTopic) bool { return c.quietly().topic(opDescribe, t.Topic) })
			if g.ErrorCode != 0 {
				continue
			}
			for _, r := range hidden[i] {
				g.Topics = append(g.Topics, describedShareTopic{Topic: r.item.Topic, Partitions: each(r.item.Partitions, func(index int32) describedShareOffset {
					return describedShareOffset{Partition: index, StartOffset: -1, Lag: -1, ErrorCode: r.code}
				})})
			}
		}
		for _, r := range rest {
			resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: r.item.GroupID, ErrorCode: r.code})
		}
	})
}
