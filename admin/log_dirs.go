package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// toReplicasOn routes the partitions of which a node has a replica. For any
// other, Kafka would refuse, and yet remember the directory for a replica to come.
func toReplicasOn(node int32) router[metadata.TopicPartition] {
	return func(ctx context.Context, a *Admin, partitions []metadata.TopicPartition) func(metadata.TopicPartition) (metadata.Node, error) {
		return byMetadata(ctx, a, keysOf(core.ByTopic(slices.Values(partitions))), func(v snapshot, tp metadata.TopicPartition) (metadata.Node, error) {
			p, err := v.partition(tp)
			if err != nil {
				return metadata.Node{}, err
			}
			if !slices.Contains(p.Replicas, node) {
				return metadata.Node{}, messageError{protocol.ErrInvalidRequest, fmt.Sprintf("its replicas are on nodes %v, and not on node %d", p.Replicas, node)}
			}
			return v.node(node)
		})
	}
}

func moveToLogDir(ctx context.Context, x *exchange[metadata.TopicPartition, none], path string) error {
	dir := kmsg.AlterReplicaLogDirsRequestDir{Dir: path}
	for topic, numbers := range core.ByTopic(slices.Values(x.keys)) {
		dir.Topics = append(dir.Topics, kmsg.AlterReplicaLogDirsRequestDirTopic{Topic: topic, Partitions: numbers})
	}
	resp, err := send[*kmsg.AlterReplicaLogDirsResponse](ctx, x, &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{dir}})
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err := leaderError(p.ErrorCode, nil)
			switch {
			case errors.Is(err, protocol.ErrLogDirNotFound):
				err = messageError{protocol.ErrLogDirNotFound, fmt.Sprintf("node %d has no log directory %.300q; give the absolute path that it lists", x.node.ID, path)}
			case errors.Is(err, protocol.ErrPolicyViolation):
				err = messageError{protocol.ErrPolicyViolation, "this broker does not move replicas between its directories; reassign the partition to another node"}
			}
			x.setResult(partitionOf(topic.Topic, p.Partition), none{}, err)
		}
	}
	return nil
}
