package broker

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

const (
	firstListOffsetsWithNotAvailable = 5
	firstListOffsetsWithLargestTime  = 7

	largestTime = -3
)

func (n *node) listOffsets(ctx context.Context, _ *caller, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
	for _, topic := range req.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		index := func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition }
		again := repeated(topic.Partitions, index)
		for _, part := range distinct(topic.Partitions, index) {
			if ctx.Err() != nil {
				return nil // each look-up may read the disk
			}
			var found log.Found
			p, err := n.replica(topicRef{name: topic.Topic}, part.Partition)
			if again[part.Partition] {
				err = errRepeated
			} else if part.Timestamp == largestTime && req.Version < firstListOffsetsWithLargestTime {
				err = protocol.ErrUnsupportedVersion
			} else if err == nil {
				found, err = p.OffsetForTime(part.Timestamp, part.CurrentLeaderEpoch, req.IsolationLevel == readCommitted)
			}
			if err == protocol.ErrOffsetNotAvailable && req.Version < firstListOffsetsWithNotAvailable {
				err = protocol.ErrLeaderNotAvailable
			}
			n.noteStorageError(topic.Topic, part.Partition, err)
			if err != nil || found.Offset < 0 {
				found = log.Found{Offset: -1, Time: -1, LeaderEpoch: -1}
			}
			answer.Partitions = append(answer.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: part.Partition, ErrorCode: errorCode(err), Offset: found.Offset, Timestamp: found.Time, LeaderEpoch: found.LeaderEpoch,
			})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (n *node) offsetForLeaderEpoch(_ context.Context, _ *caller, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range req.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			found := replica.EpochEnd{Epoch: -1, End: -1}
			p, err := n.replica(topicRef{name: topic.Topic}, part.Partition)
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

func (n *node) deleteRecords(ctx context.Context, _ *caller, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	resp.Topics = make([]kmsg.DeleteRecordsResponseTopic, len(req.Topics))
	var deletions []replica.Deletion
	var answers []*kmsg.DeleteRecordsResponseTopicPartition // one for each deletion
	for i, topic := range req.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: results}
		for j, part := range topic.Partitions {
			p, err := n.replica(topicRef{name: topic.Topic}, part.Partition)
			if isInternal(topic.Topic) {
				err = protocol.ErrInvalidTopic
			} else if err == nil {
				deletions, answers = append(deletions, replica.Deletion{Partition: p, Offset: part.Offset}), append(answers, &results[j])
			}
			results[j] = kmsg.DeleteRecordsResponseTopicPartition{Partition: part.Partition, ErrorCode: errorCode(err), LowWatermark: -1}
		}
	}
	n.replicas.DeleteRecords(deletions)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.TimeoutMillis)*time.Millisecond)
	defer cancel()
	for i, d := range deletions {
		if d.Err == nil {
			d.Err = d.Partition.AwaitStart(ctx, d.Start) // or a failover could bring the records back
		}
		if answers[i].ErrorCode = errorCode(d.Err); d.Err == nil {
			answers[i].LowWatermark = d.Start
		}
	}
	return resp
}
