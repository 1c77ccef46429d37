package ottla_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// inRacks runs a test on three nodes in the racks "0", "1" and "2", with a topic "t" whose partitions are on these nodes.
func inRacks(t *testing.T, replicas [][]int32, test func(*testing.T, *brokertest.Cluster, *ottla.Client)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{Nodes: 3, InMemory: true, NodeSettings: map[int32]map[string]string{
			0: {"broker.rack": "0"}, 1: {"broker.rack": "1"}, 2: {"broker.rack": "2"},
		}})
		cfg := cluster.ClientConfig()
		cfg.Metadata.Expiry = 10 * time.Second
		client, err := ottla.Connect(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		topic := admin.NewTopic{Name: "t", Assignment: replicas, Configs: map[string]string{"min.insync.replicas": "1"}}
		if err := admin.New(client).CreateTopics(t.Context(), topic); err != nil {
			t.Fatal(err)
		}
		test(t, cluster, client)
	})
}

// joinFromEachRack returns a function that checks the partitions of each member, and returns the group's generation.
func joinFromEachRack(t *testing.T, cluster *brokertest.Cluster, client *ottla.Client, membership group.Config) func(want string) int32 {
	var members []*consumer.Consumer
	for rack := range 3 {
		c, err := consumer.New(client, consumer.Config{Group: "g", Topics: []string{"t"}, Rack: fmt.Sprint(rack), Membership: membership})
		if err != nil {
			t.Fatal(err)
		}
		members = append(members, c)
		go func() { _ = c.Run(t.Context(), func(context.Context, consumer.Message) error { return nil }) }()
	}
	return func(want string) int32 {
		t.Helper()
		time.Sleep(time.Minute)
		cluster.WaitForGroup("g", len(members))
		shares := make([][]int32, len(members))
		for i, c := range members {
			for _, p := range c.Status().Partitions {
				shares[i] = append(shares[i], p.Partition)
			}
		}
		if got := fmt.Sprint(shares); got != want {
			t.Fatalf("the members in the three racks have %s, want %s", got, want)
		}
		return members[0].Status().Group.Generation
	}
}

func TestMembersGetThePartitionsInTheirRacksAndFollowAReassignment(t *testing.T) {
	for _, assignor := range []group.Assignor{group.CooperativeSticky(), group.Sticky(), group.Range()} {
		t.Run(assignor.Name(), func(t *testing.T) {
			inRacks(t, [][]int32{{2}, {0}, {1}, {1}, {2}, {0}}, func(t *testing.T, cluster *brokertest.Cluster, client *ottla.Client) {
				expect := joinFromEachRack(t, cluster, client, group.Config{Assignors: []group.Assignor{assignor}})
				expect("[[1 5] [2 3] [0 4]]")
				swap := map[metadata.TopicPartition][]int32{{Topic: "t", Partition: 0}: {0}, {Topic: "t", Partition: 1}: {2}}
				if err := admin.New(client).Reassign(t.Context(), swap); err != nil {
					t.Fatal(err)
				}
				expect("[[0 5] [2 3] [1 4]]")
			})
		})
	}
}

func TestMatchingLeadersIsNotDisturbedByANodeThatStops(t *testing.T) {
	inRacks(t, [][]int32{{1, 0, 2}, {2, 1, 0}, {0, 2, 1}}, func(t *testing.T, cluster *brokertest.Cluster, client *ottla.Client) {
		expect := joinFromEachRack(t, cluster, client, group.Config{RackMatch: group.MatchLeader})
		before := expect("[[2] [0] [1]]")
		cluster.StopNode(1)
		if after := expect("[[2] [0] [1]]"); after != before {
			t.Errorf("the group went from generation %d to %d", before, after)
		}
	})
}

func TestRecordsWithoutKeysStayInTheProducersRackWhileItWorks(t *testing.T) {
	inRacks(t, [][]int32{{0}, {1}, {2}, {0}, {1}, {2}}, func(t *testing.T, cluster *brokertest.Cluster, client *ottla.Client) {
		used := func(p *producer.Producer, key func(int) []byte) (partitions []int32) {
			for i := range 80 {
				receipt, err := p.Send(t.Context(), ottla.Record{Topic: "t", Key: key(i), Value: make([]byte, 16<<10)})
				if err != nil {
					t.Fatal(err)
				}
				partitions = append(partitions, receipt.Partition)
			}
			return slices.Compact(slices.Sorted(slices.Values(partitions)))
		}
		none, numbered := func(int) []byte { return nil }, func(i int) []byte { return fmt.Append(nil, i) }
		local, localErr := producer.New(client, producer.Config{Rack: "1"})
		elsewhere, err := producer.New(client, producer.Config{Rack: "9"})
		if err := errors.Join(localErr, err); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(used(local, none), used(local, numbered), len(used(elsewhere, none)) > 2)
		cluster.StopNode(1)
		time.Sleep(time.Minute)
		got += fmt.Sprint(" ", len(used(local, none)) > 1)
		cluster.StartNode(1)
		time.Sleep(time.Minute)
		used(local, none) // The run on another rack's partition ends first.
		got += fmt.Sprint(" ", used(local, none))
		if want := "[1 4] [0 1 2 3 4 5] true true [1 4]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
