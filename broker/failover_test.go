package broker_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// fleet is a test cluster of several nodes, whose topic t has one partition.
type fleet struct {
	*brokertest.Cluster
	t *testing.T
}

// onFleet runs a test in a bubble, with t on the given replicas.
func onFleet(t *testing.T, config brokertest.Config, replicas []int32, test func(*testing.T, fleet)) {
	synctest.Test(t, func(t *testing.T) {
		config.InMemory = true
		f := fleet{brokertest.Start(t, config), t}
		topic := topicRequest("t", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
		hasCode(t, "create", f.at(0).tryCreate(topic).ErrorCode, 0)
		test(t, f)
	})
}

func (f fleet) at(node int32) *rawClient { return connect(f.t, f.Dial, f.Addrs()[node]) }

func (f fleet) state() metadata.Partition { return f.Partition("t", 0) }

func (f fleet) leader() *rawClient { return f.at(f.state().Leader) }

// expect gives followers a second to do what they will.
func (f fleet) expect(leader int32, inSync ...int32) {
	f.t.Helper()
	time.Sleep(time.Second)
	p := f.state()
	equal(f.t, "leader", p.Leader, leader)
	equal(f.t, "ISR", slices.Sorted(slices.Values(p.InSync)), inSync)
}

func (w *rawClient) elect(kind int8) int16 {
	w.t.Helper()
	req := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	return do[*kmsg.ElectLeadersResponse](w, req).Topics[0].Partitions[0].ErrorCode
}

func TestEveryNodeCanCrashInTurnTheControllerIncluded(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 3}, []int32{0, 1, 2}, func(t *testing.T, f fleet) {
		var written []string
		for round := range 4 {
			before, crashed := f.state(), time.Now()
			f.CrashNode(before.Leader)
			if after := f.state(); after.LeaderEpoch <= before.LeaderEpoch || slices.Contains(after.InSync, before.Leader) || f.Controller() == before.Leader {
				t.Fatalf("after node %d crashed: %+v, controller %d", before.Leader, after, f.Controller())
			}
			written = append(written, fmt.Sprint(round))
			f.leader().produce("t", batchOf(written[round]))
			if waited := time.Since(crashed); waited > 10*time.Millisecond { // a follower that hears first tries again
				t.Errorf("timers held up the next write for %v", waited)
			}
			equal(t, "offline replicas", f.leader().describe("t").Partitions[0].OfflineReplicas, []int32{before.Leader})
			f.StartNode(before.Leader)
			equal(t, "replicas in sync", len(f.state().InSync), 3)
		}
		equal(t, "records", f.leader().values("t"), written)
	})
}

func TestTheLastInSyncReplicaStaysOnRecordAndIsWaitedFor(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 3}, []int32{1, 2}, func(t *testing.T, f fleet) {
		f.CrashNode(2)
		f.leader().produce("t", batchOf("only on 1"))
		f.CrashNode(1)
		f.StartNode(2)
		f.expect(-1, 1)
		hasCode(t, "metadata", f.at(2).describe("t").Partitions[0].ErrorCode, protocol.ErrLeaderNotAvailable)
		f.StartNode(1)
		f.expect(1, 1, 2)
		equal(t, "records", f.leader().values("t"), []string{"only on 1"})
	})
}

func TestOfMembersThatWentTogetherOneThatCrashedLeavesTheISR(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 2}, []int32{0, 1}, func(t *testing.T, f fleet) {
		f.leader().produce("t", batchOf("a"))
		f.CrashNode(0, 1)
		f.StartNode(0)
		f.expect(-1, 1)
		f.StartNode(1)
		f.expect(1, 0, 1)
		equal(t, "records", f.leader().values("t"), []string{"a"})
	})
}

func TestAnUncleanElectionNeedsTheSettingOrARequest(t *testing.T) {
	for name, allow := range map[string]func(*rawClient){
		"request": func(w *rawClient) { hasCode(w.t, "election", w.elect(1), 0) },
		"setting": func(w *rawClient) {
			req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "unclean.leader.election.enable", Value: kmsg.StringPtr("true")}},
			}}}
			hasCode(w.t, "alter", do[*kmsg.IncrementalAlterConfigsResponse](w, req).Resources[0].ErrorCode, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, brokertest.Config{Nodes: 3}, []int32{1, 2}, func(t *testing.T, f fleet) {
				f.leader().produce("t", batchOf("kept"))
				hasCode(t, "with a leader", f.at(0).elect(1), protocol.ErrElectionNotNeeded)
				f.CrashNode(2)
				f.leader().produce("t", batchOf("lost"))
				f.CrashNode(1)
				hasCode(t, "with no replica", f.at(0).elect(1), protocol.ErrEligibleLeadersNotAvailable)
				f.StartNode(2)
				f.expect(-1, 1)
				allow(f.at(2))
				f.expect(2, 2)
				equal(t, "records", f.leader().values("t"), []string{"kept"})
			})
		})
	}
}

