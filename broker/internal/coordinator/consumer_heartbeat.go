package coordinator

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// maxSubscriptionBytes bounds the topic names that one member of a KIP-848 group lists.
const maxSubscriptionBytes = 1 << 20

// heartbeatError is an error code with its explanation for the client.
type heartbeatError struct {
	code    protocol.Error
	message string
}

func heartbeatErrorf(code protocol.Error, format string, args ...any) *heartbeatError {
	return &heartbeatError{code, fmt.Sprintf(format, args...)}
}

func (m consumerMachine) consumerHeartbeat(client Client, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ConsumerGroupHeartbeatResponse)
	problem := m.checkHeartbeat(req)
	if problem == nil && req.MemberEpoch < joinEpoch {
		problem = m.leaveConsumerGroup(req, resp)
	} else if problem == nil {
		problem = m.serveHeartbeat(client, req, resp)
	}
	if problem != nil {
		resp.ErrorCode, resp.ErrorMessage = int16(problem.code), &problem.message
	}
	return resp
}

// checkHeartbeat finds the faults that do not depend on the group.
func (m consumerMachine) checkHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) *heartbeatError {
	const invalid = protocol.ErrInvalidRequest
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	joining, subscriptionBytes := req.MemberEpoch == joinEpoch, 0
	for _, topic := range req.SubscribedTopicNames {
		subscriptionBytes += len(topic) + 1
	}
	switch {
	case blank(&req.Group):
		return heartbeatErrorf(invalid, "The group id is empty.")
	case blank(&req.MemberID) && (req.Version >= 1 || req.MemberEpoch > joinEpoch || req.MemberEpoch == leaveEpoch):
		return heartbeatErrorf(invalid, "The member id is empty.")
	case blank(req.InstanceID), blank(req.RackID):
		return heartbeatErrorf(invalid, "An instance id or a rack must be null or have text.")
	case joining && req.RebalanceTimeoutMillis == -1, req.RebalanceTimeoutMillis < -1:
		return heartbeatErrorf(invalid, "A member must join with a rebalance timeout that is not negative.")
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		return heartbeatErrorf(invalid, "A member must join with an empty list of owned partitions.")
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return heartbeatErrorf(invalid, "A member must join with topic names or a regular expression.")
	case req.MemberEpoch == pauseEpoch && req.InstanceID == nil:
		return heartbeatErrorf(invalid, "Only a static member may leave with epoch -2.")
	case req.MemberEpoch < pauseEpoch:
		return heartbeatErrorf(invalid, "The member epoch %d is below -2.", req.MemberEpoch)
	case subscriptionBytes > maxSubscriptionBytes:
		return heartbeatErrorf(invalid, "The subscribed topic names take %d bytes, and the limit is %d.", subscriptionBytes, maxSubscriptionBytes)
	case req.ServerAssignor != nil && !slices.Contains(m.settings.assignors, *req.ServerAssignor):
		return heartbeatErrorf(protocol.ErrUnsupportedAssignor, "The broker has no assignor %.200q; it has %s.",
			*req.ServerAssignor, strings.Join(m.settings.assignors, " and "))
	}
	if pattern := text(req.SubscribedTopicRegex); pattern != "" {
		if _, err := compilePattern(pattern); err != nil {
			return heartbeatErrorf(protocol.ErrInvalidRegularExpression, "The subscription is not an RE2 expression: %.500q.", err.Error())
		}
	}
	return nil
}

func (m consumerMachine) serveHeartbeat(client Client, req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) *heartbeatError {
	owned := ownedPartitions(req)
	find := m.findConsumer
	if req.MemberEpoch == joinEpoch {
		find = m.admitConsumer
	}
	g, member, problem := find(req)
	if problem != nil {
		return problem
	}
	// A member that missed the last reply is one epoch behind, and holds nothing that it should not.
	if epoch := req.MemberEpoch; epoch != joinEpoch && epoch != member.epoch &&
		(epoch > member.epoch || epoch != member.previousEpoch || owned == nil || !owned.within(member.assigned)) {
		return heartbeatErrorf(protocol.ErrFencedMemberEpoch,
			"The member's epoch is %d, not %d. It must give up its partitions and join again.", member.epoch, epoch)
	}

	if g.visible == nil && client.MayDescribe != nil {
		g.matches, g.hashView = nil, 0 // A timer may have matched the patterns before any member was heard from.
	}
	g.visible = client.MayDescribe
	if m.updateProfile(g, member, client, req) || m.subscribedTopicsChanged(g) {
		m.raiseEpoch(g)
	}
	if g.epoch > g.targetEpoch {
		m.computeTargets(g)
	}
	before := member.assigned
	m.reconcile(g, member, owned)
	m.renewConsumerSession(g, member)

	resp.MemberID, resp.MemberEpoch = new(member.id), member.epoch
	resp.HeartbeatIntervalMillis = int32(m.settingsOf(g).heartbeat.Milliseconds())
	// A client sends every field when it joins and after any failure, when it may have missed an assignment.
	complete := req.RebalanceTimeoutMillis != -1 && owned != nil && (req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil)
	if complete || !before.equal(member.assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range member.assigned.byTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.id, Partitions: t.indexes})
		}
	}
	return nil
}

// ownedPartitions returns nil if the member does not say.
func ownedPartitions(req *kmsg.ConsumerGroupHeartbeatRequest) partitionSet {
	if req.Topics == nil {
		return nil
	}
	owned := partitionSet{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			owned[partitionID{t.TopicID, index}] = 0
		}
	}
	return owned
}

