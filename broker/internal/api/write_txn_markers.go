package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/server"
)

func init() {
	register(func(s *Services) row {
		markers := s.Coordinators.Markers
		return serves(1, 2, guardWriteTxnMarkers, func(ctx context.Context, _ *server.Client, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
			return markers.Write(ctx, req)
		})
	})
}

func guardWriteTxnMarkers(c call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	if c.quietly().cluster(opAlter) || c.cluster(opClusterAction) { // Alter is for aborting a hung transaction by hand.
		return c.serve(req)
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
			return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: clusterDenied}
		})}
	}
	return &kmsg.WriteTxnMarkersResponse{Version: req.Version, Markers: each(req.Markers, func(m kmsg.WriteTxnMarkersRequestMarker) kmsg.WriteTxnMarkersResponseMarker {
		return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: each(m.Topics, refuse)}
	})}
}
