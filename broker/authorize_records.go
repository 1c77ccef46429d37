package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

func recordGuards() guards {
	g := guards{}
	addGuard(g, guardProduce)
	addGuard(g, guardFetch)
	addGuard(g, guardListOffsets)
	addGuard(g, guardOffsetForLeaderEpoch)
	addGuard(g, guardDeleteRecords)
	addGuard(g, guardDescribeProducers)
	return g
}

func guardProduce(c call, req *kmsg.ProduceRequest) kmsg.Response {
	mayTransact := req.TransactionID != nil && c.transaction(opWrite, *req.TransactionID)
	barred := !mayTransact && slices.ContainsFunc(req.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			batch, _, err := wire.NextBatch(p.Records)
			return err == nil && batch != nil && batch.Header().Attributes&wire.Transactional != 0
		})
	})
	allowed, rest := screen(req.Topics, func(t kmsg.ProduceRequestTopic) int16 {
		if barred {
			return transactionDenied
		}
		return c.topicCode(opWrite, topicRef{t.Topic, t.TopicID, req.Version >= firstProduceWithIDs})
	})
	if rest == nil {
		return c.serve(req)
	}
	own := *req
	own.Topics = allowed
	answer := c.serve(&own)
	resp, _ := answer.(*kmsg.ProduceResponse)
	if waiting, ok := answer.(*produceReply); ok {
		resp = waiting.ProduceResponse
	} else if resp == nil {
		return nil
	}
	for _, r := range rest {
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{
			Topic: r.item.Topic, TopicID: r.item.TopicID,
			Partitions: each(r.item.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
				result := kmsg.NewProduceResponseTopicPartition()
				result.Partition, result.ErrorCode, result.BaseOffset = p.Partition, r.code, -1
				return result
			}),
		})
	}
	return answer
}

// guardFetch leaves its test with the handler, since a session reads topics that the request does not name.
func guardFetch(c call, req *kmsg.FetchRequest) kmsg.Response {
	// A follower reads past the high watermark and moves it, so Read is not enough.
	asFollower := max(req.ReplicaID, req.ReplicaState.ID) >= 0
	followerCode := unless(asFollower && c.cluster(opClusterAction), topicDenied)
	c.from.refuseFetch = func(ref topicRef) int16 {
		if asFollower {
			return followerCode
		}
		return c.node.rightsOf(c.who).topicCode(opRead, ref) // they may have changed under a parked fetch
	}
	defer func() { c.from.refuseFetch = nil }()
	return c.serve(req)
}

// named is screen's test for items that name a topic.
func named[T any](c call, op kmsg.ACLOperation, name func(T) string) func(T) int16 {
	return func(item T) int16 { return unless(c.topic(op, name(item)), topicDenied) }
}

func guardListOffsets(c call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, named(c, opDescribe, func(t kmsg.ListOffsetsRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.ListOffsetsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
					return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
				}),
			})
		}
	})
}

func guardOffsetForLeaderEpoch(c call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	if c.quietly().cluster(opClusterAction) {
		return c.serve(req)
	}
	allowed, rest := screen(req.Topics, named(c, opDescribe, func(t kmsg.OffsetForLeaderEpochRequestTopic) string { return t.Topic }))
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

func guardDeleteRecords(c call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, named(c, opDelete, func(t kmsg.DeleteRecordsRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.DeleteRecordsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{
				Topic: r.item.Topic,
				Partitions: each(r.item.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
					return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code, LowWatermark: -1}
				}),
			})
		}
	})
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