func TestThePreferredLeaderReturnsOnRequestOrInTime(t *testing.T) {
	for enabled, leaderLater := range map[string]int32{"true": 1, "false": 2} {
		settings := pairs([]string{"auto.leader.rebalance.enable=" + enabled, "leader.imbalance.check.interval.seconds=20"})
		onFleet(t, brokertest.Config{Nodes: 3, Settings: settings}, []int32{1, 2, 0}, func(t *testing.T, f fleet) {
			f.StopNode(1)
			hasCode(t, "while it is away", f.at(2).elect(0), protocol.ErrPreferredLeaderNotAvailable)
			f.StartNode(1)
			hasCode(t, "once it is back", f.at(2).elect(0), 0)
			equal(t, "leader as another node has it", f.at(0).describe("t").Partitions[0].Leader, 1)
			hasCode(t, "again", f.at(2).elect(0), protocol.ErrElectionNotNeeded)

			f.StopNode(1)
			f.StartNode(1)
			f.expect(2, 0, 1, 2)
			time.Sleep(20 * time.Second)
			f.expect(leaderLater, 0, 1, 2)
		})
	}
}

func TestAStoppingNodeHandsOverWhileItStillServes(t *testing.T) {
	for enabled, stillLeads := range map[string]bool{"true": false, "false": true} {
		config := brokertest.Config{Nodes: 3, Settings: map[string]string{"controlled.shutdown.enable": enabled}}
		onFleet(t, config, []int32{1, 2, 0}, func(t *testing.T, f fleet) {
			// A node that has begun to stop no longer follows the store, so this shows what it knew by then.
			code := make(chan int16, 1)
			f.Intercept(func(call *brokertest.Call) {
				if _, ok := call.Request.(*kmsg.OffsetForLeaderEpochRequest); ok && call.Node == 1 {
					<-call.Context().Done()
					code <- call.Serve().(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0].ErrorCode
				}
			})
			f.at(1).send(&kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
				{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
			}})
			synctest.Wait()
			began := time.Now()
			f.StopNode(1)
			equal(t, "time taken", time.Since(began), 0)
			equal(t, "it led to its end", <-code == 0, stillLeads)
			f.expect(2, 0, 2)
		})
	}
}

func TestANodeThatLosesItsSessionResignsAndComesBack(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 3}, []int32{0, 1, 2}, func(t *testing.T, f fleet) {
		f.at(0).create("doomed", 3)
		f.leader().produce("t", batchOf("a"))
		parked, req := f.at(0), fetchRequest("t", 1)
		req.MaxWaitMillis = 60_000
		parked.send(req)
		synctest.Wait()

		f.Isolate(0)
		hasCode(t, "a parked fetch", receive[*kmsg.FetchResponse](parked, req).Topics[0].Partitions[0].ErrorCode, protocol.ErrNotLeaderOrFollower)
		f.expect(1, 1, 2)
		f.leader().produce("t", batchOf("b"))
		hasCode(t, "delete", f.at(2).delete("doomed"), 0)

		f.Heal(0)
		f.expect(1, 0, 1, 2)
		hasCode(t, "the deleted topic", f.at(0).describe("doomed").ErrorCode, protocol.ErrUnknownTopicOrPartition)
		hasCode(t, "election", f.at(0).elect(0), 0)
		f.expect(0, 0, 1, 2)
		equal(t, "records", f.at(0).values("t"), []string{"a", "b"})
	})
}

func (w *rawClient) reassign(replicas ...int32) int16 {
	w.t.Helper()
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}}}
	return do[*kmsg.AlterPartitionAssignmentsResponse](w, req).Topics[0].Partitions[0].ErrorCode
}

