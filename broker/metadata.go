package broker

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// All that applies to a resource. The guards take out what the ACLs forbid.
const (
	commonOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	topicOperations   = commonOperations | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationDelete
	clusterOperations = commonOperations | 1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite
)

const (
	firstMetadataWithCreateFlag = 4
	firstMetadataWithIDLookup   = 12

	electionPatience = 100 * time.Millisecond
)

func (n *node) metadata(ctx context.Context, from *caller, req *kmsg.MetadataRequest) kmsg.Response {
	// Without a session what the node knows is stale, and a closed connection
	// makes the client ask another. A connection's first question is answered all
	// the same: franz-go takes a close there for missing SASL, and fails its records.
	if from.askedMetadata && (n.ctx.Err() != nil || !n.membership.Load().live()) {
		return nil
	}
	from.askedMetadata = true
	n.awaitElections(req)
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	resp.ClusterID, resp.ControllerID = kmsg.StringPtr(n.clusterID), n.view.Controller()
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	for _, b := range n.view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: nullIfEmpty(b.Rack)})
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, topic := range n.view.Topics() {
			resp.Topics = append(resp.Topics, n.describeTopic(topic, req))
		}
	}
	seen := make(map[topicRef]bool, len(req.Topics))
	for _, asked := range req.Topics {
		ref := metadataRef(asked, req.Version)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		topic, err := n.findOrCreate(ctx, ref, req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
		if err == nil {
			resp.Topics = append(resp.Topics, n.describeTopic(topic, req))
			continue
		}
		missing := kmsg.NewMetadataResponseTopic()
		missing.Topic, missing.TopicID, missing.ErrorCode = asked.Topic, ref.id, errorCode(err)
		if req.IncludeTopicAuthorizedOperations && !ref.byID {
			missing.AuthorizedOperations = topicOperations
		}
		resp.Topics = append(resp.Topics, missing)
	}
	return resp
}

func metadataRef(asked kmsg.MetadataRequestTopic, version int16) topicRef {
	if asked.Topic != nil && (asked.TopicID == [16]byte{} || version < firstMetadataWithIDLookup) {
		return topicRef{name: *asked.Topic}
	}
	return topicRef{id: asked.TopicID, byID: true}
}

// awaitElections holds a reply back while it would name a dead leader. In one
// process the election is a millisecond away, and a client that came just too
// early would not ask again for a tenth of a second.
func (n *node) awaitElections(req *kmsg.MetadataRequest) {
	if n.host.embedded == nil || n.view.Size() == 1 || !n.membership.Load().live() || n.refresh() != nil {
		return
	}
	leaderIsDead := func(p controller.Partition) bool {
		_, live := n.view.Broker(p.Leader)
		return !live && p.Leader != controller.NoNode
	}
	n.awaitView(electionPatience, func() bool {
		return !slices.ContainsFunc(req.Topics, func(asked kmsg.MetadataRequestTopic) bool {
			if asked.Topic == nil {
				return false
			}
			topic := n.view.Topic(*asked.Topic)
			return topic != nil && slices.ContainsFunc(topic.Partitions, leaderIsDead)
		})
	})
}

func (n *node) findOrCreate(ctx context.Context, ref topicRef, mayCreate bool) (*controller.Topic, error) {
	if ref.byID {
		if topic := n.view.TopicByID(ref.id); topic != nil {
			return topic, nil
		}
		return nil, protocol.ErrUnknownTopicID
	}
	if topic := n.view.Topic(ref.name); topic != nil {
		return topic, nil
	}
	err := wire.CheckTopicName(ref.name)
	switch {
	case err != nil || !mayCreate || !n.settings.autoCreate:
	case ref.name == offsetsTopic:
		err = n.ensureOffsetsTopic(ctx)
	case isInternal(ref.name):
		err = n.ensureStateTopic(ctx)
	default:
		err = n.ensureTopic(ctx, controller.TopicSpec{Name: ref.name, Partitions: n.settings.partitions, ReplicationFactor: n.replicationFactor()})
	}
	if err != nil {
		return nil, err
	}
	if topic := n.view.Topic(ref.name); topic != nil {
		return topic, nil
	}
	return nil, protocol.ErrUnknownTopicOrPartition
}

func (n *node) describeTopic(topic *controller.Topic, req *kmsg.MetadataRequest) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = kmsg.StringPtr(topic.Name), topic.ID, isInternal(topic.Name)
	if req.IncludeTopicAuthorizedOperations {
		described.AuthorizedOperations = topicOperations
	}
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, state := range topic.Partitions {
		p := &described.Partitions[i]
		p.Partition, p.Leader, p.LeaderEpoch = int32(i), state.Leader, state.LeaderEpoch
		p.Replicas, p.ISR = slices.Clone(state.Replicas), slices.Clone(state.ISR) // a test's hook may edit them
		if state.Leader == controller.NoNode {
			p.ErrorCode = int16(protocol.ErrLeaderNotAvailable)
		}
		p.OfflineReplicas = n.offlineReplicas(topic, p.Partition)
	}
	return described
}

// offlineReplicas returns those that are on a node that is away, or on a failed disk.
func (n *node) offlineReplicas(topic *controller.Topic, index int32) (offline []int32) {
	state := topic.Partitions[index]
	for _, id := range state.Replicas {
		_, live := n.view.Broker(id)
		if !live || slices.Contains(state.Offline, id) || id == n.id && n.replicas.IsOffline(metadata.TopicPartition{Topic: topic.Name, Partition: index}) {
			offline = append(offline, id)
		}
	}
	return offline
}

func (n *node) describeCluster(_ context.Context, _ *caller, req *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokerEndpoints, controllerEndpoints = 1, 2
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode = int16(protocol.ErrMismatchedEndpointType)
		return resp
	default:
		resp.ErrorCode = int16(protocol.ErrUnsupportedEndpointType)
		return resp
	}
	resp.ClusterID, resp.ControllerID = n.clusterID, n.view.Controller()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	for _, b := range n.view.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: nullIfEmpty(b.Rack)})
	}
	return resp
}

func (n *node) describeLogDirs(_ context.Context, _ *caller, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	asked := map[metadata.TopicPartition]bool{}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			asked[metadata.TopicPartition{Topic: topic.Topic, Partition: index}] = true
		}
	}
	partitions := n.logs.Partitions()
	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	for _, dir := range n.logs.Dirs() {
		described := kmsg.NewDescribeLogDirsResponseDir()
		described.Dir = dir.Path
		if absolute, err := filepath.Abs(dir.Path); err == nil {
			described.Dir = absolute
		}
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
		}
		resp.Dirs = append(resp.Dirs, described)
	}
	return resp
}
