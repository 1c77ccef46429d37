package membership

import (
	"fmt"
	"slices"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/assign"
	"github.com/ottla/ottla/metadata"
)

// userDataProvider is the optional method of an assignor.
type userDataProvider interface {
	UserData(last group.Assignment, generation int32) []byte
}

// rackAssignor is the other optional method of an assignor.
type rackAssignor interface {
	AssignByRack(members []group.Subscription, partitions map[string]int32, racks group.Racks) (map[string]group.Assignment, error)
}

// usesRacks reports whether an assignment depends on where the partitions are.
func usesRacks(assignor group.Assignor, members []group.Subscription) bool {
	_, able := assignor.(rackAssignor)
	return able && slices.ContainsFunc(members, func(m group.Subscription) bool { return m.Rack != "" })
}

// Lead runs the assignor and returns what each member gets in this round.
func Lead(assignor group.Assignor, members []group.Subscription, partitions map[string]int32, racks group.Racks) (plan assign.Plan, err error) {
	var assignments map[string]group.Assignment
	if usesRacks(assignor, members) {
		assignments, err = assignor.(rackAssignor).AssignByRack(members, partitions, racks)
	} else {
		assignments, err = assignor.Assign(members, partitions)
	}
	if err != nil {
		return nil, fmt.Errorf("the assignor %q failed: %w", assignor.Name(), err)
	}
	plan, err = checkedPlan(assignments, members, partitions)
	if err != nil {
		return nil, fmt.Errorf("the assignor %q %w", assignor.Name(), err)
	}
	if assignor.Cooperative() {
		claims := make([]assign.Member, len(members))
		for i, m := range members {
			claims[i] = assign.Member{ID: m.MemberID, InstanceID: m.InstanceID, Topics: m.Topics, Owned: m.Owned, Generation: m.Generation}
			if assignor.Name() == assign.CooperativeSticky {
				claims[i].Generation = assign.CooperativeGeneration(m.Generation, m.UserData)
			}
		}
		assign.Withhold(claims, partitions, plan)
	}
	return plan, nil
}

// checkedPlan copies an assignor's result, which may share memory with its state.
func checkedPlan(assignments map[string]group.Assignment, members []group.Subscription, partitions map[string]int32) (assign.Plan, error) {
	plan := make(assign.Plan, len(members))
	known := make(map[string]bool, len(members))
	given := partitionSet{}
	for i, m := range members {
		known[m.MemberID] = true
		plan[i] = map[string][]int32{}
		for topic, numbers := range assignments[m.MemberID] {
			if len(numbers) == 0 {
				continue
			}
			if !slices.Contains(m.Topics, topic) {
				return nil, fmt.Errorf("gave topic %q to member %q, which does not subscribe to it", topic, m.MemberID)
			}
			for _, number := range numbers {
				tp := metadata.TopicPartition{Topic: topic, Partition: number}
				if number < 0 || number >= partitions[topic] {
					return nil, fmt.Errorf("gave out %v, which does not exist", tp)
				}
				if given.has(tp) {
					return nil, fmt.Errorf("gave out %v twice", tp)
				}
				given.add(tp)
			}
			plan[i][topic] = slices.Sorted(slices.Values(numbers))
		}
	}
	for id := range assignments {
		if !known[id] {
			return nil, fmt.Errorf("gave partitions to %q, which is not a member", id)
		}
	}
	return plan, nil
}
