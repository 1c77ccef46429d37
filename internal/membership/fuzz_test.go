package membership_test

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
)

// FuzzMemberMetadata checks that nothing another member sends keeps a leader from assigning.
func FuzzMemberMetadata(f *testing.F) {
	owned := group.Assignment{"a": {0, 2}, "b": {1}}
	sticky := group.Sticky().(interface {
		UserData(group.Assignment, int32) []byte
	})
	f.Add(membership.EncodeAssignment(owned), []byte{})
	f.Add(
		membership.EncodeSubscription("sticky", group.Subscription{Topics: []string{"a", "b"}, Owned: owned, Generation: 3, Rack: "east", UserData: sticky.UserData(owned, 3)}),
		membership.EncodeSubscription("sticky", group.Subscription{Topics: []string{"b"}, Owned: owned, Generation: -1, UserData: []byte{0, 0, 0, 3}}),
	)
	partitions := map[string]int32{"a": 3, "b": 2}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if set, err := membership.DecodeAssignment(first); err == nil {
			share := group.Assignment{}
			for tp := range set {
				share[tp.Topic] = append(share[tp.Topic], tp.Partition)
			}
			if again, err := membership.DecodeAssignment(membership.EncodeAssignment(share)); err != nil || !maps.Equal(set, again) {
				t.Fatalf("the assignment %v came back as %v: %v", set, again, err)
			}
		}
		one, _ := membership.DecodeSubscription(kmsg.JoinGroupResponseMember{MemberID: "one", ProtocolMetadata: first})
		two, _ := membership.DecodeSubscription(kmsg.JoinGroupResponseMember{MemberID: "two", ProtocolMetadata: second})
		members := []group.Subscription{one, two, {MemberID: "three", Topics: []string{"a", "b"}, Generation: -1}}
		for _, assignor := range []group.Assignor{group.Range(), group.RoundRobin(), group.Sticky(), group.CooperativeSticky()} {
			plan, err := membership.Lead(assignor, members, partitions, group.Racks{"a": {{"east"}, nil}}) // which checks the plan
			if err != nil {
				t.Fatal(err)
			}
			given := 0
			for _, topics := range plan {
				given += len(topics["a"]) + len(topics["b"])
			}
			if given != 5 && !assignor.Cooperative() {
				t.Fatalf("%s gave out %v", assignor.Name(), plan)
			}
		}
	})
}
