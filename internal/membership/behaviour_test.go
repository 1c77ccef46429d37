package membership_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/protocol"
)

// brisk keeps tests on a real clock short.
const brisk = 50 * time.Millisecond

func using(assignors ...group.Assignor) group.Config {
	return group.Config{Assignors: assignors, HeartbeatInterval: brisk}
}

func serverSide(assignor string) group.Config {
	return group.Config{Protocol: group.Consumer, ServerAssignor: assignor, HeartbeatInterval: brisk}
}

func start(t *testing.T) (*testcluster.Cluster, *crew) {
	t.Parallel()
	cluster := testcluster.Start(t)
	return cluster, newCrew(t, cluster.Config(), cluster.Group(t))
}

// startFor is start for a test whose members have the protocol of cfg.
func startFor(t *testing.T, cfg group.Config) (*testcluster.Cluster, *crew) {
	cluster, crew := start(t)
	if cfg.Protocol == group.Consumer {
		cluster.Need(t, testcluster.ConsumerProtocol)
	}
	return cluster, crew
}

func underBothProtocols(t *testing.T, test func(*testing.T, *testcluster.Cluster, *crew, group.Config)) {
	t.Parallel()
	for name, cfg := range map[string]group.Config{"classic": using(), "kip848": serverSide("")} {
		t.Run(name, func(t *testing.T) {
			cluster, crew := startFor(t, cfg)
			test(t, cluster, crew, cfg)
		})
	}
}

func TestBehaviourMembersShareAndTakeOverPartitions(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		cfg   group.Config
		eager bool
	}{
		"cooperative-sticky": {using(), false},
		"range":              {using(group.Range()), true},
		"roundrobin":         {using(group.RoundRobin()), true},
		"sticky":             {using(group.Sticky()), true},
		"kip848 uniform":     {serverSide("uniform"), false},
		"kip848 range":       {serverSide("range"), false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			cluster, crew := startFor(t, test.cfg)
			topic := cluster.Topic(t, 6)
			a := crew.hire("a", test.cfg, topic)
			crew.settle(6, a)
			b := crew.hire("b", test.cfg, topic)
			crew.settle(6, a, b)

			want := 3
			if test.eager {
				want = 6
			}
			if got := a.history(); len(got.Revoked) != want || got.Eager != test.eager {
				t.Errorf("a gave up %v (Eager %v), want %d partitions", got.Revoked, got.Eager, want)
			}
			c := crew.hire("c", test.cfg, topic)
			crew.settle(6, a, b, c)
			a.leave()
			crew.settle(6, b, c)
			if lost := slices.Concat(a.history().Lost, b.history().Lost, c.history().Lost); len(lost) > 0 {
				t.Errorf("planned rebalances lost %v", lost)
			}
		})
	}
}

func TestBehaviourEagerStickyReturnsPartitionsToTheirOwners(t *testing.T) {
	cluster, crew := start(t)
	topic, cfg := cluster.Topic(t, 12), using(group.Sticky())
	a, b, c := crew.hire("a", cfg, topic), crew.hire("b", cfg, topic), crew.hire("c", cfg, topic)
	crew.settle(12, a, b, c)
	had := map[*worker][]partition{b: b.holds(), c: c.holds()}
	a.leave()
	crew.settle(12, b, c)
	for w, partitions := range had {
		for _, tp := range partitions {
			if !slices.Contains(w.holds(), tp) {
				t.Errorf("%v moved away from %s", tp, w.name)
			}
		}
	}
}

func TestBehaviourAPartitionMovesOnlyAfterItsRelease(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		topic, ctx := cluster.Topic(t, 2), testContext(t)
		a := crew.hire("a", cfg, topic)
		crew.settle(2, a)
		a.cling()
		b := crew.hire("b", cfg, topic)
		revoked := a.awaitRevoked()

		// A third member comes and goes without waiting for the release.
		c := crew.hire("c", cfg, topic)
		eventually(t, "c to join", func() bool { return c.Status().State == group.Stable })
		c.leave()

		if err := a.Commit(ctx, at(7, revoked...)); err != nil {
			t.Fatalf("committing a revoked partition before its release: %v", err)
		}
		a.letGo()
		crew.settle(2, a, b)
		got, err := b.Committed(ctx, revoked)
		if diff := cmp.Diff(at(7, revoked...), got); err != nil || diff != "" {
			t.Errorf("the next owner starts from: %s (error %v)", diff, err)
		}
		if err := a.Commit(ctx, at(8, b.holds()...)); !errors.Is(err, membership.ErrNotOwned) {
			t.Errorf("committing another member's partition gave %v", err)
		}
	})
}

