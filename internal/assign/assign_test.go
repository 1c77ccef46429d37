package assign_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/internal/assign"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line, parsed by Run, can override them.
	for name, value := range map[string]string{"rapid.seed": "20260101", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type algorithm func([]assign.Member, map[string]int32) assign.Plan

type partition struct {
	topic  string
	number int32
}

func member(id string, topics ...string) assign.Member {
	return assign.Member{ID: id, Topics: topics}
}

func TestEagerAssignorsGiveJavasResults(t *testing.T) {
	tests := map[string]struct {
		run        algorithm
		members    []assign.Member
		partitions map[string]int32
		want       assign.Plan
	}{
		"range gives the first members the remainder of every topic": {
			assign.Range,
			[]assign.Member{member("b", "x", "y"), member("a", "x", "y")},
			map[string]int32{"x": 3, "y": 3},
			assign.Plan{{"x": {2}, "y": {2}}, {"x": {0, 1}, "y": {0, 1}}},
		},
		"range puts static members first, by instance id": {
			assign.Range,
			[]assign.Member{
				member("a", "x"),
				{ID: "b", InstanceID: "2", Topics: []string{"x"}},
				{ID: "c", InstanceID: "1", Topics: []string{"x"}},
			},
			map[string]int32{"x": 2},
			assign.Plan{{}, {"x": {1}}, {"x": {0}}},
		},
		"round robin carries the turn from topic to topic": {
			assign.RoundRobin,
			[]assign.Member{member("a", "x", "y"), member("b", "x", "y")},
			map[string]int32{"x": 3, "y": 3},
			assign.Plan{{"x": {0, 2}, "y": {1}}, {"x": {1}, "y": {0, 2}}},
		},
		"round robin passes over members that do not subscribe": {
			assign.RoundRobin,
			[]assign.Member{member("a", "x"), member("b", "x", "y"), member("c", "x", "y", "z")},
			map[string]int32{"x": 1, "y": 2, "z": 3},
			assign.Plan{{"x": {0}}, {"y": {0}}, {"y": {1}, "z": {0, 1, 2}}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, test.run(test.members, test.partitions)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestStickyBelievesTheNewerOfTwoClaims(t *testing.T) {
	members := []assign.Member{
		{ID: "a", Topics: []string{"x"}, Owned: map[string][]int32{"x": {0}}, Generation: 4},
		{ID: "b", Topics: []string{"x"}, Owned: map[string][]int32{"x": {0}}, Generation: 5},
	}
	want := assign.Plan{{"x": {1}}, {"x": {0}}}
	if diff := cmp.Diff(want, assign.Sticky(members, map[string]int32{"x": 2})); diff != "" {
		t.Error(diff)
	}
}

func TestStickyGivesANewcomerPartOfEveryTopic(t *testing.T) {
	members := []assign.Member{member("a", "x", "y"), member("b", "x", "y")}
	members[0].Owned = map[string][]int32{"x": {0, 1, 2, 3}, "y": {0, 1, 2, 3}}
	got := assign.Sticky(members, map[string]int32{"x": 4, "y": 4})[1]
	if len(got["x"]) != 2 || len(got["y"]) != 2 {
		t.Errorf("the newcomer got %v, want two partitions of each topic", got)
	}
}

// drawGroup draws a group whose members may name unknown topics, repeat topics,
// and claim partitions that do not exist or that others claim too.
func drawGroup(t *rapid.T, sameTopics bool) ([]assign.Member, map[string]int32) {
	names := []string{"a", "b", "c", "d", "e", "f"}
	partitions := map[string]int32{}
	for _, name := range names[1:] {
		partitions[name] = rapid.Int32Range(0, 12).Draw(t, "partitions")
	}
	topics := rapid.SliceOfN(rapid.SampledFrom(names), 0, 5)
	owned := rapid.MapOf(rapid.SampledFrom(names), rapid.SliceOfN(rapid.Int32Range(-1, 13), 0, 10))
	members := make([]assign.Member, rapid.IntRange(0, 9).Draw(t, "members"))
	for i := range members {
		members[i] = assign.Member{
			ID:         fmt.Sprint("m", i),
			Topics:     topics.Draw(t, "topics"),
			Owned:      owned.Draw(t, "owned"),
			Generation: rapid.Int32Range(0, 2).Draw(t, "generation"),
		}
		if sameTopics {
			members[i].Topics = members[0].Topics
		}
	}
	return members, partitions
}

func ownersOf(t rapid.TB, plan assign.Plan) map[partition]int {
	owners := map[partition]int{}
	for m, topics := range plan {
		for topic, numbers := range topics {
			if len(numbers) == 0 || !slices.IsSorted(numbers) {
				t.Fatalf("member %d has the list %v for %s", m, numbers, topic)
			}
			for _, number := range numbers {
				if other, taken := owners[partition{topic, number}]; taken {
					t.Fatalf("%s-%d went to members %d and %d", topic, number, other, m)
				}
				owners[partition{topic, number}] = m
			}
		}
	}
	return owners
}

func checkComplete(t rapid.TB, members []assign.Member, partitions map[string]int32, plan assign.Plan) {
	owners := ownersOf(t, plan)
	for topic, count := range partitions {
		if !slices.ContainsFunc(members, func(m assign.Member) bool { return slices.Contains(m.Topics, topic) }) {
			continue
		}
		for number := range count {
			m, assigned := owners[partition{topic, number}]
			if !assigned || !slices.Contains(members[m].Topics, topic) {
				t.Fatalf("%s-%d did not go to a subscriber: %v", topic, number, plan)
			}
			delete(owners, partition{topic, number})
		}
	}
	if len(owners) > 0 {
		t.Fatalf("assigned what does not exist or nobody wants: %v", owners)
	}
}

func size(topics map[string][]int32) (n int) {
	for _, numbers := range topics {
		n += len(numbers)
	}
	return n
}

// checkBalanced fails if hand-overs can lead to a member with two partitions fewer.
func checkBalanced(t rapid.TB, members []assign.Member, plan assign.Plan) {
	for start := range members {
		reached := []int{start}
		for i := 0; i < len(reached); i++ {
			if size(plan[reached[i]]) < size(plan[start])-1 {
				t.Fatalf("member %d could relieve member %d: %v", reached[i], start, plan)
			}
			for m := range members {
				canTake := slices.ContainsFunc(members[m].Topics, func(topic string) bool { return plan[reached[i]][topic] != nil })
				if canTake && !slices.Contains(reached, m) {
					reached = append(reached, m)
				}
			}
		}
	}
}

func adopt(members []assign.Member, plan assign.Plan) {
	for m := range members {
		members[m].Owned, members[m].Generation = plan[m], 10
	}
}

func TestEveryPartitionGoesToOneSubscriberWhateverTheOrderOfMembers(t *testing.T) {
	for name, run := range map[string]algorithm{"range": assign.Range, "round robin": assign.RoundRobin, "sticky": assign.Sticky} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			members, partitions := drawGroup(t, false)
			plan := run(members, partitions)
			checkComplete(t, members, partitions, plan)

			slices.Reverse(members)
			slices.Reverse(plan)
			if diff := cmp.Diff(plan, run(members, partitions)); diff != "" {
				t.Fatal(diff)
			}
		}))
	}
}

func TestStickyIsBalancedAndThenStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, false)
		plan := assign.Sticky(members, partitions)
		checkBalanced(t, members, plan)

		adopt(members, plan)
		if diff := cmp.Diff(plan, assign.Sticky(members, partitions)); diff != "" {
			t.Fatalf("a balanced plan was changed: %s", diff)
		}
	})
}

