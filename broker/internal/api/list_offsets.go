package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &listOffsetsHandler{partitions: s.Partitions}
		return serves(1, 11, guardListOffsets, h.handle)
	})
}

type listOffsetsHandler struct {
	partitions *cluster.Partitions
}

const firstListOffsetsWithNotAvailable = 5

// These timestamps ask for something other than the first record at a time.
const (
	earliest              = -2
	largestTime           = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

// findOffset answers for a log that is all local, as there is no tiered storage.
func findOffset(p *replica.Partition, asked kmsg.ListOffsetsRequestTopicPartition, req *kmsg.ListOffsetsRequest) (log.Found, error) {
	stable := req.IsolationLevel == readCommitted
	switch asked.Timestamp {
	case earliestLocal:
		return p.OffsetForTime(earliest, asked.CurrentLeaderEpoch, stable)
	case latestTiered, earliestPendingUpload:
		_, err := p.OffsetForTime(earliest, asked.CurrentLeaderEpoch, stable) // Only the leader may say that there is none.
		return log.Found{Offset: -1}, err
	}
	return p.OffsetForTime(asked.Timestamp, asked.CurrentLeaderEpoch, stable)
}

// firstVersionWith returns the version of ListOffsets from which a timestamp may be asked for.
func firstVersionWith(timestamp int64) int16 {
	switch timestamp {
	case largestTime:
		return 7
	case earliestLocal:
		return 8
	case latestTiered:
		return 9
	case earliestPendingUpload:
		return 11
	}
	return 0
}

func (h *listOffsetsHandler) handle(ctx context.Context, _ *server.Client, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
	for _, topic := range req.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		index := func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition }
		again := repeated(topic.Partitions, index)
		for _, part := range distinct(topic.Partitions, index) {
			if ctx.Err() != nil {
				return nil // Each look-up may read the disk.
			}
			var found log.Found
			p, err := h.partitions.Replica(cluster.TopicRef{Name: topic.Topic}, part.Partition)
			if again[part.Partition] {
				err = errRepeated
			} else if req.Version < firstVersionWith(part.Timestamp) {
				err = protocol.ErrUnsupportedVersion
			} else if err == nil {
				found, err = findOffset(p, part, req)
			}
			if err == protocol.ErrOffsetNotAvailable && req.Version < firstListOffsetsWithNotAvailable {
				err = protocol.ErrLeaderNotAvailable
			}
			h.partitions.LogStorageError(topic.Topic, part.Partition, err)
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

func guardListOffsets(c call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.Topics, named(c, opDescribe, func(t kmsg.ListOffsetsRequestTopic) string { return t.Topic }))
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