func TestBehaviourAMemberThatNeverReleasesIsDroppedAndComesBack(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]group.Config{"cooperative": using(), "eager": using(group.Range()), "kip848": serverSide("")} {
		t.Run(name, func(t *testing.T) {
			cluster, crew := startFor(t, cfg)
			topic, stuckCfg := cluster.Topic(t, 2), cfg
			stuckCfg.RebalanceTimeout = time.Second
			stuck, _ := crew.member("stuck", stuckCfg)
			stuck.Subscribe([]string{topic})
			var first membership.Change
			eventually(t, "an assignment", func() bool { first, _ = stuck.Take(); return len(first.Assigned) == 2 })

			b := crew.hire("b", cfg, topic)
			crew.settle(2, b)
			eventually(t, "the stuck member to drop out", func() bool { return stuck.Status().State == group.Joining })
			if change, _ := stuck.Take(); len(change.Lost) != 2 || change.Cause == nil || len(change.Revoked)+len(change.Assigned) > 0 {
				t.Fatalf("the stuck member is told %+v, want two partitions lost", change)
			}

			var second membership.Change
			eventually(t, "a new assignment", func() bool { second, _ = stuck.Take(); return len(second.Assigned) == 1 })
			stale := offsets{second.Assigned[0]: {Offset: 1}}
			if err := stuck.CommitTenures(testContext(t), stale, nil, map[partition]uint64{second.Assigned[0]: first.Tenure}); !errors.Is(err, membership.ErrNotOwned) {
				t.Errorf("committing work from before the loss gave %v", err)
			}
		})
	}
}

func TestBehaviourAMemberFollowsItsSubscription(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		first, second := cluster.Topic(t, 2), cluster.Topic(t, 3)
		a := crew.hire("a", cfg, first)
		crew.settle(2, a)
		a.Subscribe([]string{second, first, first})
		crew.settle(5, a)
		a.Subscribe([]string{second})
		crew.settle(3, a)
		a.Subscribe(nil)
		eventually(t, "a to leave", func() bool { return a.Status().State == group.Idle && a.Status().MemberID == "" })
		if got := a.history(); len(got.Revoked) != 5 || len(got.Lost) > 0 {
			t.Errorf("revoked %v and lost %v, want each partition revoked once", got.Revoked, got.Lost)
		}
		a.Subscribe([]string{first})
		crew.settle(2, a)
	})
}

func TestBehaviourATopicDroppedAndTakenUpAgainDuringItsRevocationComesBack(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		topic := cluster.Topic(t, 2)
		a := crew.hire("a", cfg, topic)
		crew.settle(2, a)
		a.cling()
		a.Subscribe(nil)
		a.awaitRevoked()
		a.Subscribe([]string{topic})
		a.letGo()
		crew.settle(2, a)
	})
}

func grow(t *testing.T, cluster *testcluster.Cluster, topic string, partitions int) {
	t.Helper()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: int32(partitions)}}
	if code := cluster.Do(t, request).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode; code != 0 {
		t.Fatal(protocol.Error(code))
	}
	cluster.AwaitTopic(t, topic, partitions)
}

func remove(t *testing.T, cluster *testcluster.Cluster, topic string) {
	t.Helper()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}
	if code := cluster.Do(t, request).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode; code != 0 {
		t.Fatal(protocol.Error(code))
	}
}

func TestBehaviourTheGroupFollowsTopicsThatOnlyAFollowerReads(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		crew.config.Metadata.Expiry = 200 * time.Millisecond
		leader := crew.hire("leader", cfg, cluster.Topic(t, 1))
		crew.settle(1, leader)
		topic := cluster.Name(t)
		follower := crew.hire("follower", cfg, topic)
		crew.settle(0, follower)

		cluster.CreateTopic(t, topic, 2)
		crew.settle(2, follower)
		grow(t, cluster, topic, 4)
		crew.settle(4, follower)
		remove(t, cluster, topic)
		crew.settle(0, follower)
		cluster.CreateTopic(t, topic, 3)
		crew.settle(3, follower)
	})
}

