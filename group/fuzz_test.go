package group

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FuzzMemberMetadata checks that nothing another member sends keeps a leader from assigning.
func FuzzMemberMetadata(f *testing.F) {
	owned := Assignment{"a": {0, 2}, "b": {1}}
	f.Add(encodeAssignment(owned), []byte{})
	f.Add(
		encodeSubscription(Subscription{Topics: []string{"a", "b"}, Owned: owned, Generation: 3, Rack: "east", UserData: encodeStickyData(owned, 3)}),
		encodeSubscription(Subscription{Topics: []string{"b"}, Owned: owned, Generation: -1, UserData: []byte{0, 0, 0, 3}}),
	)
	partitions := map[string]int32{"a": 3, "b": 2}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if set, err := decodeAssignment(first); err == nil {
			if again, err := decodeAssignment(encodeAssignment(byTopic(set))); err != nil || !maps.Equal(set, again) {
				t.Fatalf("the assignment %v came back as %v: %v", set, again, err)
			}
		}
		one, _ := decodeSubscription(kmsg.JoinGroupResponseMember{MemberID: "one", ProtocolMetadata: first})
		two, _ := decodeSubscription(kmsg.JoinGroupResponseMember{MemberID: "two", ProtocolMetadata: second})
		members := []Subscription{one, two, {MemberID: "three", Topics: []string{"a", "b"}, Generation: -1}}
		for _, assignor := range []Assignor{Range(), RoundRobin(), Sticky(), CooperativeSticky()} {
			plan, err := lead(assignor, members, partitions) // which checks the plan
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
