package coordinator

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// A classic group rebalances in two rounds. While it is preparing, every member's JoinGroup is parked.
// When all are in, the generation rises and the leader is told the members. While it is completing,
// every SyncGroup is parked until the leader's brings the assignment.
//
// Only the outcome is stored: a stable group or an empty one. A coordinator that takes over in the
// middle starts from the last outcome, and the members' next requests begin the rebalance again.

// classicState carries Kafka's names, which DescribeGroups shows.
type classicState string

const (
	empty      classicState = "Empty"
	preparing  classicState = "PreparingRebalance"
	completing classicState = "CompletingRebalance"
	stable     classicState = "Stable"
)

// successors is the table of legal changes. A deleted group has no state: it is gone.
func (s classicState) successors() []classicState {
	return map[classicState][]classicState{
		empty:      {preparing},
		preparing:  {completing, empty},
		completing: {stable, preparing},
		stable:     {preparing},
	}[s]
}

type classicGroup struct {
	id           string
	state        classicState
	stateSince   int64 // It is in Unix milliseconds, or -1 if unknown.
	generation   int32
	protocolType string
	protocol     string // It was chosen for this generation.
	leader       string
	members      map[string]*classicMember

	pendingMembers map[string]*timer // These ids were handed out with MEMBER_ID_REQUIRED, and are not yet used.
	deadline       timer             // All must have joined by then, and later all must have synced.
	delayEnd       time.Time         // A new group waits for more members until then at the latest.
}

type classicMember struct {
	id                               string
	instanceID                       *string
	client                           Client
	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []kmsg.JoinGroupRequestProtocol // The most preferred comes first.
	assignment                       []byte

	sessionTimer     timer
	joining, syncing *call // These requests are parked.
	owesSync         bool
}

func newClassicGroup(id string) *classicGroup {
	return &classicGroup{id: id, state: empty, stateSince: -1, members: map[string]*classicMember{}, pendingMembers: map[string]*timer{}}
}

func (m classicMachine) moveTo(g *classicGroup, next classicState) {
	if !slices.Contains(g.state.successors(), next) {
		panic(fmt.Sprintf("coordinator: group %q cannot go from %s to %s", g.id, g.state, next))
	}
	g.state, g.stateSince = next, m.now.UnixMilli()
}

// identify finds the member that a request speaks for.
func (g *classicGroup) identify(memberID string, instanceID *string) (*classicMember, protocol.Error) {
	member := g.members[memberID]
	switch {
	case member != nil && (instanceID == nil || member.isInstance(*instanceID)):
		return member, noError
	case instanceID != nil && g.instance(*instanceID) != nil:
		return nil, protocol.ErrFencedInstanceID
	default:
		return nil, protocol.ErrUnknownMemberID
	}
}

// identifyIn also checks the generation. The group may be nil.
func (g *classicGroup) identifyIn(generation int32, memberID string, instanceID *string) (*classicMember, protocol.Error) {
	if g == nil {
		return nil, protocol.ErrUnknownMemberID
	}
	member, code := g.identify(memberID, instanceID)
	if code == noError && generation != g.generation {
		return nil, protocol.ErrIllegalGeneration
	}
	return member, code
}

func (g *classicGroup) instance(instanceID string) *classicMember {
	for _, member := range g.members {
		if member.isInstance(instanceID) {
			return member
		}
	}
	return nil
}

func (member *classicMember) isInstance(id string) bool {
	return member.instanceID != nil && *member.instanceID == id
}

// metadata returns what the member sent with a protocol: for a consumer, its subscription.
func (member *classicMember) metadata(name string) (data []byte, offered bool) {
	for _, p := range member.protocols {
		if p.Name == name {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (g *classicGroup) rebalanceTimeout() (longest time.Duration) {
	for _, member := range g.members {
		longest = max(longest, member.rebalanceTimeout)
	}
	return longest
}

// snapshot returns the group as it is to be stored.
func (g *classicGroup) snapshot() *classicSnapshot {
	s := &classicSnapshot{
		Version: 3, ProtocolType: g.protocolType, Generation: g.generation,
		Protocol: nullable(g.protocol), Leader: nullable(g.leader), CurrentStateTimestamp: g.stateSince,
	}
	for _, member := range byKey(g.members) {
		subscription, _ := member.metadata(g.protocol)
		s.Members = append(s.Members, kmsg.GroupMetadataValueMember{
			MemberID: member.id, InstanceID: member.instanceID, ClientID: member.client.ID, ClientHost: member.client.Host,
			RebalanceTimeoutMillis: int32(member.rebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(member.sessionTimeout.Milliseconds()),
			Subscription:           subscription, Assignment: member.assignment,
		})
	}
	return s
}

func (s *classicSnapshot) fits() bool {
	const fixedMemberBytes = 32
	size := 0
	for _, m := range s.Members {
		size += fixedMemberBytes + len(m.MemberID) + len(text(m.InstanceID)) + len(m.ClientID) + len(m.ClientHost) +
			len(m.Subscription) + len(m.Assignment)
	}
	return size <= maxWriteBytes
}

func (m classicMachine) store(g *classicGroup, s *classicSnapshot) {
	m.write(recordKey{kind: classicGroupRecord, group: g.id}, s)
}

// applyClassic makes a group match a snapshot. A member that it already has keeps what is not stored:
// its session, its parked requests and its other protocols.
func (m classicMachine) applyClassic(owner *group, r record) {
	g := owner.classic()
	s, _ := r.value.(*classicSnapshot)
	if s == nil {
		if g != nil { // It is empty, or else this is a replay and no timer runs.
			for _, expiry := range g.pendingMembers {
				m.timers.Stop(expiry)
			}
		}
		owner.byType[classicType] = nil
		return
	}
	if g == nil {
		g = newClassicGroup(owner.id)
		owner.byType[classicType] = g
	}
	g.protocolType = s.ProtocolType
	g.protocol = text(s.Protocol)
	g.leader = text(s.Leader)
	g.generation = s.Generation
	g.stateSince = s.CurrentStateTimestamp
	g.state = empty
	known := g.members
	g.members = make(map[string]*classicMember, len(s.Members))
	for _, stored := range s.Members {
		member := known[stored.MemberID]
		if member == nil {
			member = &classicMember{id: stored.MemberID}
		}
		member.instanceID, member.client = stored.InstanceID, Client{ID: stored.ClientID, Host: stored.ClientHost}
		member.setTimeouts(stored.SessionTimeoutMillis, stored.RebalanceTimeoutMillis)
		member.assignment = stored.Assignment
		if data, offered := member.metadata(g.protocol); !offered || !bytes.Equal(data, stored.Subscription) {
			member.protocols = []kmsg.JoinGroupRequestProtocol{{Name: g.protocol, Metadata: stored.Subscription}}
		}
		g.members[member.id], g.state = member, stable
	}
}

func (member *classicMember) setTimeouts(session, rebalance int32) {
	if rebalance < 0 { // The first version of JoinGroup has none.
		rebalance = session
	}
	member.sessionTimeout, member.rebalanceTimeout = millis(session), millis(rebalance)
}
