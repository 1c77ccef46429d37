package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &deleteRecordsHandler{partitions: s.Partitions, replicas: s.Replicas}
		return serves(0, 2, guardDeleteRecords, h.handle)
	})
}

type deleteRecordsHandler struct {
	partitions *cluster.Partitions
	replicas   *replica.Manager
}

func (h *deleteRecordsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	resp.Topics = make([]kmsg.DeleteRecordsResponseTopic, len(req.Topics))
	var deletions []replica.Deletion
	var answers []*kmsg.DeleteRecordsResponseTopicPartition // There is one for each deletion.
	for i, topic := range req.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: results}
		for j, part := range topic.Partitions {
			p, err := h.partitions.Replica(cluster.TopicRef{Name: topic.Topic}, part.Partition)
			if cluster.IsInternal(topic.Topic) {
				err = protocol.ErrInvalidTopic
			} else if err == nil {
				deletions, answers = append(deletions, replica.Deletion{Partition: p, Offset: part.Offset}), append(answers, &results[j])
			}
			results[j] = kmsg.DeleteRecordsResponseTopicPartition{Partition: part.Partition, ErrorCode: errorCode(err), LowWatermark: -1}
		}
	}
	h.replicas.DeleteRecords(deletions)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.TimeoutMillis)*time.Millisecond)
	defer cancel()
	for i, d := range deletions {
		if d.Err == nil {
			d.Err = d.Partition.AwaitStart(ctx, d.Start) // Without this wait a failover could bring the records back.
		}
		answers[i].ErrorCode = errorCode(d.Err)
		if d.Err == nil {
			answers[i].LowWatermark = d.Start
		}
	}
	return resp
}

func guardDeleteRecords(c call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Topics, named(c, opDelete, func(t kmsg.DeleteRecordsRequestTopic) string { return t.Topic }))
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
