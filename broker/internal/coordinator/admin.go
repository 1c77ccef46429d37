package coordinator

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// allGroupOperations is what a client may do to a group on a broker without ACLs.
const allGroupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (m *machine) listGroups(req *kmsg.ListGroupsRequest) kmsg.Response {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), value) })
	}
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	for _, g := range byKey(m.groups) {
		listed := g.membership().listed()
		if passes(req.StatesFilter, listed.GroupState) && passes(req.TypesFilter, listed.GroupType) {
			resp.Groups = append(resp.Groups, listed)
		}
	}
	return resp
}

func (m *machine) deleteGroups(req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	for _, id := range req.Groups {
		code := noError
		switch g := m.groups[id]; {
		case g == nil:
			code = protocol.ErrGroupIDNotFound
		case g.hasMembers():
			code = protocol.ErrNonEmptyGroup
		default:
			for _, p := range g.committedPartitions() {
				m.write(offsetKey(id, p), nil)
			}
			offsetMachine{m}.dropPending(func(key recordKey, _ *committedOffset) bool { return key.group == id })
			m.dropMembership(g)
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: int16(code)})
	}
	return resp
}

// notFoundMessage explains that a group is missing, or not of the wanted type.
func (m *machine) notFoundMessage(id, wantedType string) string {
	if m.groups[id] == nil {
		return fmt.Sprintf("Group %.200q does not exist.", id)
	}
	return fmt.Sprintf("Group %.200q is not a %s group.", id, wantedType)
}

func (m *machine) describeClassicGroups(req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeGroupsResponse)
	for _, id := range req.Groups {
		described := kmsg.NewDescribeGroupsResponseGroup()
		described.Group, described.State = id, "Dead"
		if g := m.classicGroup(id); g != nil {
			g.describe(&described)
		} else if req.Version >= 6 {
			described.ErrorCode, described.ErrorMessage = int16(protocol.ErrGroupIDNotFound), new(m.notFoundMessage(id, "classic"))
		}
		if req.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = allGroupOperations
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

// describe shows the protocol and the subscriptions only while they are settled.
func (g *classicGroup) describe(described *kmsg.DescribeGroupsResponseGroup) {
	described.State, described.ProtocolType = string(g.state), g.protocolType
	for _, member := range byKey(g.members) {
		shown := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: member.id, InstanceID: member.instanceID, ClientID: member.client.ID, ClientHost: member.client.Host,
			MemberAssignment: member.assignment,
		}
		if g.state == stable {
			described.Protocol = g.protocol
			shown.ProtocolMetadata, _ = member.metadata(g.protocol)
		}
		described.Members = append(described.Members, shown)
	}
}

func (m *machine) describeConsumerGroups(req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
	for _, id := range req.Groups {
		described := kmsg.NewConsumerGroupDescribeResponseGroup()
		described.Group = id
		if g := m.consumerGroup(id); g != nil {
			m.describeConsumerGroup(g, &described)
			if req.IncludeAuthorizedOperations {
				described.AuthorizedOperations = allGroupOperations
			}
		} else {
			described.ErrorCode, described.ErrorMessage = int16(protocol.ErrGroupIDNotFound), new(m.notFoundMessage(id, "consumer"))
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (m *machine) describeConsumerGroup(g *consumerGroup, described *kmsg.ConsumerGroupDescribeResponseGroup) {
	const speaksConsumerProtocol = 1
	described.State, described.AssignorName = g.state(), consumerMachine{m}.electAssignor(g)
	described.Epoch, described.AssignmentEpoch = g.epoch, g.targetEpoch
	for _, member := range byKey(g.members) {
		described.Members = append(described.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: member.id, InstanceID: nullable(member.instanceID), RackID: nullable(member.rack),
			MemberEpoch: member.epoch, ClientID: member.client.ID, ClientHost: member.client.Host,
			SubscribedTopics: member.topics, SubscribedTopicRegex: new(member.pattern),
			Assignment: m.describePartitions(member.assigned), TargetAssignment: m.describePartitions(member.target),
			MemberType: speaksConsumerProtocol,
		})
	}
}

func (m *machine) describePartitions(set partitionSet) (described kmsg.Assignment) {
	for _, t := range set.byTopic() {
		if topic, ok := m.topics.ByID(t.id); ok {
			described.TopicPartitions = append(described.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: t.id, Topic: topic.Name, Partitions: t.indexes})
		}
	}
	return described
}

func (m *machine) leave(req *kmsg.LeaveGroupRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	leavers := req.Members
	if req.Version < 3 {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	codes := slices.Repeat([]protocol.Error{protocol.ErrUnknownMemberID}, len(leavers))
	if g := m.groups[req.Group]; g != nil {
		codes = g.membership().leave(m, leavers)
	}
	if req.Version < 3 {
		resp.ErrorCode = int16(codes[0])
		return resp
	}
	for i, leaver := range leavers {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: int16(codes[i])})
	}
	return resp
}
