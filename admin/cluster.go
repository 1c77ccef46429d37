package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Cluster is a cluster's identity and its live nodes.
type Cluster struct {
	ID string
	// Controller is the node that takes administrative requests, or -1. Kafka in KRaft mode names any broker.
	Controller int32
	Nodes      []metadata.Node // They are sorted by id.
}

// DescribeCluster returns the cluster as one of its brokers sees it now.
func (a *Admin) DescribeCluster(ctx context.Context) (Cluster, error) {
	v, err := awaitMetadata(ctx, a, "describe the cluster", []string{})
	return v.Cluster, err
}

// LogDir is a directory in which a node keeps partitions.
type LogDir struct {
	Node int32
	Path string
	// TotalBytes and UsableBytes are those of its volume, or -1 if the node does not say.
	TotalBytes, UsableBytes int64
	// Sizes has the bytes of each partition's copy there.
	Sizes map[metadata.TopicPartition]int64
	// Arriving has the copies that are being moved here from another of the node's directories, and how many offsets each lacks.
	Arriving map[metadata.TopicPartition]int64
}

// DescribeLogDirs returns the live nodes' directories. One that has failed is in the error, under its node.
func (a *Admin) DescribeLogDirs(ctx context.Context) ([]LogDir, error) {
	const op = "describe log directories"
	type answer struct {
		LogDir
		err error
	}
	answers, err := askEveryNode(ctx, a, op, func(ctx context.Context, x *exchange[nodeID, []answer]) (answers []answer, _ error) {
		resp, err := send[*kmsg.DescribeLogDirsResponse](ctx, x, kmsg.NewPtrDescribeLogDirsRequest())
		if err != nil {
			return nil, err
		}
		if resp.ErrorCode == 0 && len(resp.Dirs) == 0 { // This is how brokers before 3.2 refuse.
			return nil, protocol.ErrClusterAuthorizationFailed
		}
		for _, d := range resp.Dirs {
			dir := LogDir{Node: x.node.ID, Path: d.Dir, TotalBytes: d.TotalBytes, UsableBytes: d.UsableBytes, Sizes: map[metadata.TopicPartition]int64{}}
			dir.Arriving = map[metadata.TopicPartition]int64{}
			for _, topic := range d.Topics {
				for _, p := range topic.Partitions {
					dir.Sizes[partitionOf(topic.Topic, p.Partition)] += p.Size
					if p.IsFuture {
						dir.Arriving[partitionOf(topic.Topic, p.Partition)] = p.OffsetLag
					}
				}
			}
			answers = append(answers, answer{dir, brokerError(d.ErrorCode, new("directory "+d.Dir+" is offline"))})
		}
		return answers, protocol.ErrorFor(resp.ErrorCode)
	})
	failed := map[string]error{}
	if some, ok := err.(*Error); ok { //nolint:errorlint // askEveryNode does not wrap it.
		failed = some.Failed
	} else if err != nil {
		return nil, err
	}
	var dirs []LogDir
	for _, d := range answers {
		if node := nodeID(d.Node).String(); d.err != nil {
			failed[node] = errors.Join(failed[node], d.err)
		} else {
			dirs = append(dirs, d.LogDir)
		}
	}
	return dirs, errorOf(op, failed)
}

// MoveToLogDir starts to move a node's replicas of partitions to another of its directories,
// whose Path is as DescribeLogDirs gives it. Until a move ends, that directory lists it in Arriving.
func (a *Admin) MoveToLogDir(ctx context.Context, node int32, path string, partitions ...metadata.TopicPartition) error {
	return call[metadata.TopicPartition, none]{
		route: toReplicasOn(node),
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
			return moveToLogDir(ctx, x, path)
		},
	}.change(ctx, a, "move to a log directory", partitions)
}

// ElectPreferredLeaders gives each partition back to its first replica, which
// must be in sync. It returns the partitions whose leader changed.
func (a *Admin) ElectPreferredLeaders(ctx context.Context, partitions ...metadata.TopicPartition) ([]metadata.TopicPartition, error) {
	return a.elect(ctx, 0, partitions)
}

// ElectUncleanLeaders gives each partition that has no leader to any live replica.
// The records that this replica lacks are lost. It returns the partitions whose leader changed.
func (a *Admin) ElectUncleanLeaders(ctx context.Context, partitions ...metadata.TopicPartition) ([]metadata.TopicPartition, error) {
	return a.elect(ctx, 1, partitions)
}

func (a *Admin) elect(ctx context.Context, kind int8, partitions []metadata.TopicPartition) ([]metadata.TopicPartition, error) {
	moved, failed := call[metadata.TopicPartition, bool]{
		route: toController[metadata.TopicPartition],
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, bool]) error {
			req := &kmsg.ElectLeadersRequest{ElectionType: kind}
			for topic, numbers := range core.ByTopic(slices.Values(x.keys)) {
				req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: numbers})
			}
			resp, err := send[*kmsg.ElectLeadersResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					if tp := partitionOf(topic.Topic, p.Partition); protocol.Error(p.ErrorCode) == protocol.ErrElectionNotNeeded {
						x.setResult(tp, false, nil)
					} else {
						x.setResult(tp, true, brokerError(p.ErrorCode, p.ErrorMessage))
					}
				}
			}
			return protocol.ErrorFor(resp.ErrorCode)
		},
	}.run(ctx, a, partitions)
	maps.DeleteFunc(moved, func(_ metadata.TopicPartition, changed bool) bool { return !changed })
	return slices.SortedFunc(maps.Keys(moved), core.ComparePartitions), errorOf("elect leaders", failed)
}

