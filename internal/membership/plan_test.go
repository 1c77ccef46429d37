package membership_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/assign"
	"github.com/ottla/ottla/internal/membership"
)

// Java before 3.4 has its generation only in its user data.
func TestAStaleClaimWaitsForAnOlderClientToLetGo(t *testing.T) {
	stale := group.Subscription{MemberID: "a", Topics: []string{"x"}, Owned: group.Assignment{"x": {1}}, UserData: []byte{0, 0, 0, 4}}
	holder := group.Subscription{MemberID: "b", Topics: []string{"x"}, Owned: group.Assignment{"x": {0, 1}}, Generation: -1, UserData: []byte{0, 0, 0, 5}}
	for _, stale.Generation = range []int32{-1, 4} {
		plan, err := membership.Lead(group.CooperativeSticky(), []group.Subscription{stale, holder}, map[string]int32{"x": 2}, nil)
		if diff := cmp.Diff(assign.Plan{{}, {"x": {0}}}, plan); err != nil || diff != "" {
			t.Errorf("with a stated generation of %d: %v\n%s", stale.Generation, err, diff)
		}
	}
}
