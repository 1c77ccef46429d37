package coordinator

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// refusal returns the reply that gives one code to a request, or to each of its entries.
func refusal(request kmsg.Request, err protocol.Error) kmsg.Response {
	code := int16(err)
	response := request.ResponseKind()
	switch resp := response.(type) {
	case *kmsg.JoinGroupResponse:
		return joinRefusal(request.(*kmsg.JoinGroupRequest), err)
	case *kmsg.TxnOffsetCommitResponse:
		return RefuseCommit(request.(*kmsg.TxnOffsetCommitRequest), err)
	case *kmsg.EndTxnResponse:
		resp.ErrorCode = code
	case *kmsg.SyncGroupResponse:
		resp.ErrorCode = code
	case *kmsg.HeartbeatResponse:
		resp.ErrorCode = code
	case *kmsg.LeaveGroupResponse:
		resp.ErrorCode = code
	case *kmsg.ConsumerGroupHeartbeatResponse:
		resp.ErrorCode = code
	case *kmsg.OffsetDeleteResponse:
		resp.ErrorCode = code
	case *kmsg.ListGroupsResponse:
		resp.ErrorCode = code
	case *kmsg.OffsetCommitResponse:
		for _, t := range request.(*kmsg.OffsetCommitRequest).Topics {
			topic := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.OffsetFetchResponse:
		for _, g := range request.(*kmsg.OffsetFetchRequest).Groups {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: code})
		}
	case *kmsg.DeleteGroupsResponse:
		for _, id := range request.(*kmsg.DeleteGroupsRequest).Groups {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code})
		}
	case *kmsg.DescribeGroupsResponse:
		for _, id := range request.(*kmsg.DescribeGroupsRequest).Groups {
			g := kmsg.NewDescribeGroupsResponseGroup()
			g.Group, g.ErrorCode = id, code
			resp.Groups = append(resp.Groups, g)
		}
	case *kmsg.ConsumerGroupDescribeResponse:
		for _, id := range request.(*kmsg.ConsumerGroupDescribeRequest).Groups {
			g := kmsg.NewConsumerGroupDescribeResponseGroup()
			g.Group, g.ErrorCode = id, code
			resp.Groups = append(resp.Groups, g)
		}
	default:
		refuseShareRequest(request, response, code)
	}
	return response
}

func refuseShareRequest(request kmsg.Request, response kmsg.Response, code int16) {
	switch resp := response.(type) {
	case *kmsg.ShareGroupHeartbeatResponse:
		resp.ErrorCode = code
	case *kmsg.AlterShareGroupOffsetsResponse:
		resp.ErrorCode = code
	case *kmsg.DeleteShareGroupOffsetsResponse:
		resp.ErrorCode = code
	case *kmsg.ShareGroupDescribeResponse:
		for _, id := range request.(*kmsg.ShareGroupDescribeRequest).GroupIDs {
			g := kmsg.NewShareGroupDescribeResponseGroup()
			g.GroupID, g.ErrorCode = id, code
			resp.Groups = append(resp.Groups, g)
		}
	case *kmsg.DescribeShareGroupOffsetsResponse:
		for _, g := range request.(*kmsg.DescribeShareGroupOffsetsRequest).Groups {
			resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: g.GroupID, ErrorCode: code})
		}
	case *kmsg.ReadShareGroupStateResponse:
		for _, t := range request.(*kmsg.ReadShareGroupStateRequest).Topics {
			topic := kmsg.ReadShareGroupStateResponseTopic{TopicID: t.TopicID}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.ReadShareGroupStateResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.WriteShareGroupStateResponse:
		for _, t := range request.(*kmsg.WriteShareGroupStateRequest).Topics {
			topic := kmsg.WriteShareGroupStateResponseTopic{TopicID: t.TopicID}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.WriteShareGroupStateResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
}

// Refuse returns the reply that gives one code to a request about groups, or to each of its entries.
func Refuse(request kmsg.Request, code protocol.Error) kmsg.Response { return refusal(request, code) }

func joinRefusal(req *kmsg.JoinGroupRequest, err protocol.Error) *kmsg.JoinGroupResponse {
	resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
	resp.ErrorCode = int16(err)
	resp.Generation = -1
	resp.MemberID = req.MemberID
	if err == protocol.ErrGroupMaxSizeReached {
		resp.MemberID = ""
	}
	return resp
}

// checkRequest names the one group of a request, and refuses what no group could accept: an empty name where
// Kafka wants one, and strings that would not fit a record.
func checkRequest(request kmsg.Request) (groupID string, code protocol.Error) {
	var stored []string
	needsName := true
	switch req := request.(type) {
	case *kmsg.JoinGroupRequest:
		if len(req.Protocols) > maxProtocols {
			return "", protocol.ErrInvalidRequest
		}
		groupID, stored = req.Group, []string{req.ProtocolType, text(req.InstanceID)}
		for _, p := range req.Protocols {
			stored = append(stored, p.Name)
		}
	case *kmsg.SyncGroupRequest:
		if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
			return "", protocol.ErrInconsistentGroupProtocol
		}
		groupID = req.Group
	case *kmsg.HeartbeatRequest:
		groupID = req.Group
	case *kmsg.LeaveGroupRequest:
		groupID = req.Group
	case *kmsg.OffsetDeleteRequest:
		groupID = req.Group
	case *kmsg.AlterShareGroupOffsetsRequest:
		groupID = req.GroupID
	case *kmsg.DeleteShareGroupOffsetsRequest:
		groupID = req.GroupID
	case *kmsg.ReadShareGroupStateRequest:
		if len(req.Topics) != 1 || len(req.Topics[0].Partitions) != 1 {
			return "", protocol.ErrInvalidRequest
		}
		groupID = req.GroupID
	case *kmsg.WriteShareGroupStateRequest:
		if len(req.Topics) != 1 || len(req.Topics[0].Partitions) != 1 {
			return "", protocol.ErrInvalidRequest
		}
		groupID = req.GroupID
	case *kmsg.OffsetCommitRequest:
		groupID, needsName = req.Group, false // Old clients commit under "".
	case *kmsg.ConsumerGroupHeartbeatRequest:
		groupID, needsName = req.Group, false // It has its own error for that.
		stored = append([]string{req.MemberID, text(req.InstanceID), text(req.RackID), text(req.SubscribedTopicRegex)},
			req.SubscribedTopicNames...)
	}
	switch {
	case (groupID == "" && needsName) || len(groupID) > maxStringBytes:
		return "", protocol.ErrInvalidGroupID
	case slices.ContainsFunc(stored, func(s string) bool { return len(s) > maxStringBytes }):
		return "", protocol.ErrInvalidRequest
	}
	return groupID, noError
}
