package assign_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/internal/assign"
)

// drawRacks gives the members racks, and returns the partitions'. No partition is in "d", and no member in "e".
func drawRacks(t *rapid.T, members []assign.Member, partitions map[string]int32) assign.Racks {
	for i := range members {
		members[i].Rack = rapid.SampledFrom([]string{"a", "b", "c", "d", ""}).Draw(t, "rack")
	}
	racks := assign.Racks{}
	for _, topic := range []string{"a", "b", "c", "d", "e", "f"} {
		for range partitions[topic] {
			racks[topic] = append(racks[topic], rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "e"}), 0, 2).Draw(t, "racks"))
		}
	}
	return racks
}

func TestStickyByRackIsTheBestOfAllPlans(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Nothing is in the rack of the first member but the partition of "a", so racks always matter.
		partitions := map[string]int32{"a": 1, "b": rapid.Int32Range(1, 3).Draw(t, "b"), "c": rapid.Int32Range(0, 2).Draw(t, "c")}
		members := make([]assign.Member, rapid.IntRange(1, 4).Draw(t, "members"))
		for i := range members {
			members[i] = assign.Member{ID: fmt.Sprint(i), Owned: map[string][]int32{}, Topics: rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 4).Draw(t, "topics")}
		}
		racks := drawRacks(t, members, partitions)
		members[0].Rack, racks["a"][0] = "z", append(racks["a"][0], "z")
		var all []partition
		holders := map[partition]int{}
		for _, topic := range []string{"a", "b", "c"} {
			for number := range partitions[topic] {
				p := partition{topic, number}
				if slices.ContainsFunc(members, func(m assign.Member) bool { return slices.Contains(m.Topics, topic) }) {
					all = append(all, p)
				}
				holders[p] = rapid.IntRange(-1, len(members)-1).Draw(t, "holder")
				if holders[p] >= 0 {
					members[holders[p]].Owned[topic] = append(members[holders[p]].Owned[topic], number)
				}
			}
		}
		// A score is the unevenness, the reads from afar and the moves, in order of weight.
		score := func(owners []int) []int {
			var loads [4]int
			result := make([]int, 3)
			for i, m := range owners {
				result[0] += 2*loads[m] + 1
				loads[m]++
				if !slices.Contains(racks[all[i].topic][all[i].number], members[m].Rack) {
					result[1]++
				}
				if holders[all[i]] != m {
					result[2]++
				}
			}
			return result
		}
		var best []int
		var try func(owners []int)
		try = func(owners []int) {
			if len(owners) == len(all) {
				if s := score(owners); best == nil || slices.Compare(s, best) < 0 {
					best = s
				}
				return
			}
			for m := range members {
				if slices.Contains(members[m].Topics, all[len(owners)].topic) {
					try(append(owners, m))
				}
			}
		}
		try(nil)

		plan := assign.StickyByRack(members, partitions, racks)
		checkComplete(t, members, partitions, plan)
		var owners []int
		for _, p := range all {
			owners = append(owners, ownersOf(t, plan)[p])
		}
		if got := score(owners); !slices.Equal(got, best) {
			t.Fatalf("the plan %v scores %v, and the best scores %v", plan, got, best)
		}
	})
}

func TestACooperativeGroupWithRacksSettlesInTwoRounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, rapid.Bool().Draw(t, "same topics"))
		racks := drawRacks(t, members, partitions)
		first := assign.StickyByRack(members, partitions, racks)
		checkComplete(t, members, partitions, first)
		assign.Withhold(members, partitions, first)
		for i := range members {
			members[i].Owned = first[i]
		}
		second := ownersOf(t, assign.StickyByRack(members, partitions, racks))
		for p, m := range ownersOf(t, first) {
			if second[p] != m {
				t.Fatalf("the second round takes %v from member %d", p, m)
			}
		}
	})
}

func TestRangeByRackKeepsRangesPromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, true)
		partitions["c"] = partitions["b"]
		racks := drawRacks(t, members, partitions)
		plan := assign.RangeByRack(members, partitions, racks)
		checkComplete(t, members, partitions, plan)
		local := func(plan assign.Plan) (count int) {
			for p, m := range ownersOf(t, plan) {
				if slices.Contains(racks[p.topic][p.number], members[m].Rack) {
					count++
				}
			}
			return count
		}
		if plain := assign.Range(members, partitions); local(plan) < local(plain) {
			t.Fatalf("%d partitions are in their members' racks, and without racks %d", local(plan), local(plain))
		}
		for i, m := range members {
			if slices.Contains(m.Topics, "b") && slices.Contains(m.Topics, "c") && !slices.Equal(plan[i]["b"], plan[i]["c"]) {
				t.Fatalf("member %d has %v", i, plan[i])
			}
			for _, topic := range m.Topics {
				if extra := len(plan[i][topic]) - int(partitions[topic])/len(members); extra < 0 || extra > 1 {
					t.Fatalf("member %d has %v of %d", i, plan[i][topic], partitions[topic])
				}
			}
		}
	})
}

func TestRacksThatChangeNothingLeaveThePlanAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, false)
		everywhere := drawRacks(t, members, partitions)
		for _, byNumber := range everywhere {
			for i := range byNumber {
				byNumber[i] = []string{"a", "b", "c"}
			}
		}
		want := []assign.Plan{assign.Sticky(members, partitions), assign.Range(members, partitions)}
		got := []assign.Plan{assign.StickyByRack(members, partitions, everywhere), assign.RangeByRack(members, partitions, everywhere)}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

// BenchmarkStickyByRack is a large group that has just learnt its racks, so that most partitions move.
func BenchmarkStickyByRack(b *testing.B) {
	partitions, racks := map[string]int32{}, assign.Racks{}
	var topics []string
	for t := range 100 {
		topic := fmt.Sprint("t", t)
		topics, partitions[topic] = append(topics, topic), 1000
		for number := range 1000 {
			racks[topic] = append(racks[topic], []string{fmt.Sprint((number/7 + t) % 3)})
		}
	}
	members := make([]assign.Member, 1000)
	for i := range members {
		members[i] = assign.Member{ID: fmt.Sprint(i), Topics: topics, Rack: fmt.Sprint(i % 3)}
	}
	for i, owned := range assign.Sticky(members, partitions) {
		members[i].Owned = owned
	}
	for b.Loop() {
		assign.StickyByRack(members, partitions, racks)
	}
}
