package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/protocol"
)

// markerTimeout is how long a request waits for its markers to be replicated.
const markerTimeout = 25 * time.Second

// Markers ends transactions in the partitions that the node leads, for its own coordinator and for other nodes'.
type Markers struct {
	partitions *Partitions
	groups     *coordinator.Coordinator
}

// Write appends every marker before it waits for any, so that they are replicated together.
func (m *Markers) Write(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
	var rest []func()
	for _, asked := range req.Markers {
		marker := log.Marker{
			ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, CoordinatorEpoch: asked.CoordinatorEpoch,
			Commit: asked.Committed, Bumped: asked.TransactionVersion >= txn.Version2,
		}
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
		for _, topic := range asked.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: results})
			for i, index := range topic.Partitions {
				finish, err := m.begin(ctx, topic.Topic, index, marker)
				results[i].Partition, results[i].ErrorCode = index, int16(replica.Code(err))
				if finish != nil {
					rest = append(rest, func() { results[i].ErrorCode = int16(replica.Code(finish())) })
				}
			}
		}
		resp.Markers = append(resp.Markers, answer)
	}
	for _, finish := range rest {
		finish()
	}
	return resp
}

// begin does what needs no wait, and returns the rest, if there is any.
func (m *Markers) begin(ctx context.Context, topic string, index int32, marker log.Marker) (finish func() error, err error) {
	if topic == txn.StateTopic {
		return nil, protocol.ErrInvalidTopic
	}
	p, err := m.partitions.Replica(TopicRef{Name: topic}, index)
	if err == nil {
		err = p.CheckInSync() // Without this check each retry would add a marker.
	}
	if err != nil {
		return nil, err
	}
	if topic == coordinator.OffsetsTopic {
		return func() error { return m.writeToOffsets(ctx, p, index, marker) }, nil
	}
	appended, err := p.AppendMarker(marker)
	if errors.Is(err, log.ErrRepeatedMarker) {
		return nil, nil
	}
	m.partitions.LogStorageError(topic, index, err)
	if err != nil || appended.Committed {
		return nil, err
	}
	return func() error { return p.AwaitAcks(ctx, appended.End, appended.LeaderEpoch) }, nil
}

// writeToOffsets goes through the group coordinator, which has offsets to settle.
func (m *Markers) writeToOffsets(ctx context.Context, p *replica.Partition, index int32, marker log.Marker) error {
	const repeated = protocol.ErrDuplicateSequenceNumber
	switch code := m.groups.WriteMarker(ctx, index, marker, func() protocol.Error {
		if err := p.AdmitMarker(marker); !errors.Is(err, log.ErrRepeatedMarker) {
			return replica.Code(err)
		}
		return repeated
	}); code {
	case 0, repeated:
		return nil
	case protocol.ErrNotCoordinator, protocol.ErrCoordinatorNotAvailable, protocol.ErrCoordinatorLoadInProgress:
		return protocol.ErrNotLeaderOrFollower
	default:
		return code
	}
}