func TestBehaviourATopicMadeAgainWaitsForTheReleaseOfItsNamesake(t *testing.T) {
	cluster, crew := startFor(t, serverSide(""))
	topic := cluster.Topic(t, 1)
	a := crew.hire("a", serverSide(""), topic)
	crew.settle(1, a)
	a.cling()
	remove(t, cluster, topic)
	a.awaitRevoked()
	cluster.CreateTopic(t, topic, 2)
	a.letGo()
	crew.settle(2, a)
}

func static(cfg group.Config, id string) group.Config {
	cfg.InstanceID = id
	return cfg
}

func TestBehaviourAStaticMemberRestartsWithoutDisturbingTheOthers(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		topic := cluster.Topic(t, 4)
		workers := []*worker{crew.hire("a", static(cfg, "a"), topic)}
		crew.settle(4, workers...)
		workers = append(workers, crew.hire("b", static(cfg, "b"), topic))
		crew.settle(4, workers...)

		for i, old := range slices.Clone(workers) { // the leader, then a follower
			other := workers[1-i]
			had, before := old.holds(), other.history()
			old.leave()
			workers[i] = crew.hire(old.name, static(cfg, old.name), topic)
			crew.settle(4, workers...)
			if diff := cmp.Diff(had, workers[i].holds()); diff != "" {
				t.Errorf("%s came back to other partitions: %s", old.name, diff)
			}
			if diff := cmp.Diff(before, other.history()); diff != "" {
				t.Errorf("%s was disturbed: %s", other.name, diff)
			}
		}
	})
}

func TestBehaviourAStaticMemberThatRestartsWithAnotherTopicGetsIt(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		first, second := cluster.Topic(t, 1), cluster.Topic(t, 2)
		leader := crew.hire("leader", cfg, cluster.Topic(t, 1))
		crew.settle(1, leader)
		a := crew.hire("a", static(cfg, "a"), first)
		crew.settle(1, a)
		a.leave()
		crew.settle(3, crew.hire("a", static(cfg, "a"), first, second))
	})
}

func TestBehaviourOfTwoMembersWithOneInstanceIDOneStops(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		topic := cluster.Topic(t, 1)
		first := crew.hire("first", static(cfg, "twin"), topic)
		crew.settle(1, first)
		// A crew of its own: until its next heartbeat, a fenced member cannot know.
		second := newCrew(t, crew.config, crew.group).hire("second", static(cfg, "twin"), topic)

		loser, winner, want := first, second, protocol.ErrFencedInstanceID
		if cfg.Protocol == group.Consumer {
			loser, winner, want = second, first, protocol.ErrUnreleasedInstanceID
		}
		err := loser.awaitErr()
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		mustMention(t, err, crew.group)
		eventually(t, "the loser to hold nothing", func() bool { return len(loser.holds()) == 0 })
		loser.leave()
		winner.crew.settle(1, winner)
		if err := winner.Commit(testContext(t), at(1, winner.holds()...)); err != nil {
			t.Error(err)
		}
	})
}

func TestBehaviourARollingDeployMovesAGroupFromEagerToCooperative(t *testing.T) {
	cluster, crew := start(t)
	topic := cluster.Topic(t, 6)
	workers := []*worker{crew.hire("a", using(group.Range()), topic), crew.hire("b", using(group.Range()), topic)}
	crew.settle(6, workers...)
	for _, cfg := range []group.Config{using(group.CooperativeSticky(), group.Range()), using()} {
		for i, old := range slices.Clone(workers) {
			old.leave()
			workers[i] = crew.hire(old.name, cfg, topic)
			crew.settle(6, workers...)
		}
		if got := workers[1].Status().Assignor; got != "cooperative-sticky" {
			t.Fatalf("after the deploy the group uses %s", got)
		}
	}
	if workers[0].history().Eager {
		t.Error("a member of the second deploy still rebalances eagerly")
	}
}