// Reassign starts to move each partition to the nodes given, its preferred leader
// first. A nil list cancels a move. ListReassignments shows those under way.
func (a *Admin) Reassign(ctx context.Context, replicas map[metadata.TopicPartition][]int32) error {
	return call[metadata.TopicPartition, none]{
		route: toController[metadata.TopicPartition],
		ask: func(ctx context.Context, x *exchange[metadata.TopicPartition, none]) error {
			req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
			for name, numbers := range core.ByTopic(slices.Values(x.keys)) {
				topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: name}
				for _, number := range numbers {
					topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: number, Replicas: replicas[partitionOf(name, number)]})
				}
				req.Topics = append(req.Topics, topic)
			}
			resp, err := send[*kmsg.AlterPartitionAssignmentsResponse](ctx, x, req)
			if err != nil {
				return err
			}
			if resp.ErrorCode != 0 {
				return brokerError(resp.ErrorCode, resp.ErrorMessage)
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					x.setResult(partitionOf(topic.Topic, p.Partition), none{}, brokerError(p.ErrorCode, p.ErrorMessage))
				}
			}
			return nil
		},
		applied: func(_ metadata.TopicPartition, err error) bool {
			return errors.Is(err, protocol.ErrNoReassignmentInProgress)
		},
	}.change(ctx, a, "reassign partitions", keysOf(replicas))
}

// Reassignment is a partition on the move. Replicas includes both Adding and Removing.
type Reassignment struct {
	metadata.TopicPartition
	Replicas, Adding, Removing []int32
}

// ListReassignments returns the moves that have not finished.
func (a *Admin) ListReassignments(ctx context.Context) ([]Reassignment, error) {
	return askOnce(ctx, a, "list reassignments", toController, func(ctx context.Context, x *exchange[none, []Reassignment]) (moves []Reassignment, _ error) {
		resp, err := send[*kmsg.ListPartitionReassignmentsResponse](ctx, x, kmsg.NewPtrListPartitionReassignmentsRequest())
		if err != nil {
			return nil, err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				moves = append(moves, Reassignment{partitionOf(topic.Topic, p.Partition), p.Replicas, p.AddingReplicas, p.RemovingReplicas})
			}
		}
		slices.SortFunc(moves, func(a, b Reassignment) int { return core.ComparePartitions(a.TopicPartition, b.TopicPartition) })
		return moves, brokerError(resp.ErrorCode, resp.ErrorMessage)
	})
}

// DescribeConfigs returns each scope's settings, sorted by name.
func (a *Admin) DescribeConfigs(ctx context.Context, scopes ...Scope) (map[Scope][]ConfigEntry, error) {
	done, failed := call[Scope, []ConfigEntry]{route: toScopes, ask: func(ctx context.Context, x *exchange[Scope, []ConfigEntry]) error {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, s := range x.keys {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: s.kind, ResourceName: s.name})
		}
		resp, err := send[*kmsg.DescribeConfigsResponse](ctx, x, req)
		if err != nil {
			return err
		}
		for _, r := range resp.Resources {
			var configs []ConfigEntry
			for _, c := range r.Configs {
				configs = append(configs, ConfigEntry{Name: c.Name, Value: wire.Text(c.Value), Source: sourceName(c.Source), ReadOnly: c.ReadOnly, Secret: c.IsSensitive})
			}
			slices.SortFunc(configs, func(a, b ConfigEntry) int { return cmp.Compare(a.Name, b.Name) })
			x.setResult(Scope{r.ResourceType, r.ResourceName}, configs, brokerError(r.ErrorCode, r.ErrorMessage))
		}
		return nil
	}}.run(ctx, a, scopes)
	return done, errorOf("describe settings", failed)
}

// AlterConfigs makes the changes. Those to one scope are made together or not at
// all. On Kafka, a moment passes before every node has heard of them.
func (a *Admin) AlterConfigs(ctx context.Context, changes ...ConfigChange) error {
	return alterConfigs(ctx, a, changes, apply)
}

// ListFeatures returns the cluster's features and their levels, sorted by name. Brokers before 2.7 have none.
func (a *Admin) ListFeatures(ctx context.Context) ([]Feature, error) {
	return askOnce(ctx, a, "list features", toController, listFeatures)
}

// UpdateFeatures sets features' levels: from Kafka 4.0 on, all of them or none. Many upgrades,
// such as most of metadata.version, cannot be undone. It needs Kafka 3.3.
func (a *Admin) UpdateFeatures(ctx context.Context, changes ...FeatureChange) error {
	return updateFeatures(ctx, a, changes, apply)
}
