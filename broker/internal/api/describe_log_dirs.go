package api

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &describeLogDirsHandler{logs: s.Logs}
		return serves(1, 5, needsOnCluster(opDescribe, refuseDescribeLogDirs), h.handle)
	})
}

type describeLogDirsHandler struct {
	logs *logdir.Manager
}

func (h *describeLogDirsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	asked := map[metadata.TopicPartition]bool{}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked[metadata.TopicPartition{Topic: topic.Topic, Partition: index}] = true
		}
	}
	partitions := h.logs.Partitions()
	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	for _, dir := range h.logs.Dirs() {
		described := kmsg.NewDescribeLogDirsResponseDir()
		described.Dir = absolutePath(dir.Path)
		sizes := map[string][]kmsg.DescribeLogDirsResponseDirTopicPartition{}
		for _, p := range partitions {
			if dir.Err == nil && p.Dir == dir.Path && p.Log != nil && (req.Topics == nil || asked[p.TopicPartition]) {
				sizes[p.Topic] = append(sizes[p.Topic], kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Partition, Size: p.Log.Size()})
			}
		}
		for _, topic := range slices.Sorted(maps.Keys(sizes)) {
			described.Topics = append(described.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: topic, Partitions: sizes[topic]})
		}
		if dir.Err != nil {
			described.ErrorCode = int16(protocol.ErrKafkaStorageError)
		} else {
			described.TotalBytes, described.UsableBytes = h.logs.Space(dir.Path)
		}
		resp.Dirs = append(resp.Dirs, described)
	}
	return resp
}

// absolutePath returns a log directory's path as clients know it.
func absolutePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

func refuseDescribeLogDirs(_ *kmsg.DescribeLogDirsRequest, _ *string) kmsg.Response {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: clusterDenied}
}
