package broker

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
)

func (n *node) describeProducers(_ context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	seen := map[metadata.TopicPartition]bool{} // or a small request could ask for a huge reply
	for _, topic := range req.Topics {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			if tp := (metadata.TopicPartition{Topic: topic.Topic, Partition: index}); !seen[tp] {
				seen[tp], answer.Partitions = true, append(answer.Partitions, n.producersOf(tp))
			}
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (n *node) producersOf(tp metadata.TopicPartition) kmsg.DescribeProducersResponseTopicPartition {
	described := kmsg.DescribeProducersResponseTopicPartition{Partition: tp.Partition}
	p, err := n.replica(topicRef{name: tp.Topic}, tp.Partition)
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
	allowed, rest := screen(req.Topics, named(c, opRead, func(t kmsg.DescribeProducersRequestTopic) string { return t.Topic }))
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