func (m consumerMachine) findConsumer(req *kmsg.ConsumerGroupHeartbeatRequest) (*consumerGroup, *consumerMember, *heartbeatError) {
	g := m.consumerGroup(req.Group)
	if g == nil {
		return nil, nil, heartbeatErrorf(protocol.ErrGroupIDNotFound, "%s", m.notFoundMessage(req.Group, "consumer"))
	}
	switch member, code := g.identify(req.MemberID, req.InstanceID); code {
	case noError:
		return g, member, nil
	case protocol.ErrFencedInstanceID:
		return nil, nil, heartbeatErrorf(code, "Another member has taken over the instance id %.200q.", *req.InstanceID)
	default:
		return nil, nil, heartbeatErrorf(code, "The group has no member %.200q. It must give up its partitions and join again.", req.MemberID)
	}
}

// admitConsumer finds or makes the group and the member. A new member is stored when it gets its profile.
func (m consumerMachine) admitConsumer(req *kmsg.ConsumerGroupHeartbeatRequest) (*consumerGroup, *consumerMember, *heartbeatError) {
	if owner := m.groups[req.Group]; owner != nil && owner.consumer() == nil {
		if owner.share() != nil {
			return nil, nil, heartbeatErrorf(protocol.ErrGroupIDNotFound, "%s", shareGroupInTheWay(req.Group))
		}
		if owner.hasMembers() {
			return nil, nil, heartbeatErrorf(protocol.ErrGroupIDNotFound,
				"Group %.200q has members that use the classic protocol. Stop them all before changing the protocol.", req.Group)
		}
		m.dropMembership(owner)
	}
	if m.consumerGroup(req.Group) == nil { // The first member raises the epoch to 2, as on Kafka.
		m.write(recordKey{kind: groupEpochRecord, group: req.Group}, &groupEpoch{epoch: 1})
	}
	g, id := m.consumerGroup(req.Group), req.MemberID
	if id == "" {
		id = m.newID()
	}
	member, predecessor := g.members[id], g.instance(text(req.InstanceID))
	switch {
	case predecessor != nil && predecessor != member && predecessor.epoch != pauseEpoch:
		return nil, nil, heartbeatErrorf(protocol.ErrUnreleasedInstanceID,
			"The instance id %.200q belongs to member %.200q until that leaves or its session ends.", predecessor.instanceID, predecessor.id)
	case member != nil && member.instanceID != text(req.InstanceID):
		return nil, nil, heartbeatErrorf(protocol.ErrInvalidRequest, "Member %.200q cannot change its instance id.", id)
	case member != nil:
	case predecessor != nil:
		member = m.replaceStaticMember(g, predecessor, id)
	case len(g.members) >= m.settings.consumerMaxSize:
		return nil, nil, heartbeatErrorf(protocol.ErrGroupMaxSizeReached, "The group is at group.consumer.max.size, %d members.", m.settings.consumerMaxSize)
	default:
		member = &consumerMember{id: id}
		g.members[id] = member
	}
	return g, member, nil
}

// replaceStaticMember hands a paused static member's place to its next process, without disturbing the others.
func (m consumerMachine) replaceStaticMember(g *consumerGroup, old *consumerMember, id string) *consumerMember {
	said := old.profile
	aim := old.target
	held := old.assigned
	m.forgetConsumer(g, old)
	m.write(g.key(profileRecord, id), &said)
	m.write(g.key(targetRecord, id), target(aim))
	m.write(g.key(ownershipRecord, id), &ownership{assigned: held})
	return g.members[id]
}

// updateProfile stores what the member says of itself, and reports whether the group needs new targets for it.
// Null means unchanged, except in a join.
func (m consumerMachine) updateProfile(g *consumerGroup, member *consumerMember, client Client, req *kmsg.ConsumerGroupHeartbeatRequest) bool {
	old := member.profile
	next := member.profile
	isNew := !member.stored.has(profileRecord)
	if req.MemberEpoch == joinEpoch {
		next = profile{instanceID: text(req.InstanceID)}
	}
	next.client = Client{ID: client.ID, Host: client.Host}
	update := func(field, value *string) {
		if value != nil {
			*field = *value
		}
	}
	update(&next.rack, req.RackID)
	update(&next.pattern, req.SubscribedTopicRegex)
	update(&next.assignor, req.ServerAssignor)
	if req.RebalanceTimeoutMillis != -1 {
		next.rebalanceTimeoutMillis = req.RebalanceTimeoutMillis
	}
	if req.SubscribedTopicNames != nil {
		next.topics = slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))
	}
	reassign := isNew || next.pattern != old.pattern || next.assignor != old.assignor || !slices.Equal(next.topics, old.topics)
	if reassign || next.client.ID != old.client.ID || next.client.Host != old.client.Host || next.rack != old.rack || next.rebalanceTimeoutMillis != old.rebalanceTimeoutMillis {
		m.write(g.key(profileRecord, member.id), &next)
	}
	return reassign
}

func (m consumerMachine) leaveConsumerGroup(req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) *heartbeatError {
	g, member, problem := m.findConsumer(req)
	if problem != nil {
		return problem
	}
	if req.MemberEpoch == pauseEpoch {
		m.write(g.key(ownershipRecord, member.id), &ownership{epoch: pauseEpoch, previousEpoch: member.epoch, assigned: member.assigned})
		m.watchRevocation(g, member)
	} else {
		m.removeConsumer(g, member)
	}
	resp.MemberID, resp.MemberEpoch = &req.MemberID, req.MemberEpoch
	return nil
}
