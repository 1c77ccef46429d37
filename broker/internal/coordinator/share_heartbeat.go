package coordinator

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// MaxShareMemberID is the length of the longest id that a member of a share group may have, which is a UUID's.
const MaxShareMemberID = 36

// checkShareHeartbeat finds the faults that do not depend on the group.
func checkShareHeartbeat(req *kmsg.ShareGroupHeartbeatRequest) *heartbeatError {
	const invalid = protocol.ErrInvalidRequest
	blank := func(s string) bool { return strings.TrimSpace(s) == "" }
	subscriptionBytes := 0
	for _, topic := range req.SubscribedTopicNames {
		subscriptionBytes += len(topic) + 1
	}
	switch {
	case blank(req.MemberID) || len(req.MemberID) > MaxShareMemberID:
		return heartbeatErrorf(invalid, "The member id must have from 1 to %d bytes.", MaxShareMemberID)
	case blank(req.GroupID):
		return heartbeatErrorf(invalid, "The group id is empty.")
	case len(req.GroupID) > maxStringBytes:
		return heartbeatErrorf(protocol.ErrInvalidGroupID, "The group id has more than %d bytes.", maxStringBytes)
	case req.RackID != nil && (blank(*req.RackID) || len(*req.RackID) > maxStringBytes):
		return heartbeatErrorf(invalid, "A rack must be null, or have from 1 to %d bytes.", maxStringBytes)
	case req.MemberEpoch == joinEpoch && len(req.SubscribedTopicNames) == 0:
		return heartbeatErrorf(invalid, "A member must join with topic names.")
	case req.MemberEpoch < leaveEpoch:
		return heartbeatErrorf(invalid, "The member epoch %d is below -1.", req.MemberEpoch)
	case subscriptionBytes > maxSubscriptionBytes:
		return heartbeatErrorf(invalid, "The subscribed topic names take %d bytes, and the limit is %d.", subscriptionBytes, maxSubscriptionBytes)
	}
	return nil
}

func shareHeartbeatRefusal(req *kmsg.ShareGroupHeartbeatRequest, problem *heartbeatError) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareGroupHeartbeatResponse)
	resp.ErrorCode, resp.ErrorMessage = int16(problem.code), &problem.message
	return resp
}

func (m shareMachine) shareHeartbeat(client Client, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	g, problem := m.admitToShareGroup(req)
	if problem != nil {
		return shareHeartbeatRefusal(req, problem)
	}
	resp := req.ResponseKind().(*kmsg.ShareGroupHeartbeatResponse)
	resp.MemberID = &req.MemberID
	if req.MemberEpoch == leaveEpoch {
		m.removeShareMember(g, req.MemberID)
		resp.MemberEpoch = leaveEpoch
		return resp
	}
	if m.updateShareProfile(g, client, req) || m.sharedTopicsChanged(g) {
		m.reassign(g)
	}
	member := g.members[req.MemberID]
	if member.epoch != g.epoch {
		next := member.shareProfile
		next.previousEpoch, next.epoch = member.epoch, g.epoch
		m.write(g.memberKey(member.id), &next)
	}
	m.renewShareSession(g, member)

	resp.MemberEpoch = member.epoch
	resp.HeartbeatIntervalMillis = int32(m.shareSettings(g).heartbeat.Milliseconds())
	// A client sends its topics when it joins and after any failure, when it may have missed an assignment.
	if req.MemberEpoch != member.epoch || req.SubscribedTopicNames != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range member.assigned.byTopic() {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.id, Partitions: t.indexes})
		}
	}
	return resp
}

