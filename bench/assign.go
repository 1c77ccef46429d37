package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/assign"
)

func init() {
	register("assign", "one round of the cooperative-sticky assignor, beside franz-go's", benchAssign)
}

// assignCase is a group as its leader finds it. Both sides are timed from the
// decoded subscriptions to the plan, with moving partitions held back.
type assignCase struct {
	members    []assign.Member
	partitions map[string]int32
}

func benchAssign(ctx context.Context, e *env) error {
	partitions := e.size(10_000, 1000)
	members := e.size(500, 50)
	rounds := e.size(41, 3)
	e.printf("%d partitions, %d members; median of %d rounds\n\n", partitions, members, rounds)
	rows := []string{"topics\tsubscriptions\tevent\tottla\tfranz-go\tfranz-go / ottla\tmoved: ottla\tfranz-go"}
	shapes := []struct {
		topics int
		share  float64 // of the topics that each member subscribes to
	}{{1, 1}, {100, 1}, {100, 0.5}, {100, 0.1}}
	events := []struct {
		name   string
		before int // members before the rebalance
	}{{"new group", 0}, {"one joins", members - 1}, {"one leaves", members + 1}, {"group doubles", members / 2}}

	for _, shape := range shapes {
		for _, event := range events {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			c := newAssignCase(partitions, shape.topics, shape.share, event.before, members)
			ours, theirs, err := c.race(rounds)
			if err != nil {
				return err
			}
			rows = append(rows, fmt.Sprintf("%d\t%.0f%%\t%s\t%v\t%v\t%.1fx\t%d\t%d", shape.topics, 100*shape.share, event.name,
				ours.time.Round(time.Microsecond), theirs.time.Round(time.Microsecond),
				float64(theirs.time)/float64(ours.time), ours.moved, theirs.moved))
		}
	}
	e.table(rows...)
	return nil
}

func newAssignCase(partitions, topics int, share float64, before, after int) assignCase {
	random := rand.New(rand.NewPCG(1, 2))
	c := assignCase{members: make([]assign.Member, max(before, after)), partitions: map[string]int32{}}
	for t := range topics {
		topic := fmt.Sprintf("topic-%03d", t)
		c.partitions[topic] = int32(partitions / topics)
		for m := range c.members {
			c.members[m].ID = fmt.Sprintf("member-%04d", m)
			if random.Float64() < share || m == t%after {
				// A copy, as off the wire: shared strings would compare faster.
				c.members[m].Topics = append(c.members[m].Topics, strings.Clone(topic))
			}
		}
	}
	for m, owned := range assign.Sticky(c.members[:before], c.partitions) {
		c.members[m].Owned, c.members[m].Generation = owned, 1
	}
	c.members = c.members[:after]
	return c
}

type assignResult struct {
	time  time.Duration
	moved int // partitions taken from a member that is still there
}

func (c assignCase) race(rounds int) (ours, theirs assignResult, err error) {
	var times [2][]time.Duration
	results := [2]*assignResult{&ours, &theirs}
	for range rounds {
		for side, run := range []func() (assign.Plan, cost, error){c.runOttla, c.runFranz} {
			plan, spent, err := run()
			if err != nil {
				return ours, theirs, err
			}
			results[side].moved, err = c.check(plan)
			if err != nil {
				return ours, theirs, err
			}
			times[side] = append(times[side], spent.wall)
		}
	}
	ours.time, theirs.time = median(times[0]), median(times[1])
	return ours, theirs, nil
}

func (c assignCase) runOttla() (assign.Plan, cost, error) {
	subscriptions := make([]group.Subscription, len(c.members))
	for i, m := range c.members {
		subscriptions[i] = group.Subscription{MemberID: m.ID, Topics: m.Topics, Owned: m.Owned, Generation: m.Generation}
	}
	plan := make(assign.Plan, len(c.members))
	spent, err := measure(func() error {
		assignments, err := group.CooperativeSticky().Assign(subscriptions, c.partitions)
		for i, m := range c.members {
			plan[i] = assignments[m.ID]
		}
		assign.Withhold(c.members, c.partitions, plan)
		return err
	})
	return plan, spent, err
}

func (c assignCase) runFranz() (assign.Plan, cost, error) {
	sticky := kgo.CooperativeStickyBalancer()
	joined := make([]kmsg.JoinGroupResponseMember, len(c.members))
	for i, m := range c.members {
		joined[i] = kmsg.JoinGroupResponseMember{MemberID: m.ID, ProtocolMetadata: sticky.JoinGroupMetadata(m.Topics, m.Owned, m.Generation)}
	}
	balancer, _, err := sticky.MemberBalancer(joined)
	if err != nil {
		return nil, cost{}, err
	}
	var result kgo.IntoSyncAssignment
	spent, err := measure(func() (err error) {
		result, err = balancer.(kgo.GroupMemberBalancerOrError).BalanceOrError(c.partitions)
		return err
	})
	if err != nil {
		return nil, spent, err
	}
	byID, plan := result.(*kgo.BalancePlan).AsMemberIDMap(), make(assign.Plan, len(c.members))
	for i, m := range c.members {
		plan[i] = byID[m.ID]
	}
	return plan, spent, nil
}

// check makes sure that every partition is either given out once or on its way
// from its owner, and counts the latter.
func (c assignCase) check(plan assign.Plan) (moved int, err error) {
	seen := map[string][]int{}
	for topic, count := range c.partitions {
		seen[topic] = make([]int, count)
	}
	for i, m := range c.members {
		for topic, numbers := range plan[i] {
			for _, number := range numbers {
				seen[topic][number]++
			}
		}
		for topic, numbers := range m.Owned {
			for _, number := range numbers {
				if !slices.Contains(plan[i][topic], number) {
					seen[topic][number]++
					moved++
				}
			}
		}
	}
	for topic, counts := range seen {
		if number := slices.IndexFunc(counts, func(n int) bool { return n != 1 }); number >= 0 {
			return 0, fmt.Errorf("%s-%d is accounted for %d times", topic, number, counts[number])
		}
	}
	return moved, nil
}