func TestBehaviourAnAssignorThatTheGroupCannotUseIsAnError(t *testing.T) {
	cluster, crew := start(t)
	topic := cluster.Topic(t, 1)
	crew.settle(1, crew.hire("a", using(group.Range()), topic))
	err := crew.hire("b", using(), topic).awaitErr()
	if !errors.Is(err, protocol.ErrInconsistentGroupProtocol) {
		t.Errorf("got %v", err)
	}
	mustMention(t, err, crew.group, "cooperative-sticky")

	cluster.Need(t, testcluster.ConsumerProtocol)
	err = newCrew(t, crew.config, cluster.Group(t)).hire("c", serverSide("fancy"), topic).awaitErr()
	if !errors.Is(err, protocol.ErrUnsupportedAssignor) {
		t.Errorf("got %v", err)
	}
	mustMention(t, err, "fancy")
}

// custom is an assignor of a user's own, whose members bid for partitions.
type custom struct {
	bid    string
	assign func([]group.Subscription, map[string]int32) (map[string]group.Assignment, error)
}

func (custom) Name() string                              { return "custom" }
func (custom) Cooperative() bool                         { return true }
func (c custom) UserData(group.Assignment, int32) []byte { return []byte(c.bid) }
func (c custom) Assign(members []group.Subscription, partitions map[string]int32) (map[string]group.Assignment, error) {
	return c.assign(members, partitions)
}

func TestBehaviourAUsersAssignorDecides(t *testing.T) {
	cluster, crew := start(t)
	topic := cluster.Topic(t, 2)
	toHighestBidder := func(members []group.Subscription, _ map[string]int32) (map[string]group.Assignment, error) {
		winner := slices.MaxFunc(members, func(a, b group.Subscription) int { return slices.Compare(a.UserData, b.UserData) })
		return map[string]group.Assignment{winner.MemberID: {topic: {1, 0}}}, nil
	}
	low := crew.hire("low", using(custom{"1", toHighestBidder}), topic)
	crew.settle(2, low)
	crew.settle(2, crew.hire("high", using(custom{"2", toHighestBidder}), topic))
	crew.settle(0, low)
}

func TestBehaviourABrokenAssignorStopsItsMember(t *testing.T) {
	cluster, crew := start(t)
	topic := cluster.Topic(t, 2)
	for want, result := range map[string]func(id string) map[string]group.Assignment{
		"twice":              func(id string) map[string]group.Assignment { return map[string]group.Assignment{id: {topic: {0, 0}}} },
		"does not exist":     func(id string) map[string]group.Assignment { return map[string]group.Assignment{id: {topic: {2}}} },
		"does not subscribe": func(id string) map[string]group.Assignment { return map[string]group.Assignment{id: {"other": {0}}} },
		"not a member":       func(string) map[string]group.Assignment { return map[string]group.Assignment{"ghost": {topic: {0}}} },
		"out of ideas":       nil,
	} {
		w := crew.hire("a", using(custom{assign: func(members []group.Subscription, _ map[string]int32) (map[string]group.Assignment, error) {
			if result == nil {
				return nil, errors.New("out of ideas")
			}
			return result(members[0].MemberID), nil
		}}), topic)
		mustMention(t, w.awaitErr(), `"custom"`, want)
	}
}

func TestBehaviourTheDefaultClientIDNamesGroupHostAndStart(t *testing.T) {
	cluster, crew := start(t)
	before := time.Now().Truncate(time.Second)
	w := crew.hire("", using(), cluster.Topic(t, 1))
	crew.settle(1, w)

	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{crew.group}
	seen := cluster.Coordinator(t, crew.group).Do(t, request).(*kmsg.DescribeGroupsResponse).Groups[0].Members[0].ClientID
	host, _ := os.Hostname()
	shape := fmt.Sprintf(`^%s-%s-(\d{8}T\d{6}Z)-[a-z0-9]{8}$`, crew.group, regexp.MustCompile(`[^a-zA-Z0-9-]`).ReplaceAllString(host, "."))
	match := regexp.MustCompile(shape).FindStringSubmatch(seen)
	if match == nil || seen != w.ClientID() {
		t.Fatalf("the broker sees %q and the member says %q; want %s", seen, w.ClientID(), shape)
	}
	if started, err := time.Parse("20060102T150405Z", match[1]); err != nil || started.Before(before) || started.After(time.Now()) {
		t.Errorf("the id gives the start as %v (error %v)", started, err)
	}
	if other := core.NewClientID(crew.group); other == seen {
		t.Errorf("the id %q came twice", seen)
	}
}