// admitToShareGroup finds the group, or makes it for a member that joins, and checks the member against it.
func (m shareMachine) admitToShareGroup(req *kmsg.ShareGroupHeartbeatRequest) (*shareGroup, *heartbeatError) {
	joining := req.MemberEpoch == joinEpoch
	g := m.shareGroups[req.GroupID]
	if joining {
		g = m.ensureShareGroup(req.GroupID)
	}
	if g == nil {
		return nil, heartbeatErrorf(protocol.ErrGroupIDNotFound, "%s", m.notFoundMessage(req.GroupID, "share"))
	}
	switch member := g.members[req.MemberID]; {
	case member == nil && !joining:
		return nil, heartbeatErrorf(protocol.ErrUnknownMemberID, "The group has no member %q. It must join again.", req.MemberID)
	case member == nil && len(g.members) >= m.settings.shareMaxSize:
		return nil, heartbeatErrorf(protocol.ErrGroupMaxSizeReached, "The group is at group.share.max.size, %d members.", m.settings.shareMaxSize)
	case req.MemberEpoch > joinEpoch && req.MemberEpoch != member.epoch && req.MemberEpoch != member.previousEpoch:
		return nil, heartbeatErrorf(protocol.ErrFencedMemberEpoch, "The member's epoch is %d, not %d. It must join again.", member.epoch, req.MemberEpoch)
	}
	return g, nil
}

// updateShareProfile stores what the member says of itself, and reports whether its subscription is new. Null means unchanged.
func (m shareMachine) updateShareProfile(g *shareGroup, client Client, req *kmsg.ShareGroupHeartbeatRequest) bool {
	var old shareProfile
	if member := g.members[req.MemberID]; member != nil {
		old = member.shareProfile
	}
	next := old
	next.client = Client{ID: client.ID, Host: client.Host}
	if req.RackID != nil {
		next.rack = *req.RackID
	}
	if req.SubscribedTopicNames != nil {
		next.topics = slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))
	}
	resubscribed := !slices.Equal(next.topics, old.topics)
	if resubscribed || next.rack != old.rack || next.client.ID != old.client.ID || next.client.Host != old.client.Host {
		m.write(g.memberKey(req.MemberID), &next)
	}
	return resubscribed
}

func (m shareMachine) renewShareSession(g *shareGroup, member *shareMember) {
	m.after(&member.sessionTimer, m.shareSettings(g).sessionTimeout, func() {
		m.note(slog.LevelInfo, "group member removed", g.id, "member", member.id, "reason", "its session timed out")
		m.removeShareMember(g, member.id)
	})
}

func (m shareMachine) removeShareMember(g *shareGroup, id string) {
	m.write(g.memberKey(id), nil)
	m.reassign(g)
}

func (m shareMachine) shareSettings(g *shareGroup) ShareSettings {
	return m.settings.ForShareGroup(m.topics.GroupSettings(g.id))
}

func (m shareMachine) describeShareGroups(req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareGroupDescribeResponse)
	for _, id := range req.GroupIDs {
		described := kmsg.NewShareGroupDescribeResponseGroup()
		described.GroupID = id
		if g := m.shareGroups[id]; g != nil {
			m.describeShareGroup(g, &described)
			if req.IncludeAuthorizedOperations {
				described.AuthorizedOperations = allGroupOperations
			}
		} else {
			described.ErrorCode, described.ErrorMessage = int16(protocol.ErrGroupIDNotFound), new(m.notFoundMessage(id, "share"))
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (m shareMachine) describeShareGroup(g *shareGroup, described *kmsg.ShareGroupDescribeResponseGroup) {
	described.GroupState, described.Assignor = g.state(), simpleAssignor
	described.GroupEpoch, described.AssignmentEpoch = g.epoch, g.epoch
	for _, member := range byKey(g.members) {
		shown := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: member.id, RackID: nullable(member.rack), MemberEpoch: member.epoch,
			ClientID: member.client.ID, ClientHost: member.client.Host, SubscribedTopicNames: member.topics,
		}
		for _, t := range m.describePartitions(member.assigned).TopicPartitions {
			shown.Assignment.TopicPartitions = append(shown.Assignment.TopicPartitions,
				kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: t.TopicID, Topic: t.Topic, Partitions: t.Partitions})
		}
		described.Members = append(described.Members, shown)
	}
}