// scatter gives the partitions to members at random, and some to nobody.
func scatter(t *rapid.T, members []assign.Member, partitions map[string]int32) assign.Plan {
	plan := make(assign.Plan, len(members))
	for m := range plan {
		plan[m] = map[string][]int32{}
	}
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		for number := range partitions[topic] {
			if m := rapid.IntRange(-1, len(members)-1).Draw(t, "owner"); m >= 0 {
				plan[m][topic] = append(plan[m][topic], number)
			}
		}
	}
	adopt(members, plan)
	return plan
}

func TestStickyMovesTheFewestPartitionsAmongEqualSubscribers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, true)
		before := ownersOf(t, scatter(t, members, partitions))
		after := ownersOf(t, assign.Sticky(members, partitions))

		kept, held := 0, make([]int, len(members))
		for p, m := range before {
			if now, wanted := after[p]; wanted {
				held[m]++
				if now == m {
					kept++
				}
			}
		}
		// At best, the larger shares go to the members that hold the most.
		slices.Sort(held)
		best := 0
		for i, n := range held {
			best += min(n, (len(after)+i)/len(members))
		}
		if kept != best {
			t.Fatalf("kept %d partitions in place; %d is possible", kept, best)
		}
	})
}

func TestCooperativeGroupSettlesInTwoRoundsWithoutDoubleOwners(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t, false)
		held := ownersOf(t, scatter(t, members, partitions))
		var plan assign.Plan
		for range 2 {
			plan = assign.Sticky(members, partitions)
			assign.Withhold(members, partitions, plan)
			next := ownersOf(t, plan)
			for p, m := range next {
				if holder, isHeld := held[p]; isHeld && holder != m {
					t.Fatalf("%v went to member %d while member %d held it", p, m, holder)
				}
			}
			adopt(members, plan)
			held = next
		}
		checkComplete(t, members, partitions, plan)
		checkBalanced(t, members, plan)
	})
}

// largeGroup spreads 10,000 partitions over 100 topics. Each member subscribes
// to each topic with the given probability.
func largeGroup(size int, probability float64) ([]assign.Member, map[string]int32) {
	random := rand.New(rand.NewPCG(1, 2))
	partitions := map[string]int32{}
	members := make([]assign.Member, size)
	for t := range 100 {
		topic := fmt.Sprint("topic-", t)
		partitions[topic] = 100
		for m := range members {
			members[m].ID = fmt.Sprint("member-", m)
			if random.Float64() < probability {
				members[m].Topics = append(members[m].Topics, topic)
			}
		}
	}
	return members, partitions
}

func TestStickyBalancesALargeGroupWithDifferingSubscriptions(t *testing.T) {
	members, partitions := largeGroup(60, 0.05)
	adopt(members[:20], assign.Sticky(members[:20], partitions))
	plan := assign.Sticky(members, partitions)
	checkComplete(t, members, partitions, plan)
	checkBalanced(t, members, plan)
}

func BenchmarkSticky(b *testing.B) {
	for _, probability := range []float64{1, 0.5, 0.03} {
		for _, owners := range []int{0, 1, 250, 499} {
			b.Run(fmt.Sprintf("subscribed=%v/owners=%d", probability, owners), func(b *testing.B) {
				members, partitions := largeGroup(500, probability)
				adopt(members[:owners], assign.Sticky(members[:owners], partitions))
				for b.Loop() {
					assign.Withhold(members, partitions, assign.Sticky(members, partitions))
				}
			})
		}
	}
}
