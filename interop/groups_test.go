package interop_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

// A groupMode is one way to run a group, as each client spells it.
type groupMode struct {
	name  string
	ottla group.Config
	java  []string
	franz []kgo.Opt
}

func classicMode(assignor group.Assignor, javaClass string, franz kgo.GroupBalancer) groupMode {
	return groupMode{
		name:  assignor.Name(),
		ottla: group.Config{Assignors: []group.Assignor{assignor}},
		java:  []string{"partition.assignment.strategy=org.apache.kafka.clients.consumer." + javaClass},
		franz: []kgo.Opt{kgo.Balancers(franz)},
	}
}

func kip848Mode(assignor string, franz kgo.GroupBalancer) groupMode {
	return groupMode{
		name:  "kip848-" + assignor,
		ottla: group.Config{Protocol: group.Consumer, ServerAssignor: assignor},
		java:  []string{"group.protocol=consumer", "group.remote.assignor=" + assignor},
		franz: []kgo.Opt{kgo.Balancers(franz), kgo.ServerSideBalancer()},
	}
}

func classicModes() []groupMode {
	return []groupMode{
		classicMode(group.Range(), "RangeAssignor", kgo.RangeBalancer()),
		classicMode(group.RoundRobin(), "RoundRobinAssignor", kgo.RoundRobinBalancer()),
		classicMode(group.Sticky(), "StickyAssignor", kgo.StickyBalancer()),
		classicMode(group.CooperativeSticky(), "CooperativeStickyAssignor", kgo.CooperativeStickyBalancer()),
	}
}

// One JVM serves all the Java members, since starting it takes longer than any case.
func TestOurMembersShareGroupsWithOtherClients(t *testing.T) {
	cluster, jvm := realKafka(t), startJava(t, "testdata/GroupPeers.java")
	modes := append(classicModes(), kip848Mode("uniform", kgo.CooperativeStickyBalancer()), kip848Mode("range", kgo.RangeBalancer()))
	for _, mode := range modes {
		t.Run(mode.name+" with Java", func(t *testing.T) {
			takeTurnsLeading(t, cluster, mode, func(g *mixedGroup) *mixedMember { return g.joinJava(jvm, mode.java...) })
		})
		t.Run(mode.name+" with franz-go", func(t *testing.T) {
			takeTurnsLeading(t, cluster, mode, func(g *mixedGroup) *mixedMember { return g.joinFranz(mode.franz...) })
		})
	}
	for _, mode := range classicModes() {
		t.Run(mode.name+" has Java's bytes", func(t *testing.T) { compareBytesWithJava(t, cluster, jvm, mode) })
	}
	for _, old := range oldClients(jvm) {
		t.Run("a rolling deploy replaces "+old.name+" and is rolled back", func(t *testing.T) { moveAndRollBack(t, cluster, old) })
	}
	for _, assignor := range []group.Assignor{group.CooperativeSticky(), group.Range()} {
		t.Run("a rolling deploy changes the protocol from "+assignor.Name(), func(t *testing.T) { changeProtocol(t, cluster, assignor) })
	}
}

// takeTurnsLeading has each side lead a rebalance in which the other both gains
// and gives up partitions. The oldest member of a classic group leads it.
func takeTurnsLeading(t *testing.T, cluster *testcluster.Cluster, mode groupMode, joinPeer func(*mixedGroup) *mixedMember) {
	t.Parallel()
	g := newMixedGroup(t, cluster, mode.ottla.Protocol == group.Consumer)
	requireLeader := func(ours *mixedMember, want bool) {
		t.Helper()
		if status := ours.ottla.Status().Group; !g.kip848 && (status.Leader != want || status.Assignor != mode.name) {
			t.Fatalf("our member is %+v; want Leader: %v", status, want)
		}
	}
	peer := joinPeer(g)
	g.settle()
	ours := g.joinOttla(mode.ottla)
	g.settle()
	third := g.joinOttla(mode.ottla)
	g.settle()
	requireLeader(ours, false)
	requireLeader(third, false)

	peer.leave()
	third.leave()
	g.settle()
	joinPeer(g)
	g.settle()
	joinPeer(g)
	g.settle()
	requireLeader(ours, true)
}

// compareBytesWithJava gives a Java member and one of ours the same history in
// two groups, each as the leader, and compares what the broker then holds.
func compareBytesWithJava(t *testing.T, cluster *testcluster.Cluster, jvm *background, mode groupMode) {
	t.Parallel()
	theirs := newMixedGroup(t, cluster, false)
	ours := *theirs
	ours.name = cluster.Group(t)
	describeAlone := func(g *mixedGroup) kmsg.DescribeGroupsResponseGroupMember {
		g.awaitShares(mixedPartitions)
		return g.describeClassic().Members[0]
	}
	compare := func(when string) {
		want, got := describeAlone(theirs), describeAlone(&ours)
		if mode.name == "roundrobin" {
			// It has no use for a rack, so for kafka-go's sake Ottla sends only the fields of version 0.
			var subscription kmsg.ConsumerMemberMetadata
			if err := subscription.ReadFrom(want.ProtocolMetadata); err != nil {
				t.Fatal(err)
			}
			subscription.Version = 0
			want.ProtocolMetadata = subscription.AppendTo(nil)
		}
		if !bytes.Equal(got.ProtocolMetadata, want.ProtocolMetadata) {
			t.Errorf("the subscription %s is\n%x, and Java's is\n%x", when, got.ProtocolMetadata, want.ProtocolMetadata)
		}
		if !bytes.Equal(got.MemberAssignment, want.MemberAssignment) {
			t.Errorf("the assignment %s is\n%x, and Java's is\n%x", when, got.MemberAssignment, want.MemberAssignment)
		}
	}
	theirs.joinJava(jvm, append(mode.java, "client.rack=north")...)
	mode.ottla.Rack = "north"
	ours.joinOttla(mode.ottla)
	compare("at first")

	// A visitor that reads another topic causes rebalances and moves nothing.
	other := cluster.Topic(t, 1)
	for _, g := range []*mixedGroup{theirs, &ours} {
		visitor, _ := g.joinBare(mode.ottla, other)
		if err := visitor.Close(context.Background()); err != nil {
			t.Fatal(err)
		}
	}
	compare("after two rebalances")
}

// changeProtocol relies on Kafka, which converts a live group and translates
// for its remaining classic members.
func changeProtocol(t *testing.T, cluster *testcluster.Cluster, from group.Assignor) {
	t.Parallel()
	g := newMixedGroup(t, cluster, false)
	classic := group.Config{Assignors: []group.Assignor{from}}
	fleet := []*mixedMember{g.joinOttla(classic), g.joinOttla(classic)}
	g.settle()
	g.kip848 = true
	for _, old := range fleet {
		g.joinOttla(group.Config{Protocol: group.Consumer})
		g.settle()
		old.leave()
		g.settle()
	}
}
