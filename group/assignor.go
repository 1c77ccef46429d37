package group

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/assign"
)

// An Assignor decides who reads what under the Classic protocol. It runs in
// whichever member leads the group, so all members need the same one.
//
// If it also has the method
//
//	UserData(last Assignment, generation int32) []byte
//
// then that is called before each join with the member's previous assignment,
// and the leader finds the result in [Subscription].UserData.
type Assignor interface {
	// Name is what members know the assignor by, in any client or language.
	Name() string

	// Cooperative reports whether members may keep their partitions during a
	// rebalance. Say so only if Assign leaves a partition with its owner
	// whenever it can; otherwise the group may never settle. Assign need not
	// hold back a partition that changes owner: the leader does.
	Cooperative() bool

	// Assign returns an assignment for each member id. Partitions has the size
	// of every subscribed topic that exists. An error stops the member, as does
	// a partition that is unknown, given out twice, or not subscribed to.
	Assign(members []Subscription, partitions map[string]int32) (map[string]Assignment, error)
}

// Assignment lists partition numbers by topic.
type Assignment map[string][]int32

// Subscription is what a member tells the leader when it joins.
type Subscription struct {
	MemberID   string
	InstanceID string // empty unless the member is static
	Rack       string
	Topics     []string
	Owned      Assignment // what the member holds during this rebalance
	Generation int32      // dates Owned; -1 if unknown
	UserData   []byte
}

// CooperativeSticky balances partitions as evenly as the subscriptions allow and
// moves as few as it can. Members keep reading those that stay with them.
func CooperativeSticky() Assignor {
	return cooperativeSticky{builtin{assign.CooperativeSticky, assign.Sticky}}
}

// Range gives each member one run of each topic's partitions, and so the same
// partition numbers of topics that are equally large. It is not cooperative.
func Range() Assignor { return builtin{"range", assign.Range} }

// RoundRobin deals all partitions to the members in turn. It is not cooperative.
func RoundRobin() Assignor { return builtin{"roundrobin", assign.RoundRobin} }

// Sticky assigns like [CooperativeSticky] but is not cooperative. It is for
// joining groups whose other members use it.
func Sticky() Assignor { return eagerSticky{builtin{"sticky", assign.Sticky}} }

type builtin struct {
	name string
	run  func([]assign.Member, map[string]int32) assign.Plan
}

func (b builtin) Name() string    { return b.name }
func (builtin) Cooperative() bool { return false }

func (b builtin) Assign(members []Subscription, partitions map[string]int32) (map[string]Assignment, error) {
	assignments := make(map[string]Assignment, len(members))
	for i, topics := range b.run(assignMembers(members), partitions) {
		assignments[members[i].MemberID] = topics
	}
	return assignments, nil
}

func assignMembers(members []Subscription) []assign.Member {
	converted := make([]assign.Member, len(members))
	for i, m := range members {
		converted[i] = assign.Member{ID: m.MemberID, InstanceID: m.InstanceID, Topics: m.Topics, Owned: m.Owned, Generation: m.Generation}
	}
	return converted
}

type cooperativeSticky struct{ builtin }

func (cooperativeSticky) Cooperative() bool { return true }

// UserData is a bare generation, where Java before 3.4 looks for it.
func (cooperativeSticky) UserData(_ Assignment, generation int32) []byte {
	return binary.BigEndian.AppendUint32(nil, uint32(generation))
}

func (c cooperativeSticky) Assign(members []Subscription, partitions map[string]int32) (map[string]Assignment, error) {
	members = slices.Clone(members)
	for i, m := range members {
		members[i].Generation = assign.CooperativeGeneration(m.Generation, m.UserData)
	}
	return c.builtin.Assign(members, partitions)
}

// eagerSticky members own nothing when they join, so they say what they had.
type eagerSticky struct{ builtin }

func (eagerSticky) UserData(last Assignment, generation int32) []byte {
	return encodeStickyData(last, generation)
}

func (e eagerSticky) Assign(members []Subscription, partitions map[string]int32) (map[string]Assignment, error) {
	members = slices.Clone(members)
	for i, m := range members {
		members[i].Owned, members[i].Generation = decodeStickyData(m.UserData)
	}
	return e.builtin.Assign(members, partitions)
}

func encodeStickyData(last Assignment, generation int32) []byte {
	if last == nil {
		return nil
	}
	wire := kmsg.StickyMemberMetadata{Generation: generation}
	for _, topic := range slices.Sorted(maps.Keys(last)) {
		wire.CurrentAssignment = append(wire.CurrentAssignment,
			kmsg.StickyMemberMetadataCurrentAssignment{Topic: topic, Partitions: last[topic]})
	}
	return wire.AppendTo(nil)
}

// decodeStickyData takes what it cannot read for no history: clients disagree on
// the layout, and all that is at stake is stickiness.
func decodeStickyData(encoded []byte) (last Assignment, generation int32) {
	var wire kmsg.StickyMemberMetadata
	if wire.ReadFrom(encoded) != nil {
		return nil, -1
	}
	last = Assignment{}
	for _, topic := range wire.CurrentAssignment {
		last[topic.Topic] = append(last[topic.Topic], topic.Partitions...)
	}
	return last, wire.Generation
}
