package interop_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

// rackNodes has the one node of each partition, in an order that no assignor would hit upon without racks. Node N is in "rack-N".
var rackNodes = [mixedPartitions]int32{2, 0, 1, 1, 2, 0}

func topicInRacks(t *testing.T, cluster *testcluster.Cluster) string {
	topic := admin.NewTopic{Name: cluster.Name(t), Configs: map[string]string{"min.insync.replicas": "1"}}
	for _, node := range rackNodes {
		topic.Assignment = append(topic.Assignment, []int32{node})
	}
	a := admin.New(connectOttla(t, cluster))
	if err := a.CreateTopics(testContext(t), topic); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.DeleteTopics(context.Background(), topic.Name) }) // Later tests stop the nodes that hold its only copies.
	cluster.AwaitTopic(t, topic.Name, mixedPartitions)
	return topic.Name
}

// assignByRack has each client lead a group with one member of each, all in different racks.
func assignByRack(t *testing.T, cluster *testcluster.Cluster) {
	jvm, topic := startJava(t, "testdata/GroupPeers.java"), topicInRacks(t, cluster)
	for _, assignor := range []struct {
		ours  group.Assignor
		franz kgo.GroupBalancer
		java  string
	}{
		{group.CooperativeSticky(), kgo.CooperativeStickyBalancer(), "CooperativeStickyAssignor"},
		{group.Range(), kgo.RangeBalancer(), "RangeAssignor"},
	} {
		for first, leader := range []string{"Ottla", "Java", "franz-go"} {
			t.Run(assignor.ours.Name()+" led by "+leader, func(t *testing.T) {
				g := &mixedGroup{t: t, cluster: cluster, name: cluster.Group(t), topic: topic}
				joins := []func(){
					func() { g.joinOttla(group.Config{Rack: "rack-0", Assignors: []group.Assignor{assignor.ours}}) },
					func() {
						g.joinJava(jvm, "client.rack=rack-1", "partition.assignment.strategy=org.apache.kafka.clients.consumer."+assignor.java)
					},
					func() { g.joinFranz(kgo.Rack("rack-2"), kgo.BalanceRacks(), kgo.Balancers(assignor.franz)) },
				}
				joins[first]()
				g.awaitShares(mixedPartitions)
				joins[(first+1)%3]()
				joins[(first+2)%3]()
				g.await(g.eachReadsItsOwnRack)
			})
		}
	}
}

func (g *mixedGroup) eachReadsItsOwnRack() error {
	described, local := g.describeClassic(), 0
	var shares []string
	for _, member := range described.Members {
		var subscription kmsg.ConsumerMemberMetadata
		if subscription.ReadFrom(member.ProtocolMetadata) != nil || subscription.Rack == nil {
			return fmt.Errorf("%s has no rack in a group that is %s", member.MemberID, described.State)
		}
		assignment, _ := kgo.ParseConsumerSyncAssignment(member.MemberAssignment)
		shares = append(shares, fmt.Sprint(*subscription.Rack, assignment[g.topic]))
		for _, partition := range assignment[g.topic] {
			if fmt.Sprint("rack-", rackNodes[partition]) == *subscription.Rack {
				local++
			}
		}
	}
	if described.State != "Stable" || local < mixedPartitions {
		return fmt.Errorf("the group is %s with %v", described.State, shares)
	}
	return nil
}

func produceByRack(t *testing.T, cluster *testcluster.Cluster) {
	ctx, topic := testContext(t), topicInRacks(t, cluster)
	p, err := producer.New(connectOttla(t, cluster), producer.Config{Rack: "rack-1"})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close(ctx)
	var used []int32
	for range 12 {
		receipt, err := p.Send(ctx, ottla.Record{Topic: topic, Value: make([]byte, 16<<10)})
		if err != nil {
			t.Fatal(err)
		}
		used = append(used, receipt.Partition)
	}
	if got := slices.Compact(slices.Sorted(slices.Values(used))); !slices.Equal(got, []int32{2, 3}) {
		t.Errorf("records went to the partitions %v", used)
	}
}
