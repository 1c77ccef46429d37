package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

func init() {
	register(func(s *Services) row {
		h := &describeProducersHandler{partitions: s.Partitions}
		return serves(0, 0, guardDescribeProducers, h.handle)
	})
}

type describeProducersHandler struct {
	partitions *cluster.Partitions
}

func (h *describeProducersHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	seen := map[metadata.TopicPartition]bool{} // Without it a small request could ask for a huge response.
	for _, topic := range req.Topics {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			if tp := (metadata.TopicPartition{Topic: topic.Topic, Partition: index}); !seen[tp] {
				seen[tp], answer.Partitions = true, append(answer.Partitions, h.producersOf(tp))
			}
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (h *describeProducersHandler) producersOf(tp metadata.TopicPartition) kmsg.DescribeProducersResponseTopicPartition {
	described := kmsg.DescribeProducersResponseTopicPartition{Partition: tp.Partition}
	p, err := h.partitions.Replica(cluster.TopicRef{Name: tp.Topic}, tp.Partition)
	if err != nil {
		described.ErrorCode = errorCode(cmp.Or(wire.CheckTopicName(tp.Topic), err))
		return described
	}
	producers, err := p.Producers()
	described.ErrorCode = errorCode(err)
	for _, p := range producers {
		described.ActiveProducers = append(described.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastSeen,
			CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return described
}

func guardDescribeProducers(c call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Topics, named(c, opRead, func(t kmsg.DescribeProducersRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.DescribeProducersResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(index int32) kmsg.DescribeProducersResponseTopicPartition {
					return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: r.code}
				}),
			})
		}
	})
}
