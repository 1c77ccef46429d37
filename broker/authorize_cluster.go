package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func clusterGuards() guards {
	g := guards{}
	addGuard(g, func(c call, req *kmsg.DescribeClusterRequest) kmsg.Response {
		return amend(c, req, func(resp *kmsg.DescribeClusterResponse) { c.narrowCluster(&resp.ClusterAuthorizedOperations) })
	})
	addGuard(g, guardDescribeConfigs)
	addGuard(g, guardAlterConfigs)
	addGuard(g, guardIncrementalAlterConfigs)
	addClusterGuard(g, opDescribe, func(*kmsg.DescribeLogDirsRequest, *string) kmsg.Response {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: clusterDenied}
	})
	addClusterGuard(g, opAlter, refuseElections)
	addClusterGuard(g, opAlter, refuseReassignments)
	addClusterGuard(g, opDescribe, func(_ *kmsg.ListPartitionReassignmentsRequest, why *string) kmsg.Response {
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addClusterGuard(g, opDescribeConfigs, func(_ *kmsg.DescribeClientQuotasRequest, why *string) kmsg.Response {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addSecurityGuards(g)
	return g
}

// addClusterGuard is for requests that need one permission on the cluster.
func addClusterGuard[R kmsg.Request](to guards, op kmsg.ACLOperation, refuse func(req R, why *string) kmsg.Response) {
	addGuard(to, func(c call, req R) kmsg.Response {
		if c.cluster(op) {
			return c.serve(req)
		}
		resp := refuse(req, c.lacking(op, "the cluster"))
		resp.SetVersion(req.GetVersion())
		return resp
	})
}

func addSecurityGuards(g guards) {
	addClusterGuard(g, opDescribe, func(_ *kmsg.DescribeACLsRequest, why *string) kmsg.Response {
		return &kmsg.DescribeACLsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
	})
	addClusterGuard(g, opAlter, func(req *kmsg.CreateACLsRequest, why *string) kmsg.Response {
		return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Creations))}
	})
	addClusterGuard(g, opAlter, func(req *kmsg.DeleteACLsRequest, why *string) kmsg.Response {
		return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: why}}, len(req.Filters))}
	})
	addClusterGuard(g, opDescribe, func(req *kmsg.DescribeUserSCRAMCredentialsRequest, why *string) kmsg.Response {
		resp := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: clusterDenied, ErrorMessage: why}
		for _, user := range req.Users {
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: clusterDenied})
		}
		return resp
	})
	addClusterGuard(g, opAlter, func(req *kmsg.AlterUserSCRAMCredentialsRequest, why *string) kmsg.Response {
		names := append(each(req.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
			each(req.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
		slices.Sort(names)
		return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(names), func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
			return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: clusterDenied, ErrorMessage: why}
		})}
	})
}

func refuseElections(req *kmsg.ElectLeadersRequest, _ *string) kmsg.Response {
	resp := &kmsg.ElectLeadersResponse{ErrorCode: clusterDenied}
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: clusterDenied}
		})})
	}
	return resp
}

func refuseReassignments(req *kmsg.AlterPartitionAssignmentsRequest, why *string) kmsg.Response {
	resp := &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: clusterDenied, ErrorMessage: why, AllowReplicationFactorChange: true}
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{
			Topic: t.Topic,
			Partitions: each(t.Partitions, func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) kmsg.AlterPartitionAssignmentsResponseTopicPartition {
				return kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: clusterDenied}
			}),
		})
	}
	return resp
}

func (r rights) configCode(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) int16 {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return unless(r.topic(op, name), topicDenied)
	case kmsg.ConfigResourceTypeGroupConfig:
		return unless(r.group(op, name), groupDenied)
	}
	return unless(r.cluster(op), clusterDenied)
}

func guardDescribeConfigs(c call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	allowed, rest := screen(req.Resources, func(r kmsg.DescribeConfigsRequestResource) int16 {
		return c.configCode(opDescribeConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.DescribeConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}

func guardAlterConfigs(c call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	allowed, rest := screen(req.Resources, func(r kmsg.AlterConfigsRequestResource) int16 {
		return c.configCode(opAlterConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.AlterConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}

func guardIncrementalAlterConfigs(c call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	allowed, rest := screen(req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) int16 {
		return c.configCode(opAlterConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.IncrementalAlterConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}