func (w *rawClient) moving() (replicasAddingRemoving [][]int32) {
	w.t.Helper()
	for _, topic := range do[*kmsg.ListPartitionReassignmentsResponse](w, kmsg.NewPtrListPartitionReassignmentsRequest()).Topics {
		p := topic.Partitions[0]
		replicasAddingRemoving = append(replicasAddingRemoving, p.Replicas, p.AddingReplicas, p.RemovingReplicas)
	}
	return replicasAddingRemoving
}

func TestAReassignmentWaitsForANodeThatIsAwayAndCanBeCancelled(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 4}, []int32{0, 1}, func(t *testing.T, f fleet) {
		f.leader().produce("t", batchOf("a"))
		w := f.at(2)
		hasCode(t, "nothing to cancel", w.reassign(), protocol.ErrNoReassignmentInProgress)
		hasCode(t, "an unknown node", w.reassign(2, 9), protocol.ErrInvalidReplicaAssignment)
		f.StopNode(3)
		hasCode(t, "start", w.reassign(3, 2), 0)
		f.expect(0, 0, 1, 2)
		equal(t, "under way", f.at(1).moving(), [][]int32{{3, 2, 0, 1}, {3, 2}, {0, 1}})
		hasCode(t, "cancel", w.reassign(), 0)
		f.expect(0, 0, 1)

		hasCode(t, "start again", w.reassign(3, 2), 0)
		f.CrashNode(0) // the leader and the controller
		f.StartNode(3)
		time.Sleep(time.Second)
		equal(t, "replicas", f.state().Replicas, []int32{3, 2})
		equal(t, "under way", w.moving(), nil)
		equal(t, "records", f.leader().values("t"), []string{"a"})
		f.StartNode(0)
		for node, want := range []int{0, 0, 1, 1} {
			dirs := do[*kmsg.DescribeLogDirsResponse](f.at(int32(node)), &kmsg.DescribeLogDirsRequest{Version: 3}).Dirs
			equal(t, fmt.Sprint("topics on node ", node), len(dirs[0].Topics), want)
		}
	})
}

func TestTopicsAreMadeGrownAndDeletedWhileANodeIsAway(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 3}, []int32{2, 0, 1}, func(t *testing.T, f fleet) {
		f.at(0).create("doomed", 2)
		f.leader().produce("t", batchOf("of the first t"))
		f.CrashNode(2)
		w := f.at(1)
		hasCode(t, "delete", w.delete("doomed"), 0)
		hasCode(t, "delete", w.delete("t"), 0)
		w.create("t", 1)
		grow := &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 3}}}
		hasCode(t, "grow", do[*kmsg.CreatePartitionsResponse](w, grow).Topics[0].ErrorCode, 0)
		f.leader().produce("t", batchOf("of the second t"))

		f.Restart()
		for index := range int32(3) {
			equal(t, "replicas in sync", len(f.Partition("t", index).InSync), 3)
		}
		held := do[*kmsg.DescribeLogDirsResponse](f.at(2), &kmsg.DescribeLogDirsRequest{Version: 3}).Dirs[0].Topics
		if len(held) != 1 || len(held[0].Partitions) != 3 {
			t.Fatalf("the node that was away holds %+v", held)
		}
		f.CrashNode(0)
		f.CrashNode(1)
		f.StartNode(0)
		f.expect(2, 0, 2)
		equal(t, "records", f.leader().values("t"), []string{"of the second t"})
	})
}

func TestAnyNodeTakesAdminRequestsAndAllKnowAtItsReply(t *testing.T) {
	onFleet(t, brokertest.Config{Nodes: 4}, []int32{0, 1}, func(t *testing.T, f fleet) {
		ids := map[int64]bool{}
		for node := range int32(4) {
			w, name := f.at(node), fmt.Sprint("first-use-", node)
			ids[w.producerID()] = true
			do[*kmsg.MetadataResponse](w, metadataRequest(1, name))
			equal(t, "replicas", len(f.at((node + 1) % 4).describe(name).Partitions[0].Replicas), 3)
		}
		equal(t, "distinct producer ids", len(ids), 4)
		do[*kmsg.FindCoordinatorResponse](f.at(3), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "g"})
		equal(t, "replicas of the offsets", len(f.Partition("__consumer_offsets", 0).Replicas), 3)

		for topic, want := range map[string]string{"t": "1", "first-use-0": "2", "__consumer_offsets": "2"} {
			req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"min.insync.replicas"}},
			}}
			equal(t, "min.insync.replicas of "+topic, *do[*kmsg.DescribeConfigsResponse](f.at(1), req).Resources[0].Configs[0].Value, want)
		}
	})
}
