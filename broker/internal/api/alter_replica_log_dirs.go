package api

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &alterReplicaLogDirsHandler{logs: s.Logs, partitions: s.Partitions}
		return serves(1, 2, needsOnCluster(opAlter, refuseAlterReplicaLogDirs), h.handle)
	})
}

type alterReplicaLogDirsHandler struct {
	logs       *logdir.Manager
	partitions *cluster.Partitions
}

// handle confirms a replica that is where it is wanted, which is always so with one log directory. It refuses to move one.
func (h *alterReplicaLogDirsHandler) handle(_ context.Context, _ *server.Client, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	dirs, places := map[string]logdir.Dir{}, map[metadata.TopicPartition]string{}
	for _, dir := range h.logs.Dirs() {
		dirs[absolutePath(dir.Path)] = dir
	}
	for _, p := range h.logs.Partitions() {
		places[p.TopicPartition] = p.Dir
	}
	return answerEachReplica(req, func(wanted string, tp metadata.TopicPartition) int16 {
		dir, known := dirs[wanted]
		_, err := h.partitions.Replica(cluster.TopicRef{Name: tp.Topic}, tp.Partition)
		switch {
		case !known:
			return int16(protocol.ErrLogDirNotFound)
		case dir.Err != nil:
			return int16(protocol.ErrKafkaStorageError)
		case errors.Is(err, protocol.ErrNotLeaderOrFollower):
			return int16(protocol.ErrReplicaNotAvailable)
		case err == nil && places[tp] != dir.Path:
			return int16(protocol.ErrPolicyViolation)
		}
		return errorCode(err)
	})
}

// answerEachReplica has an entry for each topic, whichever directories the request lists it under.
func answerEachReplica(req *kmsg.AlterReplicaLogDirsRequest, codeOf func(dir string, tp metadata.TopicPartition) int16) kmsg.Response {
	byTopic := map[string][]kmsg.AlterReplicaLogDirsResponseTopicPartition{}
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			for _, index := range t.Partitions {
				code := codeOf(dir.Dir, metadata.TopicPartition{Topic: t.Topic, Partition: index})
				byTopic[t.Topic] = append(byTopic[t.Topic], kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: code})
			}
		}
	}
	resp := req.ResponseKind().(*kmsg.AlterReplicaLogDirsResponse)
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic, Partitions: byTopic[topic]})
	}
	return resp
}

func refuseAlterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest, _ *string) kmsg.Response {
	return answerEachReplica(req, func(string, metadata.TopicPartition) int16 { return clusterDenied })
}
