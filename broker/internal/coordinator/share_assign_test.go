package coordinator

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestShareAssignmentsLeaveNobodyIdleAndStayPutWhenNothingChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	topic := Topic{Name: "jobs", ID: topicID{1}, Partitions: 1}
	claims := []*shareClaim{{}}
	assign := func() {
		for _, c := range claims {
			c.had, c.gets = c.gets, partitionSet{}
		}
		shareOut(topic, claims)
	}
	for range 2000 {
		switch at := random.IntN(len(claims)); random.IntN(5) {
		case 0:
			topic.Partitions = 1 + random.Int32N(20)
		case 1, 2:
			claims = slices.Insert(claims, at, &shareClaim{})
		default:
			claims = slices.Delete(claims, at, min(at+1, len(claims)-1))
		}
		assign()
		partitions := int(topic.Partitions)
		perPartition := (len(claims) + partitions - 1) / partitions
		readers, loads := make([]int, partitions), []int{}
		for _, c := range claims {
			loads = append(loads, len(c.gets))
			for p := range c.gets {
				readers[p.index]++
			}
		}
		if slices.Min(readers) != perPartition || slices.Max(readers) != perPartition || slices.Min(loads) == 0 || slices.Max(loads) > slices.Min(loads)+1 {
			t.Fatalf("the partitions have %v members, and the members %v partitions", readers, loads)
		}
		assign()
		if slices.ContainsFunc(claims, func(c *shareClaim) bool { return !c.gets.equal(c.had) }) {
			t.Fatalf("partitions moved among %d members for no reason", len(claims))
		}
	}
}
